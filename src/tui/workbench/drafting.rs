//! Where a draft comes from and goes to: the history, the user's own editor, and the next run.

use anyhow::Result;

use super::Workbench;
use super::choosing::Choice;
use super::overlay::Overlay;
use crate::agent::MAX_PROMPT_BYTES;
use crate::session::SavedPrompts;
use crate::text::{excerpt, figures};
use crate::tui::widgets::Item;

/// How much of each earlier prompt a search looks at.
const SEARCHED_LENGTH: usize = 500;

impl Workbench {
    pub(super) fn pick_from_history(&mut self) {
        let item = |text: &String| Item {
            label: excerpt(text, SEARCHED_LENGTH),
            detail: String::new(),
            value: Choice::Prompt(text.clone()),
        };
        self.overlay =
            Some(Overlay::picker("Earlier prompts", self.prompt.history().map(item).collect()));
    }

    pub(super) fn restore_prompts(&mut self) {
        let SavedPrompts { draft, history } = SavedPrompts::load(&self.project);
        history.iter().for_each(|text| self.prompt.remember(text));
        self.draft_at_start = draft;
    }

    /// Called on leaving a session, so that another process which deletes it finds its prompts.
    pub(super) fn save_history(&mut self) {
        let (taken, draft) = (self.prompt.taken.clone(), self.draft_at_start.clone());
        // The exit tries again, and reports a failure.
        if self.save_prompts(&draft).is_err() {
            self.prompt.taken = taken;
        }
    }

    pub(super) fn save_prompts(&mut self, draft: &str) -> Result<()> {
        let mut saved =
            SavedPrompts { draft: draft.into(), history: std::mem::take(&mut self.prompt.taken) };
        saved
            .history
            .iter_mut()
            .chain([&mut saved.draft])
            .for_each(|text| *text = self.status.secrets.mask(text));
        saved.save(&self.project, &self.draft_at_start)
    }

    pub(super) fn refuse_as_too_long(&mut self) {
        self.flash = Some(format!(
            "not taken: a prompt is limited to {}",
            figures::size(MAX_PROMPT_BYTES as u64)
        ));
    }

    pub fn on_prompt_edited(&mut self, saved: Result<Vec<u8>>) {
        match saved {
            Ok(bytes) if bytes.len() > MAX_PROMPT_BYTES => self.refuse_as_too_long(),
            Ok(bytes) => {
                let text =
                    encoding_rs::UTF_8.decode_with_bom_removal(&bytes).0.replace("\r\n", "\n");
                self.prompt.editor.replace(text.trim_end().into());
            }
            Err(error) => self.flash = Some(format!("{error:#}")),
        }
    }
}
