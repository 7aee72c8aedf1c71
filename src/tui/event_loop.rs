//! crab's own loop. It sleeps until something happens, where cursive's would poll.

use std::future::pending;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::FutureExt;
use tokio::sync::mpsc;
use tokio::task::unconstrained;
use tokio::time::timeout;

use super::display::Display;
use super::keyboard::{Input, Keyboard};
use super::pace::Pace;
use super::terminal::{PANICKED, Terminal};
use super::workbench::{Errand, Update, Workbench};
use super::{Appearance, Ending, Opening, Signals};
use crate::agent::{Event, Handle, Level, Subscription};
use crate::config::Home;
use crate::workspace::Project;

const MOST_EVENTS_PER_FRAME: usize = 1_000;
const SHUTDOWN_WAIT: Duration = Duration::from_secs(10);

pub async fn run(
    agent: Handle,
    home: Home,
    project: Project,
    appearance: Appearance,
    opening: Opening,
) -> Result<Ending> {
    let Handle { commands, mut events, task } = agent;
    let mut signals = Signals::listen()?;
    tokio::spawn(exit_even_if_stuck(Signals::listen()?));
    // Before any prompt is sent, so that its panic hook is the innermost.
    let mut terminal = Terminal::take().context("cannot use the terminal")?;
    let (updates, mut finished_jobs) = mpsc::unbounded_channel();
    let mut workbench =
        Workbench::new(home, project, appearance, events.status(), commands, updates);
    workbench.open(opening);

    let mut display = Display::new(workbench);
    let ended =
        drive(&mut display, &mut terminal, &mut events, &mut finished_jobs, &mut signals).await;
    let mut ending = display.with(Workbench::close);
    drop((display, terminal));

    // The agent now closes its turn, ends its jobs and writes up the ledger.
    let mut last_notices = Vec::new();
    let winding_down = async {
        while let Some(event) = events.next().await {
            if let Event::Notice(notice) = event
                && notice.level != Level::Info
            {
                last_notices.push(notice.text);
            }
        }
        task.await
    };
    timeout(SHUTDOWN_WAIT, winding_down).await.ok();
    if let Ending::Quit { parting_words, signal } = &mut ending {
        parting_words.extend(last_notices);
        *signal = ended.with_context(|| {
            [&parting_words[..], &["the workbench has stopped".into()]].concat().join("\n")
        })?;
    }
    Ok(ending)
}

/// Returns the signal that ended it, if one did.
async fn drive(
    display: &mut Display,
    terminal: &mut Terminal,
    events: &mut Subscription,
    finished_jobs: &mut mpsc::UnboundedReceiver<Update>,
    signals: &mut Signals,
) -> Result<Option<u8>> {
    let mut keyboard = Keyboard::new();
    let (mut is_watched, mut needed_user) =
        (true, display.with(|workbench| workbench.needs_user()));
    let mut pace = Pace::new(Instant::now());
    loop {
        if pace.is_frame_due(Instant::now()) && !PANICKED.is_cancelled() {
            terminal.set_mouse(display.with(|workbench| workbench.wants_mouse))?;
            display.draw()?;
            pace.note_frame(Instant::now());
            display.with(Workbench::page_back_if_at_top);
        }
        let wake_at = pace.next_frame.or_else(|| display.with(|workbench| workbench.next_tick()));

        tokio::select! {
            biased;
            () = PANICKED.cancelled() => bail!("this is a bug in crab, and the report is above"),
            signal = signals.next() => return Ok(Some(signal)),
            input = keyboard.next(|text| display.with(|workbench| workbench.intent_of(text))) => {
                pace.note_input(Instant::now());
                match input? {
                    Input::Key(key) => display.with(|workbench| workbench.on_key(key)),
                    Input::Paste(text) => display.with(|workbench| workbench.on_paste(&text)),
                    Input::Mouse(event) => display.with(|workbench| workbench.on_mouse(event)),
                    Input::Resize => display.start_afresh(),
                    Input::Focus(has_focus) => is_watched = has_focus,
                }
            }
            Some(update) = finished_jobs.recv() => display.with(update),
            batch = next_batch(events, pace.next_events) => {
                let batch = batch.context("the agent has gone")?;
                pace.note_events(Instant::now(), matches!(batch.last(), Some(Event::Delta { .. })));
                display.with(|workbench| batch.into_iter().for_each(|event| workbench.on_event(event)));
            }
            () = sleep_until(wake_at) => {}
        }
        let needs_user = display.with(|workbench| workbench.needs_user());
        if !std::mem::replace(&mut needed_user, needs_user) && needs_user && !is_watched {
            terminal.ring()?;
        }
        match display.with(Workbench::settle) {
            Some(Errand::Quit) => return Ok(None),
            Some(Errand::Redraw) => display.start_afresh(),
            Some(Errand::Copy(text)) => terminal.copy(&text)?,
            Some(Errand::CopyCells) => {
                display.draw()?;
                terminal.copy(&display.with(Workbench::selected_cells))?;
            }
            Some(Errand::Lend(borrower)) => {
                // A reader left running would take the input of the shell or the editor.
                drop(keyboard);
                let update = terminal.lend(|| borrower.run())?;
                signals.forget_keyboard()?;
                display.with(update);
                keyboard = Keyboard::new();
                display.start_afresh();
            }
            None => {}
        }
        pace.note_change();
    }
}

/// The next event, and any that are waiting behind it. Cancelling it loses nothing.
async fn next_batch(events: &mut Subscription, not_before: Option<Instant>) -> Option<Vec<Event>> {
    if not_before.is_some() {
        sleep_until(not_before).await;
    }
    let first = events.next().await?;
    let waiting = std::iter::from_fn(|| unconstrained(events.next()).now_or_never().flatten());
    Some([first].into_iter().chain(waiting).take(MOST_EVENTS_PER_FRAME).collect())
}

/// A terminal that has stopped reading holds the UI thread in a write, where it sees no signal.
async fn exit_even_if_stuck(mut signals: Signals) {
    let signal = signals.next_from_outside().await;
    tokio::time::sleep(SHUTDOWN_WAIT + Duration::from_secs(1)).await;
    std::process::exit(128 + i32::from(signal));
}

async fn sleep_until(moment: Option<Instant>) {
    match moment {
        Some(moment) => tokio::time::sleep_until(moment.into()).await,
        None => pending().await,
    }
}
