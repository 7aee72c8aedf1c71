//! The four panes side by side: which session they show, which one has the focus, and where they
//! are.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Error;
use chrono::Utc;
use cursive::Vec2;

use super::roster::Roster;
use crate::log::parent_of;
use crate::project::Project;
use crate::protocol::{Activity, Control, EventKind, HostOp, SessionId};
use crate::text::wrap;
use crate::tui::Place;
use crate::tui::browser::Browser;
use crate::tui::commands::inspecting;
use crate::tui::effect::{Effect, EffectSender};
use crate::tui::input::{Action, Keymap, Scope, clock};
use crate::tui::look::{Area, Canvas, Layout, Pane, Role};
use crate::tui::overlay::Overlay;
use crate::tui::prompt::{PromptBox, give_back};
use crate::tui::session::{Reading, SessionView, describe_call};

/// A question does not take the focus this soon after a key.
const TYPING_PAUSE: Duration = Duration::from_millis(500);
const SEARCH_LABEL: &str = " find › ";

pub struct Panes {
    pub view: SessionView,
    pub prompt: PromptBox,
    pub browser: Browser,
    pub focus: Pane,
    /// A question has taken the focus, and nothing has yet shown that the user has noticed.
    pub(super) is_focus_unasked: bool,
    pub roster: Roster,
    project: Project,
    layout: Layout,
    areas: Vec<(Pane, Area)>,
    last_row: Area,
    /// Where a question hides the conversation, the model's last words go here.
    words_area: Area,
    focus_before_question: Option<Pane>,
    /// A question has yet to be given the focus.
    question_is_waiting: bool,
    /// The last frame has dim keys, so another must follow it.
    was_drawn_deaf: bool,
}

impl Panes {
    pub(super) fn new(view: SessionView, place: &Place, effects_out: EffectSender) -> Self {
        Self {
            view,
            prompt: PromptBox::new(place),
            browser: Browser::new(place.project.clone(), effects_out),
            focus: Pane::Conversation,
            is_focus_unasked: false,
            roster: Roster::default(),
            project: place.project.clone(),
            layout: Layout::default(),
            areas: Vec::new(),
            last_row: Area::default(),
            words_area: Area::default(),
            focus_before_question: None,
            question_is_waiting: false,
            was_drawn_deaf: false,
        }
    }

    /// Returns an open session's view or, for no session, the one that shows.
    pub(super) fn view_of(&mut self, session: Option<&str>) -> Option<&mut SessionView> {
        let mut all = [&mut self.view].into_iter().chain(&mut self.roster.others);
        all.find(|view| session.is_none_or(|id| view.id == id))
    }

    pub(super) fn view_or_shown(&mut self, session: Option<&SessionId>) -> &mut SessionView {
        self.roster
            .others
            .iter_mut()
            .find(|view| Some(&view.id) == session)
            .unwrap_or(&mut self.view)
    }

    /// Returns the preview if there is one, since that covers the session's own panes.
    pub(super) fn on_screen(&mut self) -> &mut SessionView {
        self.browser.preview.as_mut().unwrap_or(&mut self.view)
    }

    pub(super) fn on_event(
        &mut self,
        session: Option<&str>,
        event: EventKind,
        keymap: &Keymap,
    ) -> Effect {
        let question =
            |view: &SessionView| view.review.question.as_ref().map(|question| question.id);
        let asked = question(&self.view);
        let effect = match (session, event) {
            (Some(id), EventKind::Opened { records, is_whole, status }) => {
                let mut view = SessionView::new(id.into(), &self.project, &records, is_whole);
                view.status = status;
                self.roster.add(view);
                Effect::None
            }
            (Some(id), EventKind::Closed { problem }) => self.on_closed(id, problem),
            (_, event) => self.view_of(session).map(|view| view.on_event(event, keymap)).into(),
        };
        if question(&self.view) != asked {
            self.on_other_question();
        }
        effect
    }

