//! From keys to actions.

use std::sync::{LazyLock, OnceLock};

use anyhow::{Result, anyhow};
use indexmap::IndexMap;
use serde::Deserialize;
use strum::{Display, EnumCount, EnumIter};
use toml::Spanned;

use super::actions::Action;
use super::key::{Key, spell};
use crate::config::UserFile;
use crate::tui::look::{AppearanceKind, EXTENDS};

pub const KEYMAPS: AppearanceKind = AppearanceKind {
    setting: "keymap",
    built_in: &[
        ("default", include_str!("../../../keymaps/default.toml")),
        ("vim", include_str!("../../../keymaps/vim.toml")),
        ("emacs", include_str!("../../../keymaps/emacs.toml")),
    ],
};

static DEFAULT: LazyLock<Keymap> = LazyLock::new(|| {
    let mut keymap = Keymap::default();
    let (name, text) = KEYMAPS.built_in[0];
    keymap.lay(&UserFile::embedded(name, text), false).expect("a test reads the default keymap");
    keymap
});

/// A stored keymap may have keys for the board that races once had.
const RETIRED_TABLE: &str = "race";

/// A table in a keymap file: where its keys apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Display, EnumCount, EnumIter)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Scope {
    Global,
    Prompt,
    EmptyPrompt,
    Normal,
    Panes,
    Transcript,
    Review,
    Question,
    Trace,
    Sessions,
    Editor,
}

#[derive(Default)]
pub struct Keymap {
    bindings: IndexMap<(Scope, Vec<Key>), Vec<Action>>,
    /// For each scope, the places in `bindings` of those that apply there.
    in_force: [OnceLock<Vec<usize>>; Scope::COUNT],
}

pub enum Meaning {
    Actions(Vec<Action>),
    /// More keys must follow.
    Unfinished,
    None,
}

impl Scope {
    /// The tables in which a key is looked for when this one is innermost, from it outwards.
    pub fn chain(self) -> &'static [Self] {
        use Scope::*;
        match self {
            Global => &[Global],
            Editor => &[Editor, Global],
            Prompt => &[Prompt, Editor, Global],
            EmptyPrompt => &[EmptyPrompt, Prompt, Editor, Global],
            Normal => &[Normal, Prompt, Editor, Global],
            Panes => &[Panes, Global],
            Transcript => &[Transcript, Panes, Global],
            Review => &[Review, Panes, Global],
            Question => &[Question, Panes, Global],
            Trace => &[Trace, Panes, Global],
            Sessions => &[Sessions, Panes, Global],
        }
    }

    pub fn takes_text(self) -> bool {
        matches!(self, Self::Editor | Self::Prompt | Self::EmptyPrompt)
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Global => "Everywhere",
            Self::Prompt => "In the prompt",
            Self::EmptyPrompt => "In an empty prompt",
            Self::Normal => "In the prompt's normal mode",
            Self::Panes => "Outside the prompt",
            Self::Transcript => "In the transcript",
            Self::Review => "In the review pane",
            Self::Question => "At a question",
            Self::Trace => "In the trace pane",
            Self::Sessions => "In the sessions pane",
            Self::Editor => "Editing text",
        }
    }
}

impl Keymap {
    /// Has the default keys ready for whoever first loads a keymap.
    pub fn read_ahead() {
        LazyLock::force(&DEFAULT);
    }

    /// Each file's bindings go over those of the files before it.
    pub fn load(layers: &[UserFile]) -> Result<Self> {
        let mut keymap = Self::default();
        for file in layers {
            if keymap.bindings.is_empty() && file.text == KEYMAPS.built_in[0].1 {
                keymap.bindings.clone_from(&DEFAULT.bindings);
                continue;
            }
            // Looking for clashes is slow, and a test does it for the built-in files.
            keymap.lay(file, KEYMAPS.built_in.iter().all(|(_, text)| *text != file.text))?;
        }
        Ok(keymap)
    }

    pub fn meaning(&self, scope: Scope, keys: &[Key]) -> Meaning {
        match self.in_force(scope).find(|(bound, _)| bound.starts_with(keys)) {
            Some((bound, actions)) if bound == keys => Meaning::Actions(actions.into()),
            Some(_) => Meaning::Unfinished,
            None => Meaning::None,
        }
    }

