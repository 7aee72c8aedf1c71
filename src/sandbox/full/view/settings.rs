//! Takes the credentials out of a toolchain's settings, so that the rest still holds for commands.

use std::sync::LazyLock;

use regex::Regex;

/// A setting with one of these in its name is left out.
const TELLING_WORDS: &str = "auth|credential|header|key|otp|pass|secret|token|username|bearer";
/// git reads further files by these settings.
const NAMING_A_FILE: [&str; 3] = ["attributesfile", "excludesfile", "path"];

/// The name comes first on its line, or anywhere before a sign that gives it a value.
static TELLING_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let first = format!(r"^[ \t]*[^ \t=]*({TELLING_WORDS})[^ \t=]*[ \t]+[^ \t\r\n]");
    let before_sign = format!(r#"({TELLING_WORDS})[a-z0-9_.-]*["' \t]*(=|:[ \t\r\n"']|:$)"#);
    Regex::new(&format!("(?i){first}|{before_sign}")).expect("a test uses it")
});

static TELLING_ELEMENT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = format!("(?i)<([a-z0-9_.-]*(?:{TELLING_WORDS})[a-z0-9_.-]*)( [^>]*[^/])?>");
    Regex::new(&pattern).expect("a test uses it")
});

pub fn without_credentials(text: &str) -> String {
    if text.trim_start_matches('\u{feff}').trim_start().starts_with('<') {
        return without_users_in_addresses(&without_telling_elements(text));
    }
    let mut kept = String::new();
    let mut lines = text.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        let line = without_users_in_addresses(line);
        // The lines below a heading would otherwise fall under the one before it.
        if line.trim_start().starts_with('[') || !TELLING_NAME.is_match(&line) {
            kept += &line;
            continue;
        }
        let mut setting = line;
        while let Some(more) = lines.next_if(|next| goes_on(&setting, next)) {
            setting += more;
        }
    }
    kept
}

/// Returns the files that git's settings name, as they are written there.
pub fn named_by_git(settings: &str) -> Vec<&str> {
    let mut files = Vec::new();
    for (name, value) in settings.lines().filter_map(|line| line.split_once('=')) {
        if NAMING_A_FILE.contains(&&*name.trim().to_lowercase()) {
            files.push(value.trim().trim_matches('"'));
        }
    }
    files
}

/// Says whether the next line has more of a setting's value.
fn goes_on(setting: &str, next: &str) -> bool {
    let depth = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let is_open = |start, end| setting.matches(start).count() > setting.matches(end).count();
    let is_quoted = ["\"\"\"", "'''"].iter().any(|mark| setting.matches(mark).count() % 2 == 1);
    let is_in_list = setting.contains("= [") && is_open('[', ']');
    is_quoted || is_in_list || setting.trim_end().ends_with('\\') || depth(next) > depth(setting)
}

fn without_telling_elements(mut xml: &str) -> String {
    let mut kept = String::new();
    while let Some(found) = TELLING_ELEMENT.captures(xml) {
        let start = found.get_match();
        kept += &xml[..start.start()];
        let end = format!("</{}>", &found[1]);
        xml = xml[start.end()..].split_once(&end).map_or("", |(_, rest)| rest);
    }
    kept + xml
}

fn without_users_in_addresses(line: &str) -> String {
    let mut pieces = line.split("://");
    let mut kept = pieces.next().unwrap_or_default().to_string();
    for rest in pieces {
        let end = rest.find(['/', ' ', '"', '\'', '<', '\n']).unwrap_or(rest.len());
        let host = rest[..end].rfind('@').map_or(0, |at| at + 1);
        kept.extend(["://", &rest[host..]]);
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_goes_in_any_format_and_the_rest_stays() {
        for (text, kept) in [
            (
                "registry=https://r.example/\r\n//r.example/:_authToken=S\n",
                "registry=https://r.example/\r\n",
            ),
            ("index-url = https://me:S@r.example/a@b\n", "index-url = https://r.example/a@b\n"),
            ("[url \"https://S@h.example/\"]\n", "[url \"https://h.example/\"]\n"),
            ("[credential]\n\thelper = store\n", "[credential]\n\thelper = store\n"),
            ("\textraHeader = Authorization: Basic S\n", ""),
            ("npmAuthToken: S\nnodeLinker: pnp\n", "nodeLinker: pnp\n"),
            ("\"//r.example/:_password\" \"S\"\n", ""),
            ("<id>r</id>\n<password>\nS\n</password>\n", "<id>r</id>\n\n"),
            ("<a><id>r</id><passphrase>S</passphrase></a>", "<a><id>r</id></a>"),
            ("npmAuthToken: >-\n  S\nnodeLinker: pnp\n", "nodeLinker: pnp\n"),
            ("registry = { url = 'u', token = 'S' }\na = 1\n", "a = 1\n"),
            ("token = \"\"\"\nS\n\"\"\"\na = 1\n", "a = 1\n"),
            ("headers = [\n'S',\n]\na = 1\n", "a = 1\n"),
            ("signing.password=S\\\nS\na=1\n", "a=1\n"),
            ("registry=https://auth.example:8080/\n", "registry=https://auth.example:8080/\n"),
            ("*.key\n.env\n", "*.key\n.env\n"),
        ] {
            assert_eq!(without_credentials(text), kept);
        }
    }
}
