//! crab's own loop. It sleeps until something happens, where cursive's would poll.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::FutureExt;
use tokio::sync::mpsc;
use tokio::task::unconstrained;
use tokio::time::timeout;

use super::display::Display;
use super::effect::{Effect, TerminalJob};
use super::input::{Input, Keyboard};
use super::look::Appearance;
use super::session::SessionView;
use super::terminal::{BUG_REPORTS, HANG_UP, PANICKED, Pace, Signals, Terminal, sleep_until};
use super::workbench::{Leftovers, Workbench};
use super::{Ending, Opening, Place};
use crate::bus::{Client, Subscription};
use crate::protocol::{Event, EventKind, Level, SessionId};
use crate::sys::lock;
use crate::text::excerpt;

const MOST_EVENTS_PER_FRAME: usize = 1_000;
/// Aborted work gets this long to hand back what it had not sent, before the draft is saved.
const ABORT_WAIT: Duration = Duration::from_secs(2);
const SHUTDOWN_WAIT: Duration = Duration::from_secs(10);

pub async fn run(
    client: Client,
    place: Place,
    appearance: Appearance,
    opening: Opening,
) -> Result<Ending> {
    let Client { session, requests, mut events } = client;
    let mut signals = Signals::listen()?;
    tokio::spawn(exit_even_if_stuck(Signals::listen()?));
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
    let mut workbench = Workbench::new(place, appearance, view, requests, effects_out);
    workbench.open(opening);

    // The keyboard listens for a resize before the screen's size is read.
    let keyboard = Keyboard::new().context("cannot read the terminal")?;
    let mut display = Display::new(workbench);
    let ended =
        drive(&mut display, &mut terminal, keyboard, &mut events, &mut posted, &mut signals).await;
    drop(terminal);
    drop(posted);
    let mut ending = wind_down(display, events).await;
    if let Ending::Quit { parting_words, signal } = &mut ending {
        *signal = ended.with_context(|| {
            [&parting_words[..], &["the workbench has stopped".into()]].concat().join("\n")
        })?;
    }
    Ok(ending)
}

/// Waits while the host closes the turns, ends its jobs and writes up the ledger.
async fn wind_down(mut display: Display, mut events: Subscription) -> Ending {
    let mut warnings = Vec::new();
    let mut is_saved = false;
    let warning_in = |event: &Event| match &event.kind {
        EventKind::Notice(notice) if notice.level != Level::Info => Some(notice.text.clone()),
        _ => None,
    };
    display.with(Workbench::stop_work);
    let stopping = async {
        while display.with(|workbench| workbench.is_any_busy())
            && let Some(event) = events.next().await
        {
            if let Some(warning) = warning_in(&event) {
                warnings.push(warning);
            }
            display.with(|workbench| workbench.on_event(event));
        }
    };
    timeout(ABORT_WAIT, stopping).await.ok();
    let Leftovers { draft, saving, way_back } = display.with(Workbench::close);
    let wants_tour = display.with(|workbench| workbench.wants_tour);
    drop(display);
    let closing = async {
        while let Some(event) = events.next().await {
            if let Some(warning) = warning_in(&event) {
                warnings.push(warning);
            }
            if let EventKind::Reply { request, reply: Ok(_) } = event.kind {
                is_saved |= request == saving;
            }
        }
    };
    timeout(SHUTDOWN_WAIT - ABORT_WAIT, closing).await.ok();
    if wants_tour {
        return Ending::Tour { draft };
    }
    let unsent = draft.map(|draft| {
        if is_saved {
            format!("Not sent, and kept for next time: {}", excerpt(&draft, 60))
        } else {
            format!("Not sent:\n{draft}\n")
        }
    });
    Ending::Quit {
        parting_words: unsent.into_iter().chain(way_back).chain(warnings).collect(),
        signal: None,
    }
}

