//! What settings, logs and front ends know of a built-in tool. Each tool states this for itself.

/// Models have learned these names from other agents, apart from case and underscores.
const OTHER_NAMES: [(&str, &[&str]); 9] = [
    ("read", &["readfile", "ls", "listdir"]),
    ("write", &["writefile", "createfile"]),
    ("edit", &["multiedit", "editfile", "strreplace"]),
    ("bash", &["shell", "execcommand", "shellcommand", "runshellcommand", "container.exec"]),
    ("grep", &["grepfiles", "rg"]),
    ("glob", &["find"]),
    ("agent", &["task"]),
    ("fetch", &["webfetch"]),
    ("ask", &["askuserquestion", "askuser", "question", "requestuserinput"]),
];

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
    WebSearch,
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

    /// Returns the tool that a model means by a name.
    pub fn meant_by(written: &str) -> Option<Self> {
        Self::of(written).or_else(|| {
            let plain = written.trim_start_matches("functions.").replace('_', "").to_lowercase();
            let other = OTHER_NAMES.iter().find(|(_, others)| others.contains(&&*plain));
            let plain = other.map_or(&*plain, |(name, _)| name);
            crate::built_in_tools().find(|facts| facts.name.replace('_', "") == plain)
        })
    }

    /// Returns all the names, grouped by kind and with the short ones first.
    pub fn names() -> Vec<&'static str> {
        let mut all: Vec<Self> = crate::built_in_tools().collect();
        all.sort_by_key(|facts| (facts.kind, facts.name.len()));
        all.into_iter().map(|facts| facts.name).collect()
    }
}
