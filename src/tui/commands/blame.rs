//! Who wrote one line, and the way to that moment.

use std::sync::Arc;

use chrono::Local;

use crate::change::{Location, Text};
use crate::history::blame::{LineOrigin, blame};
use crate::log::parent_of;
use crate::project::Project;
use crate::protocol::HostOp;
use crate::text::excerpt;
use crate::tui::effect::Effect;
use crate::tui::overlay::Overlay;
use crate::tui::session::ViewMessage;
use crate::tui::widgets::PickerItem;

/// `line` counts from 0, in this version of the file. This blocks.
pub fn show(project: &Project, file: &Location, text: Arc<Text>, line: usize) -> Effect {
    let author = match blame(project, &project.name_of(&file.path), text)
        .map(|mut origins| origins.swap_remove(line))
    {
        Ok(LineOrigin::Session(author)) => author,
        Ok(LineOrigin::Other) => return Effect::flash("no session wrote this line"),
        Ok(LineOrigin::Unknown) => {
            return Effect::flash(
                "who wrote this line is not known, since the old contents have been pruned",
            );
        }
        Err(error) => return Effect::flash_error(error),
    };
    let model = author.model.as_ref().map(ToString::to_string).unwrap_or_default();
    let prompt =
        author.prompt.as_ref().map(|prompt| excerpt(&prompt.text, 400)).unwrap_or_default();
    let lead = format!(
        "{} · {model} · session {}\n› {prompt}",
        author.ts.with_timezone(&Local).format("%Y-%m-%d %H:%M"),
        author.session_id
    );
    // A subagent's session cannot be opened, and its parent's has the call that started it.
    let (session, reply) = parent_of(&author.session_id)
        .map_or((&*author.session_id, author.reply), |parent| (parent, None));
    let scroll = reply.map(|reply| Effect::ToView(ViewMessage::ShowHit(reply)));
    let go = PickerItem::new(
        "Go to that moment",
        "",
        Effect::open(HostOp::Open(Some(session.into())), scroll.into()),
    );
    Overlay::picker(&format!("{}:{}", file.shown, line + 1), vec![go]).with_lead(lead).into()
}