    pub fn table(&self, scope: Scope) -> impl Iterator<Item = (&[Key], &[Action])> {
        let own = self.bindings.iter().filter(move |((own, _), _)| *own == scope);
        own.map(|((_, keys), actions)| (&keys[..], &actions[..]))
    }

    /// The bindings that apply in `scope`: its own, and the outer ones that those do not hide.
    pub fn in_force(&self, scope: Scope) -> impl Iterator<Item = (&[Key], &[Action])> {
        let places = self.in_force[scope as usize].get_or_init(|| self.unhidden(scope));
        let bindings = places.iter().filter_map(|&place| self.bindings.get_index(place));
        bindings.map(|((_, keys), actions)| (&keys[..], &actions[..]))
    }

    /// The first key that leads to `action` there.
    pub fn key(&self, scope: Scope, action: Action) -> Option<String> {
        self.in_force(scope).find(|(_, actions)| *actions == [action]).map(|(keys, _)| spell(keys))
    }

    fn unhidden(&self, scope: Scope) -> Vec<usize> {
        let mut places = Vec::new();
        let mut inner = Vec::<&[Key]>::new();
        for table in scope.chain() {
            for (place, (_, keys)) in
                self.bindings.keys().enumerate().filter(|(_, (own, _))| own == table)
            {
                if !inner.iter().any(|hiding| overlap(hiding, keys)) {
                    places.push(place);
                }
                inner.push(keys);
            }
        }
        places
    }

    fn lay(&mut self, file: &UserFile, may_clash: bool) -> Result<()> {
        let tables: IndexMap<Scope, IndexMap<String, Spanned<String>>> =
            file.parse_toml_without(&[EXTENDS, RETIRED_TABLE])?;
        // The new ones go first, so that the hints show the key that was chosen last.
        let under = std::mem::take(&mut self.bindings);
        let mut own = IndexMap::new();
        for (&scope, bindings) in &tables {
            for (written, actions) in bindings {
                let fail = |problem| anyhow!(file.locate(actions.span().start, problem));
                let (keys, meant) = parse_binding(written, actions.as_ref()).map_err(fail)?;
                let is_new = !under.contains_key(&(scope, keys.clone()));
                let place = (written, actions.span().start, is_new);
                if let Some((twin, ..)) = own.insert((scope, keys.clone()), place) {
                    return Err(fail(format!("`{written}` clashes with `{twin}`, the same key")));
                }
                if !meant.is_empty() {
                    self.bindings.insert((scope, keys), meant);
                }
            }
        }
        for (bound, actions) in under {
            let hides = |(scope, keys): &(Scope, Vec<Key>)| {
                bound.0.chain().contains(scope) && overlap(keys, &bound.1)
            };
            let gives_way = actions[0].is_recent() && own.keys().any(hides);
            if !own.contains_key(&bound) && !gives_way {
                self.bindings.insert(bound, actions);
            }
        }
        for (bound, &(written, offset, is_new)) in own.iter().filter(|_| may_clash) {
            let clash = self.clash(bound, |other| is_new && !own.contains_key(other));
            if let Some(clash) = clash.filter(|_| self.bindings.contains_key(bound)) {
                return Err(anyhow!(
                    file.locate(offset, format!("`{written}` clashes with {clash}"))
                ));
            }
        }
        Ok(())
    }

    /// What keeps a binding from working. One in an inner table counts only if it `is_unforeseen`.
    fn clash(
        &self,
        bound @ (scope, keys): &(Scope, Vec<Key>),
        is_unforeseen: impl Fn(&(Scope, Vec<Key>)) -> bool,
    ) -> Option<String> {
        if let Some(twin) = keys.iter().find_map(|key| key.twin()) {
            return Some(format!("{twin}, which most terminals cannot tell from it"));
        }
        if keys.first()?.character().is_some() && Scope::Prompt.chain().contains(scope) {
            return Some(format!("typing, since [{scope}] applies where text is typed"));
        }
        let stands_in_the_way = |other @ (inner, others): &(Scope, Vec<Key>)| {
            let hides = || inner.chain().contains(scope) && is_unforeseen(other);
            overlap(keys, others) && other != bound && (inner == scope || hides())
        };
        let ((inner, others), actions) =
            self.bindings.iter().find(|(other, _)| stands_in_the_way(other))?;
        Some(format!(
            "{} in [{inner}], which is `{}`; set that to \"none\"",
            spell(others),
            actions[0]
        ))
    }
}

