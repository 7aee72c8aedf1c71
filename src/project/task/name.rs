//! A task's name, which is also that of its folder and the end of its branch's.

const LONGEST_NAME: usize = 64;
const LONGEST_MADE_NAME: usize = 20;
const FILLERS: [&str; 12] =
    ["a", "an", "and", "for", "in", "it", "of", "on", "please", "the", "to", "with"];

pub fn check_name(name: &str) -> Result<String, String> {
    let is_usable = name.len() <= LONGEST_NAME
        && name.starts_with(char::is_alphanumeric)
        && name.chars().all(|character| character.is_alphanumeric() || "-_.".contains(character))
        && !(name.contains("..") || name.ends_with('.') || name.ends_with(".lock"));
    is_usable.then(|| name.into()).ok_or_else(|| {
        format!(
            "`{name}` cannot name a folder and a branch; use up to {LONGEST_NAME} letters, \
             digits, - and _"
        )
    })
}

/// Makes a short name from the first words of a text that say something.
pub fn name_for(text: &str) -> String {
    let words =
        text.split(|character: char| !character.is_ascii_alphanumeric()).map(str::to_lowercase);
    let mut name = String::new();
    for word in words.filter(|word| !word.is_empty() && !FILLERS.contains(&&**word)) {
        if name.len() + word.len() > LONGEST_MADE_NAME {
            break;
        }
        name.extend([&word, "-"]);
    }
    name.strip_suffix('-').unwrap_or("task").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_made_name_is_short_and_always_usable() {
        for (text, expected) in [
            ("Please fix the typo in README.md", "fix-typo-readme-md"),
            ("../../etc --force", "etc-force"),
            ("直して", "task"),
            (&"x".repeat(99), "task"),
        ] {
            assert_eq!(check_name(&name_for(text)).unwrap(), expected);
        }
        assert!(
            ["", "-f", "a/b", "..", "a..b", "a.lock", "a b"]
                .iter()
                .all(|name| check_name(name).is_err())
        );
    }
}
