//! What settings, logs and front ends know of a built-in tool. Each tool states this for itself.

#[derive(Clone, Copy, Debug)]
pub struct ToolFacts {
    pub name: &'static str,
    pub kind: ToolKind,
    /// This argument says what a call is about.
    pub subject: &'static str,
}

/// Tools of one kind share their rules, and are shown alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ToolKind {
    /// It shows a file whole. A rule with no path is about every file.
    Read,
    /// It reads under a path. A rule with no path is about the tool alone.
    Search,
    Edit,
    Shell,
    Agent,
    Fetch,
    /// It is judged by its name alone, as a server's tool is.
    Other,
}

impl ToolKind {
    pub const READING: &[Self] = &[Self::Read, Self::Search];

    /// Returns `None` for a server's tool, or for a name that is no tool's.
    pub fn of(tool: &str) -> Option<Self> {
        ToolFacts::of(tool).map(|facts| facts.kind)
    }

    pub fn takes_paths(self) -> bool {
        Self::READING.contains(&self) || self == Self::Edit
    }

    /// Returns the tool that a rule for this kind is written with.
    pub fn tool(self) -> &'static str {
        crate::built_in_tools().find(|facts| facts.kind == self).map_or("", |facts| facts.name)
    }
}

impl ToolFacts {
    pub fn of(tool: &str) -> Option<Self> {
        crate::built_in_tools().find(|facts| facts.name == tool)
    }

    /// Returns all the names, grouped by kind and with the short ones first.
    pub fn names() -> Vec<&'static str> {
        let mut all: Vec<Self> = crate::built_in_tools().collect();
        all.sort_by_key(|facts| (facts.kind, facts.name.len()));
        all.into_iter().map(|facts| facts.name).collect()
    }
}
