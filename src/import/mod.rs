//! Brings other agents' sessions into the store, as ordinary logs.
//!
//! An imported log follows from its source alone, so it is written anew when that grows. Once crab
//! has gone on with it, it stays, and what the source has gained becomes a fork.

mod account;
mod claims;
mod draft;
mod misses;
mod writer;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::config::{Config, Grants, Home, ModelName, Peer, parse_time};
use crate::foreign::transcripts::{self, ForeignLog};
use crate::history::SessionIndex;
use crate::ledger::Ledger;
use crate::log::{self, Body, ImportOrigin, Log, Record, parent_of};
use crate::pricing::Table;
use crate::project::{Project, WorkTree};
use crate::secrets::Secrets;
use crate::sys::create_private_folder;
use crate::text::figures::plural;
use crate::text::sha256;
use account::ImportAccount;
use claims::Claims;
use draft::Draft;
use writer::{RecordWriter, Tools};

const DRAFTS_FOLDER: &str = "importing";

/// A session with its subagents.
struct Family {
    peer: Peer,
    work_tree: WorkTree,
    session: ForeignLog,
    subagents: Vec<ForeignLog>,
}

/// What the store has of a family.
enum Stored {
    Nothing,
    Deleted,
    /// Its source had this size then. Unless crab has gone on with it, it can be written anew.
    Log {
        bytes: u64,
        has_gone_on: bool,
    },
}

pub struct ImportRequest<'a> {
    pub project: &'a Project,
    pub home: &'a Home,
    pub config: &'a Config,
    pub prices: &'a Table,
    pub secrets: &'a Secrets,
    pub peers: &'a [Peer],
}

struct Importer<'a> {
    tools: Tools<'a>,
    claims: Claims,
    account: ImportAccount,
}

/// `progress` is told how many sessions are done, and of how many.
pub fn import(
    request: &ImportRequest,
    mut progress: impl FnMut(usize, usize),
) -> Result<ImportAccount> {
    let project = request.project;
    let mut account = ImportAccount::new(request.peers);
    let families = find(project, request.home, request.peers, &mut account);
    if families.is_empty() {
        return Ok(account);
    }
    project.prepare_store()?;
    create_private_folder(&project.sessions_folder())?;
    let one_at_a_time = File::open(project.sessions_folder())?;
    one_at_a_time.lock().ok();
    // An unreadable log of crab's own is named by whatever reads the ledger next.
    Ledger::catch_up(&project.store).ok();
    let drafts = project.store.folder().join(DRAFTS_FOLDER);
    create_private_folder(&drafts)?;
    let claims = Claims::new(Ledger::open(&project.ledger_file())?);
    let tools = Tools { request, drafts };
    let mut importer = Importer { tools, claims, account };
    let imported = importer.take_all(&families, &mut progress);
    fs::remove_dir_all(&importer.tools.drafts)?;
    imported?;
    Grants::change(request.home, &project.main_root, |it| it.was_offered_import = true).ok();
    importer.account.sum_up(&importer.claims.ledger)?;
    Ok(importer.account)
}

/// Returns the line that offers an import, the first time that there is something to import.
pub fn offer(project: &Project, home: &Home) -> Option<String> {
    Grants::load(home, &project.main_root).ok().filter(|it| !it.was_offered_import)?;
    let families = find(project, home, &Peer::ALL, &mut ImportAccount::new(&[]));
    let counted = Peer::ALL.iter().filter_map(|&peer| {
        let count = families.iter().filter(|family| family.peer == peer).count() as u64;
        (count > 0).then(|| format!("{} from {}", plural(count, "session"), peer.title()))
    });
    let counted = counted.reduce(|first, second| format!("{first} and {second}"))?;
    Grants::change(home, &project.main_root, |it| it.was_offered_import = true).ok();
    Some(format!(
        "this project has {counted}; /import lets you search and resume them here, \
         and shows what they cost"
    ))
}

