//! The agent: one task that takes commands, runs turns and publishes events.

mod approval;
mod budget;
mod bus;
mod cache;
mod changes;
mod checkpoints;
mod commands;
mod compaction;
mod journal;
mod model;
mod model_call;
mod prefix;
mod prompt;
mod protocol;
pub mod request;
mod restore;
mod review_report;
mod servers;
mod tool_calls;
mod turn;
mod window;

use std::collections::VecDeque;
use std::future::pending;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use chrono::Utc;
use rust_decimal::Decimal;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use budget::Allowances;
use bus::Bus;
pub use bus::Subscription;
pub use cache::resend_costs;
use checkpoints::Recorder;
use journal::Journal;
pub use model::Selection;
use prefix::Sources;
pub use prompt::Prompt;
pub use protocol::*;
pub use review_report::comments_as_prompt;
use window::WindowWatch;

use crate::config::{Config, FileWatch, Home, Secrets, create_private_folder};
use crate::gate::Gate;
use crate::pricing::Table;
use crate::session::{Contents, Log, Prefix};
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
    let (bus, events) = Bus::new(status);
    let (commands, inbox) = mpsc::unbounded_channel();
    let task = tokio::spawn(async move {
        let mut agent = Agent {
            journal: Journal::new(project.clone(), Secrets::default(), bus.clone()),
            shell: Shell::new(project.clone()),
            recorder: Recorder::new(project.clone()),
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
        if self.attended {
            create_private_folder(self.home.folder()).ok();
            let watch = FileWatch::new(&[self.home.pricing_file()]);
            self.price_watch = watch
                .inspect_err(|error| {
                    self.warn([format!("edits to pricing.toml need a restart: {error}")])
                })
                .ok();
        }
        self.load_prefix();
        self.announce_changed_prefix();
        let (prices, warnings) = Table::load(&self.home);
        self.use_prices(prices, warnings);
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

    /// A change of mode or rules applies at once, and an answer that comes too late is dropped.
    fn take_mid_turn(&mut self, command: Command) {
        match command {
            Command::SetMode(mode) => self.gate.mode = mode,
            Command::AddRule(permission) => {
                let added = self.add_rule(permission);
                self.report(added);
            }
            Command::RemoveRule(permission) => {
                let removed = self.remove_rule(&permission);
                self.report(removed);
            }
            Command::Yield(is_wanted) => self.should_yield = is_wanted,
            Command::Answer { .. } => {}
            other => self.deferred.push_back(other),
        }
    }

    fn take_waiting_commands(&mut self) {
        while let Ok(command) = self.commands.try_recv() {
            self.take_mid_turn(command);
        }
    }

    /// `None` if the turn is aborted first.
    async fn ask(&mut self, subject: Subject) -> Option<Answer> {
        self.questions_asked += 1;
        let id = self.questions_asked;
        self.bus.status(|status| status.question = Some(Question { id, subject }.into()));
        let mut spent_on_warmth = Some(Decimal::ZERO);
        let answer = loop {
            let refresh_at = spent_on_warmth.and_then(|spent| self.keep_warm_time(spent));
            let refresh_in = refresh_at.map(|at| (at - Utc::now()).to_std().unwrap_or_default());
            let command = self.cancel.run_until_cancelled(self.commands.recv());
            match timeout(refresh_in.unwrap_or(Duration::MAX), command).await.map(Option::flatten) {
                Ok(Some(Command::Answer { question, answer })) if question == id => {
                    break Some(answer);
                }
                Ok(Some(other)) => self.take_mid_turn(other),
                Ok(None) => {
                    self.cancel.cancel();
                    break None;
                }
                // One that fails or misses is the last of this wait.
                Err(_) => {
                    let cost = self.keep_warm().await.unwrap_or_default();
                    spent_on_warmth = spent_on_warmth.zip(cost).map(|(spent, cost)| spent + cost);
                }
            }
        };
        self.bus.status(|status| status.question = None);
        answer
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
        self.journal.open(stored)?;
        self.warn(request::lost_image(&self.journal.state, &self.project.attachments()).map(
            |name| {
                format!("the image {name} is no longer stored, so the model is told that instead")
            },
        ));
        self.window_watch = WindowWatch::default();
        Ok(())
    }

    /// An edit applies to later calls only. One that breaks the file leaves the old prices.
    fn refresh_prices(&mut self) {
        if !self.price_watch.as_ref().is_some_and(FileWatch::take_change) {
            return;
        }
        match Table::try_load(&self.home) {
            Ok((prices, warnings)) => {
                self.bus.notice(
                    Level::Info,
                    "pricing.toml has changed; its prices apply from the next call",
                );
                self.use_prices(prices, warnings);
            }
            Err(error) => self.warn([format!("{error:#}; the earlier prices stay in force")]),
        }
    }

    fn use_prices(&mut self, prices: Table, warnings: Vec<String>) {
        self.prices = prices.into();
        self.bus.status(|status| status.prices = self.prices.clone());
        self.warn(warnings);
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
