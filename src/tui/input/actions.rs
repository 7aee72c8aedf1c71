//! The one table of actions. Keymaps, slash commands, hints and help all point into it.

use strum::{Display, EnumIter, EnumMessage, EnumProperty, EnumString, IntoEnumIterator};

/// An action's doc comment is its help text, and `command` is its name after a slash.
#[derive(
    Clone, Copy, Debug, PartialEq, Display, EnumString, EnumIter, EnumMessage, EnumProperty,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    /// Send the prompt, or queue it if a turn is running
    Send,
    /// Stop the turn, with any calls that have not run, and send the queue and the draft at once
    SendNow,
    /// Start a new line in the prompt
    Newline,
    /// Search earlier prompts
    History,
    /// Write the prompt in $VISUAL or $EDITOR
    EditPrompt,
    /// Close what is on top, or abort the turn
    Back,
    /// Abort the turn, or clear the prompt; twice quits
    Interrupt,
    /// Go to the prompt
    Leave,

    /// List the keys and commands
    #[strum(props(command = "help"))]
    Help,
    /// Switch model, by name or from a list
    #[strum(props(command = "model"))]
    Model,
    /// Set how hard the model reasons
    #[strum(props(command = "effort"))]
    Effort,
    /// Set what may happen without asking
    #[strum(props(command = "mode"))]
    Mode,
    /// Go into plan mode, and send any prompt that follows
    #[strum(props(command = "plan"))]
    Plan,
    /// Have the model write an AGENTS.md for this project
    #[strum(props(command = "init"))]
    Init,
    /// Show the rules and the sandbox, or add a rule
    #[strum(props(command = "permissions"))]
    Permissions,
    /// Show or stop the background jobs
    #[strum(props(command = "jobs"))]
    Jobs,
    /// Show the MCP servers and their cost, or sign in: /mcp login NAME
    #[strum(props(command = "mcp"))]
    Servers,
    /// Show each file of your set-up, with what was taken from it and what was not
    #[strum(props(command = "setup"))]
    Setup,
    /// Bring in this project's sessions from Claude Code and Codex
    #[strum(props(command = "import"))]
    Import,
    /// Add a key or find a local server
    #[strum(props(command = "connect"))]
    Connect,
    /// Go on after a failed or aborted turn
    #[strum(props(command = "retry"))]
    Retry,
    /// Show what this session and today have cost, and on what
    #[strum(props(command = "cost"))]
    Cost,
    /// Reverse the last turn that changed files
    #[strum(props(command = "undo"))]
    Undo,
    /// Reverse the last undo
    #[strum(props(command = "redo"))]
    Redo,
    /// Go back to an earlier prompt, in files, conversation or both
    #[strum(props(command = "rewind"))]
    Rewind,
    /// Commit this session's changes, and none of your own
    #[strum(props(command = "commit"))]
    Commit,
    /// Run the project's checks, or offer some
    #[strum(props(command = "check"))]
    Check,
    /// Have a second reader examine the waiting review, this session's change, a task or a branch
    #[strum(props(command = "review", is_recent = true))]
    SecondReader,
    /// Show what has changed since HEAD, or since a branch
    #[strum(props(command = "diff"))]
    Diff,
    /// Choose the language servers that check changes
    #[strum(props(command = "diagnostics"))]
    Diagnostics,
    /// Make room in the window; any text after it says what to focus on
    #[strum(props(command = "compact"))]
    Compact,
    /// Undo the last compaction
    #[strum(props(command = "uncompact"))]
    Uncompact,
    /// Show what fills the window
    #[strum(props(command = "context"))]
    Context,
    /// Read AGENTS.md, the skills and the servers' tools again
    #[strum(props(command = "reload"))]
    Reload,
    /// Start a new session; /clear does too
    #[strum(props(command = "new", alias = "clear"))]
    NewSession,
    /// Start a task: another agent, in a git work tree of its own
    #[strum(props(command = "task"))]
    Task,
    /// Start a task that takes this conversation with it
    #[strum(props(command = "handoff"))]
    Handoff,
    /// Give one prompt to several models as tasks
    #[strum(props(command = "race"))]
    Race,
    /// Review a task's changes, and bring them into your tree
    #[strum(props(command = "land"))]
    Land,
    /// Bring your newer changes into a task, whose agent resolves any conflict
    #[strum(props(command = "update", is_recent = true))]
    Update,
    /// Remove a task's work tree and branch
    #[strum(props(command = "drop"))]
    Drop,
    /// Search the transcript
    #[strum(props(command = "find"))]
    Find,
    /// Copy the selected message or code block, or else the last reply
    #[strum(props(command = "copy"))]
    Copy,
    /// Open the transcript in $PAGER
    #[strum(props(command = "pager"))]
    Pager,
    /// Switch theme
    #[strum(props(command = "theme"))]
    Theme,
    /// Switch keymap
    #[strum(props(command = "keymap"))]
    Keymap,
    /// Leave the mouse to the terminal, or take it back
    #[strum(props(command = "mouse"))]
    Mouse,
    /// Quit
    #[strum(props(command = "quit", alias = "exit"))]
    Quit,
    /// Go to the next question or finished task, or back when none is left
    NextQuestion,
    /// Go on with every agent that was interrupted
    #[strum(props(is_recent = true))]
    GoOn,
    /// Find a command
    Palette,
    /// Move through the transcript, or stop
    Transcript,
    /// Unfold all tool calls and reasoning, or fold them
    Details,
    /// Unfold or fold the selected item
    Fold,
    /// Show what the selected tool call changed
    CallChanges,
    /// Reverse the selected tool call, and nothing else
    UndoCall,
    /// Go to the match before
    FindEarlier,
    /// Go to the match after
    FindLater,
    /// Go to the previous prompt
    PreviousPrompt,
    /// Go to the next prompt
    NextPrompt,
    /// Go to the sessions pane
    #[strum(props(command = "resume"))]
    ShowSessions,
    /// Go to the trace pane
    ShowTrace,
    /// Go to the review pane
    ShowReview,
    /// Hide this pane, or bring back all that are hidden
    Hide,
    /// Widen this pane
    Wider,
    /// Narrow this pane
    Narrower,
    /// Make this pane taller
    Taller,
    /// Make this pane shorter
    Shorter,
    /// Scroll up a little
    ScrollUp,
    /// Scroll down a little
    ScrollDown,
    /// Focus the next pane, or complete a command or a file
    NextPane,
    /// Focus the previous pane
    PreviousPane,
    /// Let the focused pane fill the screen, or stop
    Zoom,
    /// Draw the whole screen again
    Redraw,
    /// Suspend crab to the shell
    Suspend,
    /// Move up, or to an earlier prompt
    Up,
    /// Move down, or to a later prompt
    Down,
    /// Scroll up a page
    PageUp,
    /// Scroll down a page
    PageDown,
    /// Go to the top
    Top,
    /// Go to the bottom
    Bottom,
    /// Open or pick the selected row
    Choose,
    /// Accept this hunk, or say yes
    Accept,
    /// Refuse this hunk, or say no
    Reject,
    /// Say yes, and allow the like for this session
    AllowForSession,
    /// Say yes, and save a rule that allows the like
    AllowAlways,
    /// Say no, and tell the model why
    RefuseWithReason,
    /// Go from plan to ask to edits mode, and round again
    CycleMode,
    /// Accept the rest of this file
    AcceptFile,
    /// Refuse the rest of this file
    RejectFile,
    /// Accept everything left
    AcceptAll,
    /// Refuse everything left
    RejectAll,
    /// Accept everything left, and stop asking about edits
    AcceptAlways,
    /// Take the last decision back
    TakeBack,
    /// Split this hunk
    Split,
    /// Comment on this hunk or line, or change a comment
    Comment,
    /// Open the proposal in $VISUAL or $EDITOR
    Edit,
    /// Go to the next hunk
    NextHunk,
    /// Go to the previous hunk
    PreviousHunk,
    /// Go to the next file
    NextFile,
    /// Go to the previous file
    PreviousFile,
    /// Show more unchanged lines
    MoreContext,
    /// Show fewer unchanged lines
    LessContext,
    /// Show the diff side by side, or stop
    SideBySide,
    /// Show the changes of the last turn, of the session, since HEAD or since the main branch
    ChangesScope,
    /// Run the project's checks with the hunks that are not refused
    #[strum(props(is_recent = true))]
    RunChecks,
    /// Refuse what is undecided, and send the failed checks to the model
    #[strum(props(is_recent = true))]
    SendFailure,
    /// Land what is not refused of the task, as a commit
    #[strum(props(is_recent = true))]
    LandAsCommit,
    /// Keep all of the task as a branch, and leave your tree as it is
    #[strum(props(is_recent = true))]
    KeepAsBranch,
    /// Refuse all of it, and send the comments to its agent
    #[strum(props(is_recent = true))]
    SendBack,
    /// Drop the task under review
    #[strum(props(is_recent = true))]
    DropReviewed,
    /// Go to the second reader's next finding
    #[strum(props(is_recent = true))]
    NextFinding,
    /// Dismiss this finding
    #[strum(props(is_recent = true))]
    Dismiss,
    /// Show which session, prompt and model wrote this line
    Blame,
    /// Show the selected call's request
    ShowRequest,
    /// Show where its request first differs from the one before
    ShowDifference,
    /// Search the text of every session
    Search,
    /// Sort by age, cost or turns
    Sort,
    /// Give the session a name
    Rename,
    /// Archive the session, or bring it back
    Archive,
    /// Also list archived sessions, finished subagents and dropped tasks, or stop
    ShowArchived,
    /// Start a copy of the session from any of its prompts
    Fork,
    /// Delete the session and all its text, after asking
    DeleteSession,
    /// Move back a character
    CursorLeft,
    /// Move on a character
    CursorRight,
    /// Move back a word
    WordLeft,
    /// Move on a word
    WordRight,
    /// Move to the start of the line
    LineStart,
    /// Move to the end of the line
    LineEnd,
    /// Delete the character before the cursor
    DeleteLeft,
    /// Delete the character under the cursor
    DeleteRight,
    /// Cut the word before the cursor
    CutWordLeft,
    /// Cut the word after the cursor
    CutWordRight,
    /// Cut to the start of the line
    CutToLineStart,
    /// Cut to the end of the line
    CutToLineEnd,
    /// Put back what was cut
    PasteCut,
    /// Put back what was cut, after the cursor or its line
    PasteAfter,
    /// Undo the last change to the text
    UndoTyping,
    /// Move to the start of the next word
    NextWord,
    /// Move to the start of the text
    TextStart,
    /// Move to the end of the text
    TextEnd,
    /// Cut to the start of the next word
    CutToNextWord,
    /// Cut the whole line
    CutLine,
    /// Stop typing, so that letters move and cut
    NormalMode,
    /// Start typing
    InsertMode,
}