    /// Shows another open session. One that is left for a new or a stored session is closed, if it
    /// is at rest.
    pub(super) fn show_session(&mut self, id: &str) -> Effect {
        self.set_focus(Pane::Conversation);
        let Some(mut next) = self.roster.take(id) else { return Effect::None };
        let is_replaced =
            next.last_shown.is_none() && next.status.task.is_none() && parent_of(id).is_none();
        self.view.draft = self.prompt.swap_draft(std::mem::take(&mut next.draft));
        self.prompt.completion.place.project = next.project();
        next.review.mark_changed();
        let mut left = std::mem::replace(&mut self.view, next);
        left.last_shown = Some(Instant::now());
        self.view.last_shown = Some(Instant::now());
        self.on_other_question();
        let close = (is_replaced && left.is_at_rest() && parent_of(&left.id).is_none())
            .then(|| left.id.clone());
        // The history is saved now, so that another process which deletes that session finds its
        // prompts.
        let save = Effect::request(self.prompt.save(self.prompt.draft_at_start.clone()));
        if close.is_some() {
            self.roster.count_closed(&left)
        } else {
            self.roster.add(left)
        }
        save.and(close.map(|id| Effect::RequestAbout(id, HostOp::Close.into())))
    }

    /// Texts go to the draft of the session that they came from.
    pub(super) fn give_back(&mut self, session: Option<&SessionId>, texts: Vec<String>) {
        match self.roster.others.iter_mut().find(|view| Some(&view.id) == session) {
            Some(view) => give_back(&mut view.draft, texts),
            None => self.prompt.give_back(texts),
        }
    }

    /// Puts what the user has typed in a session that is going into the history.
    pub(super) fn keep_typing_of(&mut self, view: &SessionView) {
        for text in view.review.typed_texts().into_iter().chain([view.draft.unfolded()]) {
            self.prompt.keep(text);
        }
    }

    /// If the session that shows has closed, the user goes to its parent, or to where they last
    /// were.
    fn on_closed(&mut self, id: &str, problem: Option<String>) -> Effect {
        let complain = |name: String| {
            Effect::from(
                problem.as_ref().map(|it| Effect::complain(Error::msg(format!("{name}{it}")))),
            )
        };
        let mut switch = Effect::None;
        if id == self.view.id {
            let mut candidates =
                parent_of(id).map(String::from).into_iter().chain(self.roster.latest_first());
            let Some(next) = candidates.find(|id| self.roster.others.iter().any(|it| it.id == *id))
            else {
                Arc::make_mut(&mut self.view.status).task = None;
                Arc::make_mut(&mut self.view.status).busy_since = None;
                return Effect::open(HostOp::Open(None), complain(String::new()));
            };
            switch = self.show_session(&next);
        }
        let Some(closed) = self.roster.take(id) else { return Effect::None };
        self.roster.count_closed(&closed);
        self.keep_typing_of(&closed);
        switch.and(complain(format!("{}: ", closed.name())))
    }

    /// Goes to the oldest question, or past the one that has the focus, or back when none is left.
    fn go_to_next_question(&mut self) -> Effect {
        let waiting = self.roster.waiting(&self.view);
        let at = waiting
            .iter()
            .position(|view| view.id == self.view.id)
            .filter(|_| self.focus == Pane::Review);
        let next =
            waiting.get(at.map_or(0, |at| (at + 1) % waiting.len())).map(|view| view.id.clone());
        let (session, pane) = match next {
            Some(next) => {
                self.roster.way_back.get_or_insert((self.view.id.clone(), self.focus));
                (next, Pane::Review)
            }
            None if let Some(way_back) = self.roster.way_back.take() => way_back,
            None => return Effect::flash("nothing is waiting"),
        };
        Effect::Switch(session).and(Effect::Focus(pane))
    }

    pub(super) fn set_focus(&mut self, pane: Pane) {
        self.focus = pane;
        self.is_focus_unasked = false;
        self.view.stop_reading();
        self.question_is_waiting &= pane != Pane::Review;
    }

    /// The user is typing, so the question waits until they have done.
    pub(super) fn put_question_off(&mut self) {
        self.set_focus(Pane::Conversation);
        self.question_is_waiting = self.view.review.question.is_some();
    }

    pub(super) fn is_in_prompt(&self) -> bool {
        self.focus == Pane::Conversation && self.view.reading.is_none()
    }

    /// The review pane ignores keys for a moment after it has changed.
    pub fn is_deaf(&self) -> bool {
        self.focus == Pane::Review
            && self.view.review.is_deaf()
            && !self.view.review.is_commenting()
    }

    pub fn back_aborts(&self) -> bool {
        let is_at_question = self.focus == Pane::Review && self.view.review.question.is_some();
        is_at_question || (self.view.is_busy() && self.is_in_prompt())
    }

