//! Tells a secret from an ordinary setting, by its name and by the look of its value.

use std::path::Path;

/// A name that ends so is a secret's, even within a word, as `PGPASSWORD` does.
const SECRET_ENDINGS: [&str; 9] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "secretkey",
    "accesskey",
    "privatekey",
];
const SECRET_WORDS: [&str; 7] = ["pass", "pwd", "pw", "pat", "salt", "credential", "credentials"];
/// These also name ordinary things, as in `SORT_KEY` and `AUTH=basic`.
const DOUBTFUL_WORDS: [&str; 6] = ["key", "keys", "auth", "authorization", "cookie", "secrets"];
const KINDS_OF_SECRET_KEY: [&str; 9] =
    ["api", "secret", "private", "access", "encryption", "signing", "master", "license", "app"];
/// These say only which one of several is meant, as in `DB_PASSWORD_PROD`.
const VARIANTS: [&str; 10] =
    ["prod", "production", "dev", "staging", "test", "local", "old", "new", "admin", "base"];
/// A name that ends in one of these is about a secret at most, as `TOKEN_URL` is.
const ORDINARY_WORDS: [&str; 22] = [
    "id",
    "url",
    "uri",
    "host",
    "port",
    "path",
    "file",
    "dir",
    "name",
    "user",
    "username",
    "type",
    "header",
    "prefix",
    "endpoint",
    "issuer",
    "audience",
    "algorithm",
    "sha",
    "version",
    "region",
    "bucket",
];
const SWITCHES: [&str; 12] =
    ["0", "1", "true", "false", "yes", "no", "on", "off", "none", "null", "nil", "~"];

/// How sure a name makes it that its value is a secret.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Naming {
    Secret,
    /// It is one if the value looks made up by a machine.
    Doubtful,
    /// The same, or if it has the form `USER:PASSWORD`.
    Login,
    /// The name says nothing either way.
    Silent,
    Ordinary,
}

impl Naming {
    pub fn of(name: &str) -> Self {
        let mut words = words_of(name);
        let is_variant = |word: &mut String| {
            VARIANTS.contains(&word.as_str()) || word.chars().all(|c| c.is_ascii_digit())
        };
        while words.pop_if(is_variant).is_some() {}
        let has = |list: &[&str]| words.iter().any(|word| list.contains(&word.as_str()));
        let Some(last) = words.last() else { return Self::Silent };
        if has(&["public", "publishable"]) && !has(&["secret"]) {
            Self::Ordinary
        } else if is_secret_word(last) || (last == "key" && has(&KINDS_OF_SECRET_KEY)) {
            Self::Secret
        } else if ORDINARY_WORDS.contains(&last.as_str()) {
            Self::Ordinary
        } else if ["auth", "login", "userpass"].contains(&last.as_str()) {
            Self::Login
        } else if has(&DOUBTFUL_WORDS) || words.iter().any(|word| is_secret_word(word)) {
            Self::Doubtful
        } else {
            Self::Silent
        }
    }

    pub fn makes_secret(self, value: &str) -> bool {
        let is_likely = match self {
            Self::Secret => true,
            Self::Doubtful => looks_generated(value),
            Self::Login => looks_generated(value) || (value.contains(':') && !value.contains(' ')),
            Self::Silent | Self::Ordinary => false,
        };
        is_likely && !stands_for_another(value) && !value.contains("://") && !is_path(value)
    }
}

/// Says whether a value could not be an ordinary word, so that it can be masked wherever it stands.
pub fn is_distinctive(value: &str) -> bool {
    let has_letter = value.contains(char::is_alphabetic);
    let has_other = value.contains(|c: char| !c.is_alphabetic() && !"-_. ".contains(c));
    value.len() >= if has_letter && has_other { 8 } else { 12 }
}

pub fn looks_generated(value: &str) -> bool {
    let is_one_word = value.chars().all(|c| c.is_ascii_alphanumeric() || "+/=_-.:~".contains(c));
    let longest_run = value.split(|c: char| !c.is_ascii_alphanumeric()).max_by_key(|run| run.len());
    let is_mixed = |run: &str| {
        run.len() >= 10
            && run.contains(|c: char| c.is_ascii_digit())
            && run.contains(|c: char| c.is_ascii_alphabetic())
    };
    is_one_word && value.len() >= 12 && longest_run.is_some_and(is_mixed)
}

/// Says whether a value is a switch, a variable or a blank to fill in, and not the thing itself.
pub fn stands_for_another(value: &str) -> bool {
    let brackets = [("<", ">"), ("{", "}"), ("[", "]"), ("%", "%"), ("(", ")"), ("`", "`")];
    let is_variable = value.strip_prefix('$').is_some_and(|name| {
        name.starts_with(['{', '('])
            || name.chars().all(|c| c.is_ascii_uppercase() || c == '_')
            || name.chars().all(|c| c.is_ascii_lowercase() || c == '_')
    });
    value.chars().all(|c| "*.|>-[{(\\".contains(c))
        || SWITCHES.iter().any(|word| value.eq_ignore_ascii_case(word))
        || brackets.iter().any(|(open, close)| value.starts_with(open) && value.ends_with(close))
        || ["%s", "%(", "#{", "[redacted"].iter().any(|start| value.starts_with(start))
        || is_variable
        // This only opens a key, whose body is found by it.
        || (value.starts_with("-----BEGIN") && !value.contains("-----END"))
}

/// A path only leads to a secret.
fn is_path(value: &str) -> bool {
    ["./", "../", "~/"].iter().any(|start| value.starts_with(start))
        || (value.starts_with('/') && !looks_generated(value))
        || (value.contains('/') && Path::new(value).exists())
}

fn is_secret_word(word: &str) -> bool {
    SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
}

/// Takes `DB_PASSWORD`, `db.password` and `dbPassword` apart alike.
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut was_lowercase = false;
    for character in name.chars() {
        if was_lowercase && !character.is_ascii_lowercase() {
            spaced.push(' ');
        }
        was_lowercase = character.is_ascii_lowercase();
        spaced.push(character.to_ascii_lowercase());
    }
    let words = spaced.split(|c: char| !c.is_ascii_alphanumeric());
    words.filter(|word| !word.is_empty()).map(String::from).collect()
}
