//! What the workbench leaves to the loop, which alone holds the terminal.

use rustix::process::{Signal, kill_current_process_group};

use super::Update;
use crate::tui::external;
use crate::workspace::FileReview;

pub enum Errand {
    Quit,
    Redraw,
    Copy(String),
    /// The cells that the mouse has selected, which are known once they are drawn.
    CopyCells,
    Lend(Borrower),
}

/// Something that needs the terminal to itself for a while.
pub enum Borrower {
    Shell,
    FileEditor(Box<FileReview>),
    PromptEditor(String),
    Pager(String),
}

impl Borrower {
    /// Blocks until the terminal is free again.
    pub fn run(self) -> Update {
        let done = match self {
            Self::Shell => kill_current_process_group(Signal::TSTP).map_err(Into::into),
            Self::Pager(text) => external::page(&text),
            Self::FileEditor(file) => {
                let own = external::edit(&file.location.path, &file.draft());
                return Box::new(|workbench| workbench.on_edited(*file, own));
            }
            Self::PromptEditor(draft) => {
                let saved = external::edit("prompt.md".as_ref(), draft.as_bytes());
                return Box::new(|workbench| workbench.on_prompt_edited(saved));
            }
        };
        Box::new(|workbench| workbench.flash = done.err().map(|error| format!("{error:#}")))
    }
}