/// The oldest is first, so that a call belongs to the session that made it and not to a fork.
fn find(
    project: &Project,
    home: &Home,
    peers: &[Peer],
    account: &mut ImportAccount,
) -> Vec<Family> {
    let folders = project.other_agents_folders(home);
    let mut families = Vec::new();
    let mut trees = HashMap::<PathBuf, Option<WorkTree>>::new();
    let mut tree_of =
        |cwd: &Path| trees.entry(cwd.into()).or_insert_with(|| work_tree_at(cwd, project)).clone();
    for &peer in peers {
        let found = transcripts::reader(peer).find(&folders, &mut |cwd| tree_of(cwd).is_some());
        let mut all: Vec<ForeignLog> = found
            .into_iter()
            .filter_map(|it| it.map_err(|(path, why)| account.skip(&path, why)).ok())
            .collect();
        all.sort_by_cached_key(|it| {
            (
                it.started,
                it.parent.is_some(),
                it.path.metadata().and_then(|it| it.created()).ok(),
                it.id.clone(),
            )
        });
        let parents: HashMap<String, Option<String>> =
            all.iter().map(|it| (it.id.clone(), it.parent.clone())).collect();
        let root_of = |id: &String| {
            let line = std::iter::successors(Some(id), |id| {
                parents[*id].as_ref().filter(|it| parents.contains_key(*it))
            });
            let line: Vec<_> = line.take(parents.len() + 1).collect();
            // Sessions that name each other as parents are each taken alone.
            line.last().filter(|_| line.len() <= parents.len()).map_or(id, |root| root).clone()
        };
        let (sessions, rest): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|it| root_of(&it.id) == it.id);
        let mut subagents = HashMap::<String, Vec<ForeignLog>>::new();
        for it in rest {
            subagents.entry(root_of(&it.id)).or_default().push(it);
        }
        families.extend(sessions.into_iter().map(|session| Family {
            peer,
            work_tree: tree_of(&session.cwd).unwrap_or_default(),
            subagents: subagents.remove(&session.id).unwrap_or_default(),
            session,
        }));
    }
    families
}

/// A folder that has since been removed still counts for the repository around it.
fn work_tree_at(cwd: &Path, project: &Project) -> Option<WorkTree> {
    let nearest = cwd.ancestors().find(|folder| folder.is_absolute() && folder.exists())?;
    let there = Project::at(nearest, project.home())
        .ok()
        .filter(|there| nearest == cwd || there.repository.is_some())?;
    (there.main_root == project.main_root).then_some(there.work_tree)
}

impl Family {
    /// The session gets a new log whenever the last one may no longer be written anew.
    fn log_id(&self, generation: usize) -> String {
        let hash = sha256(format!("{} {} {generation}", self.peer, self.session.id));
        format!("{}-{}", self.session.started.format("%Y%m%d-%H%M%S"), &hash[..8])
    }
}

