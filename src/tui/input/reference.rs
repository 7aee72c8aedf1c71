//! Checks that `docs/reference/keys.md` is what the table of actions and the keymaps say.

use std::fmt::Write;

use indexmap::IndexMap;
use strum::IntoEnumIterator;

use super::actions::Action;
use super::key::spell;
use super::keymap::{KEYMAPS, Keymap, Scope};
use crate::config::UserFile;
use crate::text::assert_generated;

const HEAD: &str = "# Keys and commands

Generated from the code: `INSTA_UPDATE=always cargo test` rewrites this page. \
In crab, `?` or F1 lists the keys in force.
[The workbench](../guide/workbench.md) explains the features, \
and [Themes and keymaps](appearance.md) how to change the keys.

## Commands

| Command | Action | Does |
|---|---|---|
";

fn page() -> Result<String, std::fmt::Error> {
    let mut page = HEAD.to_string();
    for (name, action) in Action::commands() {
        writeln!(page, "| `/{name}` | `{action}` | {} |", action.help())?;
    }
    for (name, text) in KEYMAPS.built_in {
        let keymap = Keymap::load(&[UserFile::embedded(name, text)]).unwrap();
        writeln!(page, "\n## The {name} keymap")?;
        if *name != KEYMAPS.built_in[0].0 {
            writeln!(page, "\nThese are laid over the default keys.")?;
        }
        for scope in Scope::iter().filter(|&scope| keymap.table(scope).next().is_some()) {
            writeln!(
                page,
                "\n### {}: `[{scope}]`\n\n| Keys | Action | Does |\n|---|---|---|",
                scope.title()
            )?;
            let mut rows: IndexMap<(String, String), Vec<String>> = IndexMap::new();
            for (keys, actions) in keymap.table(scope) {
                let names = Action::names(actions);
                rows.entry((names, Action::help_for(actions)))
                    .or_default()
                    .push(format!("`{}`", spell(keys)));
            }
            for ((names, help), keys) in rows {
                writeln!(page, "| {} | `{names}` | {help} |", keys.join(", "))?;
            }
        }
    }
    Ok(page)
}

#[test]
fn the_page_of_keys_is_up_to_date() {
    let page = page().unwrap();
    assert_generated("docs/reference/keys.md", &page);
    let unlisted: Vec<_> =
        Action::iter().filter(|action| !page.contains(&format!("{action}`"))).collect();
    assert_eq!(unlisted, [], "no key or command leads to these");
}