impl Action {
    pub fn help(self) -> &'static str {
        self.get_documentation().unwrap_or_default().trim()
    }

    pub fn names(actions: &[Self]) -> String {
        actions.iter().map(Self::to_string).collect::<Vec<_>>().join(" ")
    }

    /// For actions that one key carries out in turn.
    pub fn help_for(actions: &[Self]) -> String {
        actions.iter().map(|action| action.help()).collect::<Vec<_>>().join(". ")
    }

    pub fn commands() -> impl Iterator<Item = (&'static str, Self)> {
        Self::iter().filter_map(|action| Some((action.get_str("command")?, action)))
    }

    pub fn for_command(name: &str) -> Option<Self> {
        Self::iter()
            .find(|action| ["command", "alias"].iter().any(|key| action.get_str(key) == Some(name)))
    }

    /// A stored keymap may be older than this action's key, which then gives way to it.
    pub fn is_recent(self) -> bool {
        self.get_bool("is_recent").is_some()
    }

    pub fn is_command(self) -> bool {
        self.get_str("command").is_some()
    }

    /// How many rows a movement goes, on a page of `height` rows.
    pub fn distance(self, height: usize) -> Option<isize> {
        let page = height.saturating_sub(1).max(1) as isize;
        match self {
            Self::Up => Some(-1),
            Self::Down => Some(1),
            Self::ScrollUp => Some(-3),
            Self::ScrollDown => Some(3),
            Self::PageUp => Some(-page),
            Self::PageDown => Some(page),
            Self::Top => Some(isize::MIN),
            Self::Bottom => Some(isize::MAX),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::setup::reserved_names;

    #[test]
    fn the_reserved_names_are_those_of_the_commands() {
        use std::collections::BTreeSet;
        let names =
            Action::iter().flat_map(|it| [it.get_str("command"), it.get_str("alias")]).flatten();
        let reserved = reserved_names();
        assert_eq!(names.collect::<BTreeSet<_>>(), reserved.collect());
    }
}