/// Returns the signal that ended it, if one did.
async fn drive(
    display: &mut Display,
    terminal: &mut Terminal,
    mut keyboard: Keyboard,
    events: &mut Subscription,
    posted: &mut mpsc::UnboundedReceiver<(Option<SessionId>, Effect)>,
    signals: &mut Signals,
) -> Result<Option<u8>> {
    let mut is_watched = true;
    let mut earlier_calls = display.with(|workbench| workbench.calls_for_user());
    let mut pace = Pace::new(Instant::now());
    loop {
        if pace.is_frame_due(Instant::now()) && !PANICKED.is_cancelled() {
            terminal.set_mouse(display.with(|workbench| workbench.mouse.is_wanted))?;
            display.draw()?;
            pace.note_frame(Instant::now());
            display.with(Workbench::after_frame);
        }
        let wake_at = pace.next_frame.or_else(|| display.with(|workbench| workbench.next_tick()));

        let mut is_typing = false;
        let mut is_silent = true;
        tokio::select! {
            biased;
            () = PANICKED.cancelled() => bail!("this is a bug in crab, and the report is above"),
            signal = signals.next() => return Ok(Some(signal)),
            input = keyboard.next(|text| display.with(|workbench| workbench.intent_of(text))) => {
                pace.note_input(Instant::now());
                // Under some wrappers no signal says that the terminal has gone.
                let Ok(input) = input else { return Ok(Some(HANG_UP)) };
                is_silent = matches!(input, Input::Tick);
                match input {
                    Input::Key(key) => is_typing = display.with(|it| it.on_key(key, false)),
                    Input::Bunched(key) => is_typing = display.with(|it| it.on_key(key, true)),
                    Input::Tick => {}
                    Input::Paste(text) => display.with(|workbench| workbench.on_paste(&text)),
                    Input::Mouse(event) => display.with(|workbench| workbench.on_mouse(event)),
                    Input::Resize => display.start_afresh(),
                    Input::Focus(has_focus) => is_watched = has_focus,
                }
            }
            Some((session, effect)) = posted.recv() => {
                display.with(|it| it.carry_out(session.as_ref(), effect));
                pace.note_background_change();
            }
            batch = next_batch(events, pace.next_events) => {
                let batch = batch.context("the host has gone")?;
                let last = batch.last().map(|event| &event.kind);
                pace.note_events(Instant::now(), matches!(last, Some(EventKind::Delta { .. })));
                let mut has_changed = false;
                display.with(|workbench| {
                    for event in batch {
                        has_changed |= workbench.on_event(event);
                    }
                });
                if !has_changed && wake_at.is_none_or(|time| time > Instant::now()) {
                    continue;
                }
            }
            () = sleep_until(wake_at) => {}
        }
        if is_silent && !keyboard.is_gathering() {
            display.with(Workbench::on_silence);
        }
        display.with(|workbench| workbench.is_only_prompt_stale &= is_typing);
        let calls = display.with(|workbench| workbench.calls_for_user());
        if std::mem::replace(&mut earlier_calls, calls) < calls && !is_watched {
            terminal.ring()?;
        }
        match display.with(Workbench::settle) {
            Some(TerminalJob::Quit) => return Ok(None),
            Some(TerminalJob::Redraw) => display.start_afresh(),
            Some(TerminalJob::Copy(text)) => terminal.copy(&text)?,
            Some(TerminalJob::CopyCells) => {
                display.draw()?;
                terminal.copy(&display.with(Workbench::selected_cells))?;
            }
            Some(TerminalJob::Lend(job)) => {
                // The keys of the shell or the editor would otherwise wake the runtime.
                drop(keyboard);
                let effect = terminal.lend(job)?;
                signals.forget_keyboard()?;
                display.with(|workbench| workbench.carry_out(None, effect));
                keyboard = Keyboard::new()?;
                display.start_afresh();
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
            () = events.more_than_deltas() => {}
        }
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