    pub(super) fn scope(&self) -> Scope {
        let review = &self.view.review;
        match (self.focus, &self.view.reading) {
            (_, Some(reading)) if reading.is_searching() => Scope::Editor,
            (_, Some(_)) => Scope::Transcript,
            (Pane::Conversation, _) if self.prompt.is_in_normal_mode => Scope::Normal,
            (Pane::Conversation, _) if self.prompt.is_empty() => Scope::EmptyPrompt,
            (Pane::Conversation, _) => Scope::Prompt,
            (Pane::Review, _) if review.is_commenting() => Scope::Prompt,
            (Pane::Review, _) if review.question.is_some() && review.diff().is_none() => {
                Scope::Question
            }
            (Pane::Review, _) => Scope::Review,
            (Pane::Sessions, _) if self.browser.list.field.is_some() => Scope::Editor,
            (Pane::Sessions, _) => Scope::Sessions,
            (Pane::Trace, _) => Scope::Trace,
        }
    }

    pub(super) fn insert(&mut self, text: &str) -> Effect {
        match (self.focus, &mut self.view.reading) {
            (_, Some(reading)) => reading.insert(text, &mut self.view.conversation),
            (Pane::Sessions, _) => self.browser.insert(text),
            (Pane::Review, _) => {
                self.view.review.insert(text);
                Effect::None
            }
            _ => {
                self.prompt.editor.insert(text);
                Effect::None
            }
        }
    }

    pub(super) fn act(&mut self, action: Action, keymap: &Keymap) -> Effect {
        if self.focus == Pane::Review && self.view.review.is_commenting() {
            let action = if action == Action::NormalMode { Action::Back } else { action };
            return self.view.review.act(action, self.view.status.mode);
        }
        if self.is_in_prompt() && self.prompt.completion.act(action, &mut self.prompt.editor) {
            return Effect::None;
        }
        if let Some(effect) =
            self.view.act_in_transcript(action, self.focus).or_else(|| self.arrange(action, keymap))
        {
            return effect;
        }
        match action {
            Action::Back if self.browser.list.field.is_some() => {
                self.browser.close_field();
                Effect::None
            }
            Action::Back if self.back_aborts() => Effect::request(Control::Abort),
            Action::Back => {
                self.layout.is_zoomed &= self.view.reading.is_some();
                Effect::Focus(Pane::Conversation)
            }
            Action::Interrupt if self.view.is_busy() && !self.view.status.is_aborting => {
                Effect::request(Control::Abort)
            }
            Action::Interrupt if self.prompt.cleared.is_some() => Effect::Quit,
            Action::Interrupt => {
                self.prompt.cleared = Some(self.prompt.take());
                Effect::flash("press again to quit")
            }
            Action::NextQuestion => self.go_to_next_question(),
            Action::Send => self.prompt.send(&self.view.status),
            Action::SendNow => {
                let draft = (!self.prompt.is_empty()).then(|| self.prompt.send(&self.view.status));
                Effect::from(draft)
                    .and(self.view.is_busy().then(|| Effect::request(Control::SendNow)))
            }
            Action::CycleMode | Action::Palette => Effect::Command(action, String::new()),
            _ if action.is_command() => Effect::Command(action, String::new()),
            _ => self.act_in_focused_pane(action),
        }
    }

    pub(super) fn pane_at(&self, point: Vec2) -> Option<(Pane, Area)> {
        self.areas.iter().copied().find(|(_, area)| area.contains(point))
    }

    pub(super) fn scroll_at(&mut self, point: Vec2, action: Action) {
        match self.pane_at(point).map(|(pane, _)| pane) {
            Some(Pane::Sessions) => self.browser.list.act(if action == Action::ScrollUp {
                Action::Up
            } else {
                Action::Down
            }),
            Some(Pane::Conversation) => self.on_screen().conversation.text.act(action),
            Some(Pane::Trace) => self.on_screen().trace.act(action),
            Some(Pane::Review) => self.on_screen().review.scroll(action),
            None => {}
        }
    }