fn overlap(some: &[Key], others: &[Key]) -> bool {
    some.iter().zip(others).all(|(one, other)| one == other)
}

/// No actions stand for `none`.
fn parse_binding(keys: &str, actions: &str) -> Result<(Vec<Key>, Vec<Action>), String> {
    let parsed: Option<Vec<Key>> = keys.split_whitespace().map(Key::parse).collect();
    let parsed = parsed
        .filter(|keys| !keys.is_empty())
        .ok_or_else(|| format!("`{keys}` is not a key, such as ctrl+x or pageup"))?;
    let names = actions.split_whitespace().filter(|&name| name != "none");
    let action = |name: &str| name.parse().map_err(|_| format!("there is no action `{name}`"));
    Ok((parsed, names.map(action).collect::<Result<_, _>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<Keymap> {
        Keymap::load(&KEYMAPS.under(UserFile::embedded("mine.toml", text), "default")?)
    }

    #[test]
    fn a_users_keymap_changes_only_what_it_names() {
        let keymap = load("extends = 'vim'\n[review]\ny = 'none'\n'Ctrl+Y' = 'accept'").unwrap();
        let key = |scope, action| keymap.key(scope, action).unwrap();
        assert_eq!(key(Scope::Review, Action::Accept), "Ctrl+Y");
        assert_eq!(key(Scope::Review, Action::Reject), "n");
        assert_eq!(key(Scope::Normal, Action::CutLine), "d d");
        assert!(load("extends = 'emacs'").is_ok());
    }

    #[test]
    fn no_built_in_keymap_has_a_clash() {
        for (name, text) in KEYMAPS.built_in {
            let mut keymap = Keymap::default();
            keymap.lay(&UserFile::embedded("default", KEYMAPS.built_in[0].1), true).unwrap();
            keymap.lay(&UserFile::embedded(name, text), true).unwrap();
        }
    }

    #[test]
    fn a_keymap_that_is_older_than_a_default_key_still_loads_and_keeps_its_own() {
        let text = "[panes]\no = 'zoom'\n[review]\n'C x' = 'split'\n[race]\nd = 'drop'";
        let keymap = load(text).unwrap();
        assert_eq!(keymap.key(Scope::Review, Action::Zoom).unwrap(), "o");
        assert_eq!(keymap.key(Scope::Review, Action::Split).unwrap(), "C x");
    }

    #[test]
    fn mistakes_and_clashes_are_named_with_their_line() {
        for (text, expected) in [
            ("[review]\ny = 'acept'", "mine.toml, line 2: there is no action `acept`"),
            ("[review]\n'ctl+y' = 'accept'", "line 2: `ctl+y` is not a key"),
            ("[reveiw]", "line 1: unknown variant `reveiw`"),
            ("\nextends = 'vi'", "line 2: there is no built-in keymap `vi`"),
            ("[trace]\nX = 'up'\n'shift+x' = 'down'", "line 3: `shift+x` clashes with `X`"),
            ("[trace]\n'r r' = 'up'", "line 2: `r r` clashes with r in [trace]"),
            ("[global]\n'ctrl+r' = 'model'", "clashes with Ctrl+R in [prompt], which is `history`"),
            ("[global]\nq = 'quit'", "`q` clashes with typing"),
            ("[prompt]\n'ctrl+m' = 'model'", "`ctrl+m` clashes with Enter"),
        ] {
            let error = load(text).err().unwrap().to_string();
            assert!(error.contains(expected), "{error}");
        }
        assert!(load("[global]\n'ctrl+r' = 'model'\n[prompt]\n'ctrl+r' = 'none'").is_ok());
    }
}
