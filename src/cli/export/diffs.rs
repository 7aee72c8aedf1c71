//! The diffs of an export. They come from the checkpoints, which hold files as they were, keys and
//! all.

use std::sync::Arc;

use anyhow::Result;
use bstr::ByteSlice;

use crate::change::{FileReview, Review, Text};
use crate::checkpoints::{Checkpoint, Contents, NetChange};
use crate::cli::output;
use crate::config::{ApiKey, Home};
use crate::gate::{Gate, PathRules};
use crate::log::{Body, Record};
use crate::project::{self, Project, SecretFiles, is_tracked};
use crate::secrets::{KeyHashes, Secrets};

pub struct Diffs<'a> {
    /// Gains each remembered key that a diff turns out to hold.
    pub secrets: Secrets,
    project: &'a Project,
    earlier_keys: KeyHashes,
    unreadable: PathRules,
}

impl<'a> Diffs<'a> {
    /// `used` names the providers that the session has called.
    pub fn new(project: &'a Project, home: &Home, used: &[&str]) -> Result<Self> {
        let config = project.config(home)?;
        let secrets = Secrets::default();
        secrets.add_known(&config, home);
        SecretFiles::new(project).read_all(&secrets);
        // A cloud's preset has a key command whether or not the user has that cloud.
        let own = config
            .providers
            .iter()
            .filter(|(name, it)| it.cloud.is_none() || used.contains(&name.as_str()));
        for (name, provider) in own.filter(|(_, it)| it.api_key_command.is_some()) {
            match ApiKey::find(name, provider, home) {
                Ok(key) => {
                    for key in key.iter() {
                        secrets.add(&key.secret);
                    }
                }
                Err(error) => output::complain(
                    "warning",
                    &format!("{error:#}; that key is masked only if crab has used it before"),
                ),
            }
        }
        let unreadable = Gate::new(&config, home, project).unreadable();
        Ok(Self { secrets, project, earlier_keys: KeyHashes::load(home), unreadable })
    }

    /// Goes through a session in order, as the session itself did, to learn what in it is secret
    /// and what the model has made up. A file of secrets may have had others in it then than it has
    /// now.
    pub fn learn_from(&self, records: &[Arc<Record>]) -> Result<()> {
        for record in records {
            self.earlier_keys.recognise_in(&serde_json::to_value(&record.body)?, &self.secrets);
            record.body.clone().masked(&self.secrets)?;
            let Body::Changes(changes) = &record.body else { continue };
            for file in &changes.checkpoint.files {
                let path = self.project.path_of(&file.path);
                let kind = project::kind_of(&path, false).filter(|_| !is_tracked(&path));
                let Some(kind) = kind else { continue };
                let contents = Contents::open(self.project)?;
                // What has been pruned is in no diff either.
                for text in
                    [&file.before, &file.after].into_iter().flat_map(|it| contents.of(it)).flatten()
                {
                    self.secrets.learn_file(&text.bytes, kind);
                }
            }
        }
        Ok(())
    }

    pub fn of(&self, step: &Checkpoint) -> String {
        let review = match NetChange::of(self.project, [step]) {
            Ok(net) => net.changes(),
            Err(error) => return format!("{error:#}"),
        };
        let remarks = review.remarks.iter().map(|remark| format!("{remark}\n"));
        // A denied file that has been renamed is no less secret.
        let denied = review.files.iter().filter(|file| self.is_denied(file));
        let denied: Vec<_> =
            denied.flat_map(|file| [&file.before, &file.after]).flatten().collect();
        let files = review.files.iter().map(|file| {
            let is_copy = file.after.as_ref().is_some_and(|text| denied.contains(&text));
            if is_copy || self.is_denied(file) {
                format!("{}  left out, because a rule denies reading it\n", file.location.shown)
            } else {
                let tally = file.tally(&*file.blocks);
                format!("{}  {tally}{}\n{}", file.location.shown, unseen(file), unified(file))
            }
        });
        let diff: String = remarks.chain(files).collect();
        self.earlier_keys.recognise(&diff, &self.secrets);
        diff
    }

    /// Returns all that the session changed, less what a rule denies reading. Keys are masked in it
    /// too.
    pub fn patch(&self, records: &[Arc<Record>]) -> Result<Vec<u8>> {
        let checkpoints = records.iter().filter_map(|record| {
            if let Body::Changes(changes) = &record.body { Some(&changes.checkpoint) } else { None }
        });
        let net = NetChange::of(self.project, checkpoints)?;
        let executables = net.executables();
        let Review { mut files, mut remarks, .. } = net.changes();
        let denied: Vec<_> = files
            .iter()
            .filter(|file| self.is_denied(file))
            .flat_map(|file| [file.before.clone(), file.after.clone()])
            .flatten()
            .collect();
        files.retain(|file| {
            let is_copy_of_denied = file.after.as_ref().is_some_and(|text| denied.contains(text));
            let holds_a_key = |version| self.secrets.count_in(&Text::of(version).bytes) > 0;
            let why = if self.is_denied(file) || is_copy_of_denied {
                "a rule denies reading it"
            } else if !file.location.path.starts_with(&self.project.root) {
                "it is outside the project"
            } else if file.is_binary() && (holds_a_key(&file.before) || holds_a_key(&file.after)) {
                "it holds a key"
            } else {
                return true;
            };
            remarks.push(format!("{} is left out: {why}", file.location.shown));
            false
        });
        let patch = project::patch(
            self.project,
            files.iter().map(|file| (file, executables[&file.location.path])),
        )?;
        self.earlier_keys.recognise(&String::from_utf8_lossy(&patch), &self.secrets);
        if self.secrets.count_in(&patch) > 0 {
            remarks.push("a key is masked in the patch, which is therefore not exact".into());
        }
        if patch.is_empty() {
            remarks.push("the session has changed nothing".into());
        }
        for remark in remarks.iter() {
            output::complain("warning", remark);
        }
        Ok(self.secrets.mask_bytes(&patch).into())
    }

    fn is_denied(&self, file: &FileReview) -> bool {
        self.unreadable.covering(&file.location.path).is_some()
    }
}

/// Names what has changed in a way that a page of text does not show.
fn unseen(file: &FileReview) -> &'static str {
    let [before, after] = [&file.before, &file.after].map(Text::of);
    let mut old = file.blocks.iter().map(|block| before.span(block.old.clone()));
    let mut new = file.blocks.iter().map(|block| after.span(block.new.clone()));
    let changes_endings = |(old, new): (&[u8], &[u8])| {
        !old.is_empty() && !new.is_empty() && old.contains_str("\r\n") != new.contains_str("\r\n")
    };
    if file.is_binary() {
        ""
    } else if old.clone().zip(new.clone()).any(changes_endings) {
        "  (line endings differ)"
    } else if old.any(|lines| !lines.is_utf8()) || new.any(|lines| !lines.is_utf8()) {
        "  (not UTF-8; a patch has its bytes)"
    } else {
        ""
    }
}

fn unified(file: &FileReview) -> String {
    if file.is_binary() {
        return String::new();
    }
    let [before, after] = [&file.before, &file.after]
        .map(|version| Vec::from_iter(Text::of(version).bytes.lines_with_terminator()));
    crate::text::compare(&before, &after).unified_diff().to_string()
}