    /// `paragraph` is the one of the transcript that the click was on, if any.
    pub(super) fn click(&mut self, point: Vec2, paragraph: Option<usize>) -> Effect {
        let Some((pane, area)) = self.pane_at(point) else { return Effect::None };
        let is_chosen = match pane {
            Pane::Sessions => self.browser.list.select_at(point),
            _ if self.browser.preview.is_some() => false,
            Pane::Trace => self.view.trace.select_row(point.y.saturating_sub(area.inner().y)),
            Pane::Conversation => {
                let item =
                    paragraph.and_then(|paragraph| self.view.conversation.item_at(paragraph));
                if let Some(item) = item {
                    self.view.conversation.toggle(Some(item));
                }
                false
            }
            Pane::Review => false,
        };
        Effect::Focus(pane)
            .and((is_chosen && self.focus == pane).then_some(Effect::Act(Action::Choose)))
    }

    /// `is_covered` says whether an overlay has the keys.
    pub(super) fn settle(&mut self, is_covered: bool, last_key: Option<Instant>) -> Effect {
        if self.view.reading.is_some() {
            self.focus = Pane::Conversation;
        }
        if self.question_focus_time(is_covered, last_key).is_some_and(|time| time <= clock::now()) {
            self.focus_before_question.get_or_insert(self.focus);
            self.set_focus(Pane::Review);
            self.is_focus_unasked = true;
        }
        let is_typing = !is_covered
            && self.is_in_prompt()
            && self.scope() == Scope::Prompt
            && !self.prompt.is_recalling();
        self.prompt.completion.take_up(&self.view.status.server_offers);
        let offers = self.prompt.completion.follow(is_typing.then_some(&self.prompt.editor));
        self.browser.list.set_live(self.roster.rows(&self.view));
        let preview = self.browser.follow_selection(self.focus == Pane::Sessions, &self.view.id);
        offers.and(preview).and(self.view.has_stale_changes.then(|| self.view.load_changes()))
    }

    /// At rest, only the cache's countdown changes the screen.
    pub(super) fn next_tick(&self, is_covered: bool, last_key: Option<Instant>) -> Option<Instant> {
        let status = &self.view.status;
        let shows_trace = self.areas.iter().any(|(pane, _)| *pane == Pane::Trace);
        let countdown = status
            .model
            .as_ref()
            .filter(|_| shows_trace)
            .and_then(|model| self.view.trace.next_tick(model));
        let of_work = match (status.busy_since, status.activity) {
            _ if status.question.is_some() => {
                self.question_focus_time(is_covered, last_key).and_then(clock::when_it_shows)
            }
            (Some(_), Activity::Retrying { .. }) => {
                Some(Instant::now() + Duration::from_millis(250))
            }
            (since, _) => since.map(|since| {
                let into_second = (Utc::now() - since).subsec_millis().unsigned_abs();
                Instant::now() + Duration::from_millis((1_000 - into_second).into())
            }),
        };
        let answerable = self.view.review.answerable_from().filter(|_| self.was_drawn_deaf);
        countdown.into_iter().chain(of_work).chain(answerable.and_then(clock::when_it_shows)).min()
    }

    pub(super) fn cursor(&self) -> Option<Vec2> {
        match (self.focus, &self.view.reading) {
            (_, Some(reading)) => {
                let field = self.search_field();
                reading.is_searching().then(|| reading.query.cursor() + (field.x, field.y))
            }
            (Pane::Conversation, _) => Some(self.prompt.cursor()),
            (Pane::Review, _) => self.view.review.diff()?.comment_cursor(),
            (Pane::Sessions, _) => self.browser.list.cursor(),
            (Pane::Trace, _) => None,
        }
    }

