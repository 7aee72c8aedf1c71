//! crab's own loop. It sleeps until something happens, where cursive's would poll.

use std::time::Instant;

use anyhow::{Context, Result, bail};
use futures::FutureExt;
use tokio::sync::mpsc;
use tokio::task::unconstrained;

use super::display::Display;
use super::effect::{Effect, TerminalJob};
use super::input::{Input, Keyboard};
use super::leaving::{Departure, Exit, Hosts, leave_even_if_stuck};
use super::look::Appearance;
use super::session::SessionView;
use super::terminal::{BUG_REPORTS, HANG_UP, PANICKED, Pace, Signals, Terminal, sleep_until};
use super::workbench::Workbench;
use super::{Ending, Opening, Place};
use crate::bus::{Client, Subscription};
use crate::protocol::{Event, EventKind, SessionId};
use crate::remote::{GuestOpener, Hub};
use crate::sys::lock;

const MOST_EVENTS_PER_FRAME: usize = 1_000;

pub async fn run(
    client: Client,
    guests: GuestOpener,
    place: Place,
    appearance: Appearance,
    opening: Opening,
) -> Result<Ending> {
    let Client { session, requests, mut events } = client;
    let mut signals = Signals::listen()?;
    let watchdog = tokio::spawn(leave_even_if_stuck(Signals::listen()?, requests.downgrade()));
    // The terminal is taken before any prompt is sent, so that its panic hook is the innermost.
    let mut terminal = Terminal::take().context("cannot use the terminal")?;
    let Some(Event { kind: EventKind::Opened { records, is_whole, status }, .. }) =
        events.next().await
    else {
        bail!("the host has opened no session")
    };
    let mut view = SessionView::new(session, &place.project, &records, is_whole);
    view.status = status;
    view.last_shown = Some(Instant::now());
    let (effects_out, mut posted) = mpsc::unbounded_channel();
    *lock(&BUG_REPORTS) = Some(effects_out.clone());
    let (hub, news) = Hub::start(requests.downgrade(), place.project.clone(), guests);
    let mut hosts = Hosts { events, news };
    let mut workbench = Workbench::new(place, appearance, view, requests.clone(), effects_out);
    workbench.use_hub(hub);
    workbench.open(opening);

    // The keyboard listens for a resize before the screen's size is read.
    let keyboard = Keyboard::new().context("cannot read the terminal")?;
    let ended =
        drive(&mut workbench, &mut terminal, keyboard, &mut hosts, &mut posted, &mut signals).await;
    drop(terminal);
    drop(posted);
    // A terminal that cannot be written to has gone.
    let has_hung_up = ended.as_ref().is_err_and(|error| error.is::<std::io::Error>());
    let after_failure = if has_hung_up { Exit::Signal(HANG_UP) } else { Exit::Quit };
    let exit = *ended.as_ref().unwrap_or(&after_failure);
    let ending = Departure::new(workbench, hosts).finish(exit, requests).await;
    watchdog.abort();
    if let Ending::Quit { parting_words, .. } = &ending {
        ended.with_context(|| {
            [&parting_words[..], &["the workbench has stopped".into()]].concat().join("\n")
        })?;
    }
    Ok(ending)
}

