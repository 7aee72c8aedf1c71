//! Which changes the review pane shows while nothing waits.

use uuid::Uuid;

#[derive(Clone, Default, PartialEq, strum::Display)]
pub enum ChangesScope {
    #[default]
    #[strum(to_string = "last turn")]
    LastTurn,
    #[strum(to_string = "this session")]
    Session,
    /// The tool call that ended with this record.
    #[strum(to_string = "one call")]
    Call(Uuid),
    /// All that differs from a branch or a commit, whoever changed it.
    #[strum(to_string = "since {0}")]
    Since(String),
    /// This becomes the last kind once the branch's name is known.
    #[strum(to_string = "since the main branch")]
    MainBranch,
}

impl ChangesScope {
    pub fn is_of_git(&self) -> bool {
        matches!(self, Self::Since(_) | Self::MainBranch)
    }

    pub fn base(&self) -> Option<String> {
        if let Self::Since(branch) = self { Some(branch.clone()) } else { None }
    }

    pub fn next(&self, has_git: bool) -> Self {
        match self {
            Self::LastTurn => Self::Session,
            Self::Session if has_git => Self::Since("HEAD".into()),
            Self::Since(branch) if branch == "HEAD" => Self::MainBranch,
            _ => Self::LastTurn,
        }
    }
}