    /// The field for a search of the transcript takes half of the screen's `last_row`.
    pub(super) fn layout(&mut self, body: Area, last_row: Area) -> Effect {
        self.was_drawn_deaf = self.is_deaf();
        let review = &self.view.review;
        let review_is_in_use =
            review.question.is_some() || (self.focus == Pane::Review && review.has_changes());
        self.areas = self.layout.arrange(body, self.focus, review_is_in_use);
        self.last_row = last_row;
        self.words_area = Area::default();
        if let ([(Pane::Review, area)], Some(_), false) =
            (&mut self.areas[..], &review.question, self.view.progress.closing_words.is_empty())
        {
            let rows = wrap::rows(&self.view.progress.closing_words, 0, area.inner().width).count();
            (self.words_area, *area) = area.split_top(rows.min(area.height / 7));
        }
        let mut coloring = Effect::None;
        for (pane, area) in self.areas.clone() {
            match (pane, &mut self.browser.preview) {
                (Pane::Sessions, _) => self.browser.list.layout(area.inner()),
                (Pane::Conversation, Some(preview)) => {
                    preview.conversation.text.layout(area.inner())
                }
                (Pane::Conversation, None) => {
                    coloring = self
                        .view
                        .layout_conversation(self.prompt.layout(area.inner(), &self.view.status))
                }
                (Pane::Trace, _) => self.on_screen().trace.layout(area.inner()),
                (Pane::Review, _) => self.on_screen().review.layout(area.inner()),
            }
        }
        let width = self.search_field().width;
        self.view.reading.iter_mut().for_each(|reading| _ = reading.query.layout(width, 1));
        coloring
    }

    /// Returns what is left of the last row.
    pub(super) fn draw(&self, canvas: Canvas, has_keys: bool) -> Area {
        for &(pane, area) in &self.areas {
            self.draw_pane(pane, canvas.at(area), has_keys && pane == self.focus);
        }
        let words = &self.view.progress.closing_words;
        let area = self.words_area;
        if area.height > 0 {
            let rows: Vec<_> = wrap::rows(words, 0, area.inner().width).collect();
            let hidden = rows.len().saturating_sub(area.height);
            canvas.at(area).print(0, 0, if hidden > 0 { "…" } else { "" }, Role::Muted);
            for (y, row) in rows.into_iter().skip(hidden).enumerate() {
                canvas.at(area).print(2, y, &words[row], Role::Text);
            }
        }
        let Some(reading) = self.view.reading.as_ref().filter(|it| Reading::is_searching(it))
        else {
            return self.last_row;
        };
        canvas.at(self.last_row).print(0, 0, SEARCH_LABEL, Role::User);
        reading.query.draw(canvas.at(self.search_field()));
        self.last_row.split_left(self.last_row.width / 2).1
    }

    fn draw_pane(&self, pane: Pane, canvas: Canvas, is_focused: bool) {
        let role = match pane {
            Pane::Review if self.view.review.question.is_some() => Role::BorderWaiting,
            _ if is_focused => Role::BorderFocused,
            _ => Role::Border,
        };
        let frame = |title: &str| canvas.frame(title, role, is_focused);
        let list = &self.browser.list;
        let view = self.browser.preview.as_ref().unwrap_or(&self.view);
        let text = &view.conversation.text;
        // Among several sessions, a pane says whose it is.
        let name = (self.roster.is_in_use(&self.view) && self.browser.preview.is_none())
            .then(|| view.name());
        match pane {
            Pane::Sessions => {
                list.draw(frame(&list.title()), is_focused, &self.view.id, &self.view.cost())
            }
            Pane::Conversation if self.browser.preview.is_some() => text.draw(frame("Preview")),
            Pane::Conversation => {
                let parts = [
                    Some("Conversation"),
                    name.as_deref(),
                    view.reading.as_ref().map(|_| "transcript"),
                ];
                let inside = frame(&parts.into_iter().flatten().collect::<Vec<_>>().join(" · "));
                text.draw(inside);
                if text.paragraphs.is_empty() {
                    let folder = view.status.root.file_name().unwrap_or_default().display();
                    canvas
                        .at(text.area())
                        .placeholder(&format!("Working in {folder}. Say what you want done."));
                }
                self.prompt.draw(inside, &view.status, text.has_more_below());
            }
            Pane::Trace => {
                let title = if view.is_replayed { view.trace.title() } else { "Trace".into() };
                view.trace.draw(frame(&title), is_focused, view.status.model.as_deref())
            }
            Pane::Review => {
                let owner = name.map(|name| format!("{name} · ")).unwrap_or_default();
                view.review.draw(frame(&(owner + &view.review.title())), is_focused)
            }
        }
    }

    fn search_field(&self) -> Area {
        self.last_row
            .split_left(self.last_row.width / 2)
            .0
            .split_left(SEARCH_LABEL.chars().count())
            .1
    }

