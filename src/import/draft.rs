//! An imported log while it is written. It joins the sessions only when it is whole.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use chrono::{DateTime, Utc};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::log::{Body, Record, Totals};
use crate::secrets::Secrets;

pub struct Draft {
    pub id: String,
    pub totals: Totals,
    pub last_time: DateTime<Utc>,
    path: PathBuf,
    /// A session may have more subagents than a process may have open files.
    file: Option<BufWriter<File>>,
    secrets: Secrets,
}

/// The same words always give the same id.
pub fn id_from(words: &[&str]) -> Uuid {
    let hash = Sha256::digest(words.join("\0"));
    Uuid::new_v8(std::array::from_fn(|at| hash[at]))
}

impl Draft {
    pub fn new(
        id: String,
        folder: &Path,
        secrets: &Secrets,
        started: DateTime<Utc>,
    ) -> Result<Self> {
        let path = folder.join(&id);
        let file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        let file = Some(BufWriter::with_capacity(1 << 16, file));
        Ok(Self {
            id,
            totals: Totals::default(),
            last_time: started,
            path,
            file,
            secrets: secrets.clone(),
        })
    }

    pub fn append(&mut self, record: Record) -> Result<()> {
        let record = Record { body: record.body.masked(&self.secrets)?, ..record };
        self.totals.add(&record.body);
        self.last_time = self.last_time.max(record.ts);
        let file = match &mut self.file {
            Some(file) => file,
            closed => closed.insert(BufWriter::new(File::options().append(true).open(&self.path)?)),
        };
        serde_json::to_writer(&mut *file, &record)?;
        Ok(file.write_all(b"\n")?)
    }

    /// Adds what a subagent's record means to its parent.
    pub fn mirror(&mut self, original: Uuid, body: Body) -> Result<()> {
        self.append(Record {
            id: id_from(&[&self.id, &original.to_string()]),
            ts: self.last_time,
            turn: None,
            body,
        })
    }

    pub fn close(&mut self) -> Result<()> {
        if let Some(mut file) = self.file.take() {
            file.flush()?;
        }
        Ok(())
    }

    pub fn move_to(mut self, log: &Path) -> Result<()> {
        self.close()?;
        // The other agent may since have deleted what the log that this replaces has kept.
        if log.exists() {
            crate::sys::sync(&File::open(&self.path)?)?;
        }
        Ok(fs::rename(&self.path, log)?)
    }
}
