//! Hands each reply of the host's to whoever asked.

use super::Workbench;
use super::link::{PendingSession, ReplyTo, Unanswered};
use crate::protocol::{Level, Notice, Reply, RequestId, SessionId, Unsent};
use crate::text::figures::plural;
use crate::text::{first_few, was_typed};
use crate::tui::commands::{self, connect, tasks};
use crate::tui::effect::{Asker, Effect};
use crate::tui::look::Pane;
use crate::tui::session::SessionView;

impl Workbench {
    pub(super) fn on_reply(&mut self, request: RequestId, reply: Result<Reply, String>) {
        let Some(Unanswered { reply_to, typed }) = self.link.take_unanswered(request) else {
            return;
        };
        let pending = self.link.take_opening(request);
        match reply {
            Ok(Reply::Opened(session)) if let Asker::Opening = reply_to.asker => {
                // What follows is for the session that shows by then.
                let effect = self.show_opened(&session, pending);
                self.carry_out(None, effect);
            }
            Ok(reply) => {
                let effect = self.deliver(reply, &reply_to);
                self.carry_out(Some(&reply_to.session), effect);
            }
            Err(text) => {
                let unsent = pending.map(|pending| pending.held.unsent());
                let effect = self.report_refusal(text).and(unsent).and(Effect::give_back(typed));
                self.carry_out(Some(&reply_to.session), effect);
            }
        }
    }

    fn deliver(&mut self, reply: Reply, ReplyTo { asker, session }: &ReplyTo) -> Effect {
        let view = &self.panes.view;
        match (*asker, reply) {
            // A sheet about one session must not act on another.
            (Asker::Sheet, reply) if *session == view.id => {
                commands::show_reply(reply, view, &self.place)
            }
            (Asker::ModelList(id), reply) => match &mut self.overlay {
                Some(list) if list.id == id => {
                    connect::offer(list, reply, &view.status, &self.place.home)
                }
                _ => Effect::None,
            },
            (Asker::KeyField, Reply::NeedsModel) => connect::open(None),
            (Asker::TaskStart, Reply::Started(sessions)) => self.report_start(sessions),
            (Asker::TaskDrop, reply) => {
                self.link.look();
                let gone = match &reply {
                    Reply::Dropped(dropped) => self.panes.forget_resting_task(dropped.name()),
                    _ => Effect::None,
                };
                gone.and(tasks::report_drop(reply, &self.panes.roster.rows(&self.panes.view)))
            }
            (Asker::Unsent, Reply::Unsent(Unsent { texts, marks })) => {
                if let Some(((question, marks), view)) =
                    marks.zip(self.panes.view_of(Some(session)))
                {
                    view.review.take_up(question, marks);
                }
                Effect::GiveBack(texts)
            }
            (Asker::Deletion, Reply::Deleted { account, typed }) => {
                self.link.look();
                self.panes.prompt.forget(|text| was_typed(text, &typed));
                Effect::flash(&account).and(Effect::tell(account))
            }
            _ => Effect::None,
        }
    }

    fn show_opened(&mut self, session: &str, pending: Option<PendingSession>) -> Effect {
        let Some(PendingSession { held, draft, .. }) = pending else {
            return self.panes.show_session(session);
        };
        let prompt = &mut self.panes.prompt;
        let typed = (draft != prompt.editor.unfolded()).then(|| prompt.take());
        let effect = self.panes.show_session(session);
        self.panes.prompt.give_back(typed);
        effect.and(held)
    }

    fn report_start(&self, sessions: Vec<SessionId>) -> Effect {
        let roster = &self.panes.roster;
        let started = roster.others.iter().filter(|view| sessions.contains(&view.id));
        let names = first_few(&started.map(SessionView::name).collect::<Vec<_>>(), usize::MAX);
        let count = plural(sessions.len() as u64, "task");
        Effect::tell(format!("started {count}: {names}"))
    }

    fn report_refusal(&self, text: String) -> Effect {
        // A preview may be covering the conversation.
        let flash = (self.panes.focus == Pane::Sessions).then(|| Effect::flash(&text));
        Effect::Notice(Notice { level: Level::Error, text }).and(flash)
    }
}