    fn act_in_focused_pane(&mut self, action: Action) -> Effect {
        let view = &mut self.view;
        let project = &self.project;
        match (self.focus, action, view.trace.selected()) {
            (Pane::Conversation, ..)
                if action.distance(9).is_some_and(|rows| rows.unsigned_abs() > 1) =>
            {
                view.conversation.text.act(action);
                Effect::None
            }
            (Pane::Conversation, Action::History | Action::EditPrompt, _) => {
                self.prompt.act(action, &view.status)
            }
            (Pane::Conversation, ..) if view.reading.is_some() => Effect::None,
            (Pane::Conversation, ..) => self.prompt.act(action, &view.status),
            (Pane::Trace, Action::Choose, Some(call)) => {
                let owner =
                    view.trace.selected_subagent().map(|id| format!(" of the subagent {id}"));
                Overlay::lines(
                    format!("Call {}{}", call.n, owner.unwrap_or_default()),
                    describe_call(call),
                )
                .into()
            }
            (Pane::Trace, Action::ShowRequest | Action::ShowDifference, _)
                if view.trace.selected_subagent().is_some() =>
            {
                Effect::flash("that request is in the subagent's own session")
            }
            (Pane::Trace, Action::ShowRequest, Some(call)) => {
                inspecting::request(view, project, call.n)
            }
            (Pane::Trace, Action::ShowDifference, Some(call)) => {
                inspecting::difference(view, project, call.n)
            }
            (Pane::Trace, ..) => {
                view.trace.act(action);
                Effect::None
            }
            (Pane::Sessions, ..) => self.browser.act(action, &view.id),
            (Pane::Review, ..) => view.review.act(action, view.status.mode),
        }
    }

    /// Returns `None` unless the action is one that moves the focus or the panes.
    fn arrange(&mut self, action: Action, keymap: &Keymap) -> Option<Effect> {
        const SHOWN_BY: [(Pane, Action); 4] = [
            (Pane::Conversation, Action::Leave),
            (Pane::Sessions, Action::ShowSessions),
            (Pane::Trace, Action::ShowTrace),
            (Pane::Review, Action::ShowReview),
        ];
        let has_question = self.view.review.question.is_some();
        match action {
            _ if let Some(&(pane, _)) = SHOWN_BY.iter().find(|(_, shows)| *shows == action) => {
                self.layout.hidden.retain(|&hidden| hidden != pane);
                self.set_focus(pane);
            }
            Action::NextPane if self.focus == Pane::Conversation && has_question => {
                self.set_focus(Pane::Review)
            }
            Action::NextPane => self.set_focus(self.layout.step(self.focus, 1)),
            Action::PreviousPane => self.set_focus(self.layout.step(self.focus, -1)),
            Action::Zoom => self.layout.is_zoomed ^= true,
            Action::Hide if self.focus == Pane::Conversation => self.layout.hidden.clear(),
            Action::Hide => {
                let way_back = SHOWN_BY.iter().find(|(pane, _)| *pane == self.focus);
                let key = way_back.and_then(|&(_, action)| keymap.key(Scope::Prompt, action));
                self.layout.hidden.push(self.focus);
                self.set_focus(Pane::Conversation);
                return Some(Effect::Flash(key.map(|key| format!("{key} brings the pane back"))));
            }
            Action::Wider => self.layout.widen(self.focus, 1),
            Action::Narrower => self.layout.widen(self.focus, -1),
            Action::Taller => self.layout.heighten(self.focus, 1),
            Action::Shorter => self.layout.heighten(self.focus, -1),
            _ => return None,
        }
        Some(Effect::None)
    }

    /// A key that was meant for the last question must not answer the next, so the focus goes back
    /// first.
    fn on_other_question(&mut self) {
        self.question_is_waiting = self.view.review.question.is_some();
        let earlier = self.focus_before_question.take();
        if self.focus == Pane::Review && !self.view.review.is_commenting() {
            self.focus = earlier.unwrap_or(Pane::Conversation);
        }
    }

    /// A question never takes keys that were meant for something else.
    fn question_focus_time(&self, is_covered: bool, last_key: Option<Instant>) -> Option<Instant> {
        let is_free = self.question_is_waiting
            && self.prompt.is_empty()
            && !is_covered
            && !self.view.review.is_commenting()
            && self.browser.list.field.is_none()
            && self.view.reading.is_none();
        let answerable = self.view.review.answerable_from().filter(|_| is_free)?;
        Some(last_key.map_or(answerable, |key| answerable.max(key + TYPING_PAUSE)))
    }
}
