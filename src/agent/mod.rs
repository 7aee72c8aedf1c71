//! The agent: one task that takes commands, runs turns and publishes events.

mod approval;
mod attribution;
mod budget;
mod bus;
mod cache;
mod changes;
mod checkpoints;
mod commands;
mod compaction;
mod draft;
mod journal;
mod mid_turn;
mod model;
mod model_call;
mod prefix;
mod prices;
mod prompt;
mod protocol;
mod repeats;
mod restore;
mod review_report;
mod servers;
mod tool_calls;
mod turn;
mod window;

use std::collections::{HashMap, VecDeque};
use std::future::pending;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use budget::Allowances;
use bus::Bus;
pub use bus::Subscription;
use checkpoints::Recorder;
use journal::Journal;
pub use model::Selection;
use prefix::Sources;
pub use prompt::Prompt;
pub use protocol::*;
pub use review_report::comments_as_prompt;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;
use window::WindowWatch;

use crate::config::{Config, FileWatch, Home};
use crate::gate::Gate;
use crate::pricing::Table;
use crate::session::{Contents, Log, Prefix, request};
use crate::tools::{Sandbox, Servers, Shell};
use crate::workspace::Project;

pub struct Setup {
    pub home: Home,
    pub project: Project,
    pub config: Config,
    pub selection: Option<Selection>,
    pub system: Option<String>,
    pub sandbox: Option<Sandbox>,
    pub resumed: Option<(Log, Contents)>,
    /// Whether anyone is there to answer questions.
    pub attended: bool,
}

/// The agent stops once `commands` is dropped and its turn has ended.
pub struct Handle {
    pub commands: mpsc::UnboundedSender<Command>,
    pub events: Subscription,
    pub task: JoinHandle<()>,
}

struct Agent {
    home: Home,
    project: Project,
    config: Arc<Config>,
    attended: bool,
    gate: Gate,
    sandbox: Option<Sandbox>,
    servers: Servers,
    selection: Option<Selection>,
    prefix: Arc<Prefix>,
    sources: Sources,
    window_watch: WindowWatch,
    prices: Arc<Table>,
    price_watch: Option<FileWatch>,
    allowances: Allowances,
    shell: Shell,
    recorder: Recorder,
    /// How often each turn has been put up for an undo.
    undo_offers: HashMap<Uuid, usize>,
    journal: Journal,
    bus: Bus,
    commands: mpsc::UnboundedReceiver<Command>,
    deferred: VecDeque<Command>,
    /// The current turn's.
    cancel: CancellationToken,
    should_yield: bool,
    questions_asked: u64,
}

pub fn spawn(setup: Setup) -> Handle {
    let Setup { home, project, config, selection, system, sandbox, resumed, attended } = setup;
    let config = Arc::new(config);
    let mut status = Status::new(config.clone());
    Selection::describe(selection.as_ref(), &mut status);
    let servers = Servers::new(&config.mcp_servers);
    (status.sandbox, status.servers) =
        (sandbox.clone().map(Arc::new), servers.all.as_slice().into());
    let secrets = status.secrets.clone();
    let (bus, events) = Bus::new(status);
    let (commands, inbox) = mpsc::unbounded_channel();
    let task = tokio::spawn(async move {
        let mut agent = Agent {
            journal: Journal::new(project.clone(), secrets.clone(), bus.clone()),
            shell: Shell::new(project.clone(), secrets),
            recorder: Recorder::new(project.clone()),
            undo_offers: HashMap::new(),
            gate: Gate::new(&config, &home, &project),
            sandbox,
            servers,
            allowances: Allowances::default(),
            prefix: Arc::default(),
            sources: Sources::with(system),
            window_watch: WindowWatch::default(),
            prices: Arc::default(),
            price_watch: None,
            commands: inbox,
            deferred: VecDeque::new(),
            cancel: CancellationToken::new(),
            should_yield: false,
            questions_asked: 0,
            selection: None,
            home,
            project,
            config,
            attended,
            bus,
        };
        // With nobody there to see it fail, a prompt must not go to another session than the one asked for.
        if !agent.start(selection, resumed) && !attended {
            agent.commands.close();
            while agent.commands.try_recv().is_ok() {}
        }
        agent.serve().await;
    });
    Handle { commands, events, task }
}

