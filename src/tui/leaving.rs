//! What comes after the last frame: the work is stopped, or is left to go on.

use std::time::Duration;

use futures::FutureExt;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use super::Ending;
use super::terminal::{HANG_UP, Signals};
use super::workbench::{Leftovers, Workbench};
use crate::bus::{Requester, Subscription, WeakRequester};
use crate::protocol::{Event, EventKind, HostOp, Level, RequestId};
use crate::remote::News;
use crate::sys::foreground;
use crate::text::excerpt;

/// Aborted work gets this long to hand back what it had not sent, before the draft is saved.
const ABORT_WAIT: Duration = Duration::from_secs(2);
const SHUTDOWN_WAIT: Duration = Duration::from_secs(10);

/// Why the workbench has stopped.
#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Quit,
    /// The user has chosen to leave the work running.
    Leave,
    Signal(u8),
}

/// What the workbench hears from its own host, and from all others.
pub struct Hosts {
    pub events: Subscription,
    pub news: UnboundedReceiver<News>,
}

pub struct Departure {
    workbench: Workbench,
    hosts: Hosts,
    warnings: Vec<String>,
    /// These requests have succeeded.
    done: Vec<RequestId>,
}

impl Departure {
    pub fn new(workbench: Workbench, hosts: Hosts) -> Self {
        Self { workbench, hosts, warnings: Vec::new(), done: Vec::new() }
    }

    pub async fn finish(mut self, exit: Exit, own: Requester) -> Ending {
        let signal = if let Exit::Signal(signal) = exit { Some(signal) } else { None };
        let may_go_on = matches!(exit, Exit::Leave | Exit::Signal(HANG_UP));
        let mut goes_on = may_go_on && self.workbench.has_work_to_leave();
        if !goes_on {
            self.workbench.stop_work(signal.is_some());
            let is_busy = |own: &mut Self| own.workbench.is_busy_here();
            timeout(ABORT_WAIT, self.follow_while(is_busy)).await.ok();
        }
        let leftovers = self.workbench.close(goes_on);
        let Leftovers { draft, saving, mut way_back } = leftovers;
        timeout(ABORT_WAIT, self.follow_until_reply(saving)).await.ok();
        // This comes last, since a host with nothing left to do then ends.
        if goes_on && !self.detach().await {
            goes_on = false;
            way_back = vec!["The work is stopped, since no other crab could join it.".into()];
        }
        let Self { workbench, hosts, mut warnings, done } = self;
        let wants_tour = workbench.wants_tour;
        drop(workbench);
        let mut parting_words = Vec::from_iter(draft.as_ref().map(|draft| {
            if done.contains(&saving) {
                format!("Not sent, and kept for next time: {}", excerpt(draft, 60))
            } else {
                format!("Not sent:\n{draft}\n")
            }
        }));
        parting_words.extend(way_back);
        if goes_on {
            parting_words.append(&mut warnings);
            let hosts = async move {
                hosts.end(|_| {}).await;
                drop(own);
            };
            return Ending::Detached { parting_words, signal, hosts: hosts.boxed() };
        }
        // The hosts now close the turns, end their jobs and write up the ledger.
        drop(own);
        let closing = hosts.end(|event| warnings.extend(warning_in(&event)));
        timeout(SHUTDOWN_WAIT - 2 * ABORT_WAIT, closing).await.ok();
        parting_words.append(&mut warnings);
        if wants_tour { Ending::Tour { draft } } else { Ending::Quit { parting_words, signal } }
    }

    /// Says whether the host can go on by itself.
    async fn detach(&mut self) -> bool {
        let detaching = self.workbench.detach();
        self.follow_until_reply(detaching).await;
        self.done.contains(&detaching)
    }

    async fn follow_until_reply(&mut self, request: RequestId) {
        self.follow_while(|own| own.workbench.awaits(request)).await;
    }

    async fn follow_while(&mut self, goes_on: impl Fn(&mut Self) -> bool) {
        while goes_on(self) {
            tokio::select! {
                event = self.hosts.events.next() => {
                    let Some(event) = event else { return };
                    self.warnings.extend(warning_in(&event));
                    if let EventKind::Reply { request, reply: Ok(_) } = event.kind {
                        self.done.push(request);
                    }
                    self.workbench.on_event(event);
                }
                Some(news) = self.hosts.news.recv() => {
                    self.workbench.on_news(news);
                }
            }
        }
    }
}

impl Hosts {
    /// Returns once every host in this process has ended.
    async fn end(mut self, mut take: impl FnMut(Event)) {
        let own = async {
            while let Some(event) = self.events.next().await {
                take(event);
            }
        };
        tokio::join!(own, async { while self.news.recv().await.is_some() {} });
    }
}

fn warning_in(event: &Event) -> Option<String> {
    match &event.kind {
        EventKind::Notice(notice) if notice.level != Level::Info => Some(notice.text.clone()),
        _ => None,
    }
}

/// A terminal that has stopped reading holds the UI thread in a write, where it sees no signal.
pub async fn leave_even_if_stuck(mut signals: Signals, own: WeakRequester) {
    let signal = signals.next_from_outside().await;
    tokio::time::sleep(SHUTDOWN_WAIT + Duration::from_secs(1)).await;
    if let Some(own) = own.upgrade().filter(|_| signal == HANG_UP) {
        own.send("", HostOp::Detach);
        foreground::leave_terminal(128 + signal);
        own.ended().await;
    }
    std::process::exit(128 + i32::from(signal));
}