impl Importer<'_> {
    fn take_all(
        &mut self,
        families: &[Family],
        progress: &mut impl FnMut(usize, usize),
    ) -> Result<()> {
        for (done, family) in families.iter().enumerate() {
            progress(done, families.len());
            self.take(family, None)?;
        }
        let mut outdated = std::mem::take(&mut self.claims.undercounted);
        outdated.extend(self.newly_priced()?);
        let account = std::mem::replace(&mut self.account, ImportAccount::new(&[]));
        for family in families.iter().filter(|_| !outdated.is_empty()) {
            self.take(family, Some(&outdated))?;
        }
        self.account = account;
        progress(families.len(), families.len());
        Ok(())
    }

    /// Returns the sessions with calls that had no price when they were imported, and now have one.
    fn newly_priced(&self) -> Result<Vec<String>> {
        let prices = self.tools.request.prices;
        let priced = |[session, model, day]: [String; 3]| {
            let provider = transcripts::reader(Peer::of_model(&model)?).maker().0.into();
            let asked = ModelName { provider, id: model.split_once('/')?.1.into() };
            let at = parse_time(&day).ok()?.to_utc();
            prices.version_at(prices.entry_for(&asked, None, at)?, at)?;
            Some(parent_of(&session).unwrap_or(&session).to_string())
        };
        Ok(self.claims.ledger.lacking_prices()?.into_iter().filter_map(priced).collect())
    }

    /// With `only`, just those logs are written, even though their sources have not grown.
    fn take(&mut self, family: &Family, only: Option<&HashSet<String>>) -> Result<()> {
        let bytes: u64 =
            family.subagents.iter().chain([&family.session]).map(ForeignLog::bytes).sum();
        let mut generation = 0;
        let mut stored = self.stored(&family.log_id(0))?;
        while let next @ (Stored::Deleted | Stored::Log { .. }) =
            self.stored(&family.log_id(generation + 1))?
        {
            generation += 1;
            stored = next;
        }
        let is_first = matches!(stored, Stored::Nothing);
        match stored {
            _ if only.is_some_and(|only| !only.contains(&family.log_id(generation))) => {
                return Ok(());
            }
            Stored::Log { bytes: earlier, .. } if earlier == bytes && only.is_none() => {
                self.account.unchanged += 1;
                return Ok(());
            }
            Stored::Log { bytes: earlier, has_gone_on: false } if earlier <= bytes => {}
            Stored::Nothing => {}
            _ => generation += 1,
        }
        let id = family.log_id(generation);
        let path = self.tools.request.project.log_of(&id);
        let held = match path.exists().then(|| Log::open(&path)).transpose() {
            Ok(held) => held,
            Err(why) => {
                self.account.skip(&family.session.path, why);
                return Ok(());
            }
        };
        let Some(mut drafts) = self.write(family, &id, bytes)? else { return Ok(()) };
        if drafts.is_empty() {
            self.account.unchanged += u64::from(!is_first);
            return Ok(());
        }
        let labels: Vec<Record> =
            log::backwards(&path).take_while(|it| !it.is_imported()).collect();
        // The session's own log is the last, since it says how much has been imported.
        if let Some(own) = drafts.last_mut() {
            for label in labels.into_iter().rev() {
                own.append(label)?;
            }
        }
        for draft in drafts {
            let id = draft.id.clone();
            let project = self.tools.request.project;
            let path = project.log_of(&id);
            let is_replaced = path.exists();
            draft.move_to(&path)?;
            self.claims.ledger.rebook(&id, &path)?;
            if is_replaced {
                SessionIndex::outdate(project, &id)?;
            }
        }
        drop(held);
        *(if is_first { &mut self.account.new } else { &mut self.account.grown }) += 1;
        Ok(())
    }

    /// Returns the logs that have something new, or `None` if the session's file cannot be read.
    fn write(&mut self, family: &Family, id: &str, bytes: u64) -> Result<Option<Vec<Draft>>> {
        self.claims.start_family();
        let Some(mut own) = self.transcribe(family, &family.session, id.into(), bytes, None)?
        else {
            return Ok(None);
        };
        let mut drafts = Vec::new();
        for subagent in &family.subagents {
            let id = Log::subagent_id(id, &sha256(&subagent.id)[..10]);
            let draft = self.transcribe(family, subagent, id, bytes, Some(&mut own))?;
            drafts.extend(draft.filter(|draft| draft.totals.calls > 0));
        }
        if own.totals.calls > 0 || !drafts.is_empty() {
            drafts.push(own);
        }
        Ok(Some(drafts))
    }

    fn transcribe(
        &mut self,
        family: &Family,
        transcript: &ForeignLog,
        id: String,
        bytes: u64,
        parent: Option<&mut Draft>,
    ) -> Result<Option<Draft>> {
        let origin = ImportOrigin {
            source: family.peer,
            session_id: transcript.id.clone(),
            bytes,
            is_copy: false,
        };
        let draft =
            Draft::new(id, &self.tools.drafts, self.tools.request.secrets, transcript.started)?;
        let mut writer = RecordWriter::new(
            &self.tools,
            &mut self.claims,
            draft,
            parent,
            origin,
            &family.work_tree,
        );
        let mut written = Ok(());
        let mut take = |at, event| {
            if written.is_ok() {
                written = writer.take(at, event);
            }
        };
        let read =
            transcripts::reader(family.peer).read(transcript, &mut take, &mut self.account.unknown);
        let draft = written
            .and_then(|()| writer.finish())
            .with_context(|| format!("cannot import {}", transcript.path.display()))?;
        Ok(read.map_err(|why| self.account.skip(&transcript.path, why)).ok().map(|()| draft))
    }

    fn stored(&self, id: &str) -> Result<Stored> {
        let path = self.tools.request.project.log_of(id);
        if !path.exists() {
            return Ok(if self.claims.ledger.knows(id)? {
                Stored::Deleted
            } else {
                Stored::Nothing
            });
        }
        let first = log::read_range(&path, 0..Log::FIRST_LINE_BYTES)
            .ok()
            .and_then(|it| it.records.into_iter().next());
        let bytes = match first.as_ref().map(|it| &it.body) {
            Some(Body::Session { origin: Some(origin), .. }) => origin.bytes,
            _ => u64::MAX,
        };
        let has_gone_on =
            log::backwards(&path).take_while(|it| !it.is_imported()).any(|it| it.body.is_use());
        Ok(Stored::Log { bytes, has_gone_on })
    }
}