impl Agent {
    /// Returns whether the session could be opened.
    fn start(&mut self, selection: Option<Selection>, resumed: Option<(Log, Contents)>) -> bool {
        self.select(selection);
        let opened = self.open(resumed);
        let is_open = opened.is_ok();
        self.report(opened);
        self.warn(self.config.warnings.clone());
        self.publish_jobs();
        self.start_servers(|_| true);
        self.load_prices();
        self.load_prefix();
        self.announce_changed_prefix();
        is_open
    }

    async fn serve(mut self) {
        while let Some(command) = self.next_command().await {
            let is_turn = matches!(
                command,
                Command::Turn { .. }
                    | Command::Restore { .. }
                    | Command::Compact { .. }
                    | Command::Shell { .. }
            );
            let done = self.obey(command).await;
            self.report(done);
            self.bus.status(|status| {
                status.activity = Activity::Idle;
                status.turns_finished += u64::from(is_turn);
            });
        }
        tokio::join!(self.shell.jobs.shut_down(), self.servers.shut_down());
        self.journal.books.flush().await;
    }

    async fn next_command(&mut self) -> Option<Command> {
        loop {
            if let Some(command) = self.deferred.pop_front() {
                return Some(command);
            }
            tokio::select! {
                biased;
                command = self.commands.recv() => return command,
                window = Selection::ask_window(&mut self.selection) => self.learn_window(window),
                () = change_in(&self.price_watch) => self.refresh_prices(),
                () = change_in(&self.sources.watch) => self.announce_changed_sources(),
            }
        }
    }

    async fn obey(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Turn { prompt, cancel } => {
                self.cancel = cancel;
                self.turn(prompt).await
            }
            Command::Restore { what, cancel } => {
                self.cancel = cancel;
                self.restore(what).await
            }
            Command::Revert { reviewed, steps } => self.revert(reviewed, &steps).await,
            Command::Compact { focus, cancel } => {
                self.cancel = cancel;
                self.compact_on_request(focus).await
            }
            Command::Shell { line, cancel } => {
                self.cancel = cancel;
                self.run_users_line(line).await
            }
            Command::UndoCompaction => self.undo_compaction(),
            Command::Label(label) => self.journal.record(label).map(drop),
            Command::Reload => self.reload().await,
            Command::SetModel(name) => self.set_model(name).await,
            Command::SetEffort(effort) => self.set_effort(effort),
            Command::Open(path) => self.switch_session(path).await,
            Command::SetMode(_)
            | Command::AddRule(_)
            | Command::RemoveRule(_)
            | Command::Yield(_)
            | Command::Answer { .. } => {
                self.take_mid_turn(command);
                Ok(())
            }
        }
    }

    async fn switch_session(&mut self, path: Option<PathBuf>) -> Result<()> {
        if path.as_ref() == Some(&self.journal.log.path) {
            return Ok(());
        }
        self.open(path.as_deref().map(Log::open).transpose()?)?;
        self.announce_changed_prefix();
        self.restore_choice().await
    }

    fn open(&mut self, stored: Option<(Log, Contents)>) -> Result<()> {
        self.allowances.start_session();
        self.gate.end_session();
        self.publish_rules();
        let opened = self.journal.open(stored);
        self.shell.output_files.session_id.clone_from(&self.journal.log.id);
        opened?;
        self.warn(request::lost_image(&self.journal.state, &self.project.attachments()).map(
            |name| {
                format!("the image {name} is no longer stored, so the model is told that instead")
            },
        ));
        self.window_watch = WindowWatch::default();
        Ok(())
    }

    fn show(&self, activity: Activity) {
        self.bus.status(|status| status.activity = activity);
    }

    fn warn(&self, warnings: impl IntoIterator<Item = String>) {
        warnings.into_iter().for_each(|warning| self.bus.notice(Level::Warning, warning));
    }

    fn report(&self, result: Result<()>) {
        if let Err(error) = result {
            self.bus.notice(Level::Error, format!("{error:#}"));
        }
    }
}

async fn change_in(watch: &Option<FileWatch>) {
    match watch {
        Some(watch) => watch.changed().await,
        None => pending().await,
    }
}