async fn drive(
    workbench: &mut Workbench,
    terminal: &mut Terminal,
    mut keyboard: Keyboard,
    Hosts { events, news }: &mut Hosts,
    posted: &mut mpsc::UnboundedReceiver<(Option<SessionId>, Effect)>,
    signals: &mut Signals,
) -> Result<Exit> {
    let mut display = Display::new();
    let mut is_watched = true;
    let mut pace = Pace::new(Instant::now());
    loop {
        if pace.is_frame_due(Instant::now()) && !PANICKED.is_cancelled() {
            terminal.set_mouse(workbench.mouse.is_wanted)?;
            display.draw(workbench)?;
            terminal.set_title(workbench.title())?;
            pace.note_frame(Instant::now());
            workbench.after_frame();
        }
        let wake_at = pace.next_frame.or_else(|| workbench.next_tick());

        let mut is_silent = true;
        tokio::select! {
            biased;
            () = PANICKED.cancelled() => bail!("this is a bug in crab, and the report is above"),
            signal = signals.next() => return Ok(Exit::Signal(signal)),
            input = keyboard.next(|text| workbench.intent_of(text)) => {
                pace.note_input(Instant::now());
                // Under some wrappers no signal says that the terminal has gone.
                let Ok(input) = input else { return Ok(Exit::Signal(HANG_UP)) };
                is_silent = matches!(input, Input::Tick);
                match input {
                    Input::Key(key) => workbench.on_key(key, false),
                    Input::Bunched(key) => workbench.on_key(key, true),
                    Input::Tick => {}
                    Input::Paste(text) => workbench.on_paste(&text),
                    Input::Mouse(event) => workbench.on_mouse(event),
                    Input::Resize => display = Display::new(),
                    Input::Focus(has_focus) => {
                        is_watched = has_focus;
                        workbench.on_return();
                    }
                }
            }
            Some((session, effect)) = posted.recv() => {
                workbench.carry_out(session.as_ref(), effect);
                pace.note_background_change();
            }
            batch = next_batch(events, pace.next_events) => {
                let batch = batch.context("the host has gone")?;
                let last = batch.last().map(|event| &event.kind);
                pace.note_events(Instant::now(), matches!(last, Some(EventKind::Delta { .. })));
                let mut has_changed = false;
                for event in batch {
                    has_changed |= workbench.on_event(event);
                }
                if !has_changed && wake_at.is_none_or(|time| time > Instant::now()) {
                    continue;
                }
            }
            Some(first) = news.recv() => {
                let waiting = std::iter::from_fn(|| news.try_recv().ok());
                let mut has_changed = false;
                for news in [first].into_iter().chain(waiting).take(MOST_EVENTS_PER_FRAME) {
                    has_changed |= workbench.on_news(news);
                }
                if !has_changed && wake_at.is_none_or(|time| time > Instant::now()) {
                    continue;
                }
                pace.note_background_change();
            }
            () = sleep_until(wake_at) => {}
        }
        if is_silent && !keyboard.is_gathering() {
            workbench.on_silence();
        }
        let call = workbench.take_call_for_user(is_watched);
        if let Some(text) = call.filter(|_| !is_watched) {
            terminal.notify(&text)?;
        }
        match workbench.settle() {
            Some(TerminalJob::Quit) => return Ok(Exit::Quit),
            Some(TerminalJob::Leave) => return Ok(Exit::Leave),
            Some(TerminalJob::Redraw) => display = Display::new(),
            Some(TerminalJob::Copy(text)) => terminal.copy(&text)?,
            Some(TerminalJob::CopyCells) => {
                display.draw(workbench)?;
                terminal.copy(&workbench.selected_cells())?;
            }
            Some(TerminalJob::Lend(job)) => {
                // The keys of the shell or the editor would otherwise wake the runtime.
                drop(keyboard);
                let (effect, taken_back) = terminal.lend(job);
                signals.forget_keyboard()?;
                workbench.carry_out(None, effect);
                taken_back?;
                keyboard = Keyboard::new()?;
                display = Display::new();
            }
            None => {}
        }
        pace.note_change();
    }
}

/// Returns the next event, and any that are waiting behind it. Cancelling it loses nothing.
async fn next_batch(events: &mut Subscription, not_before: Option<Instant>) -> Option<Vec<Event>> {
    if not_before.is_some() {
        tokio::select! {
            () = sleep_until(not_before) => {}
            () = events.milestone() => {}
        }
    }
    let first = events.next().await?;
    let waiting = std::iter::from_fn(|| unconstrained(events.next()).now_or_never().flatten());
    Some([first].into_iter().chain(waiting).take(MOST_EVENTS_PER_FRAME).collect())
}
