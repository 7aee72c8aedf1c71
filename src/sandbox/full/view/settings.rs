//! Takes the credentials out of a toolchain's settings, so that the rest still holds for commands.

/// A line that has one of these before its value is left out.
const TELLING_WORDS: [&str; 10] =
    ["auth", "credential", "header", "key", "otp", "pass", "secret", "token", "username", "bearer"];

pub fn without_credentials(text: &str) -> String {
    let mut kept = String::new();
    for line in text.split_inclusive('\n') {
        if !names_a_credential(line) {
            kept += &without_users_in_addresses(line);
        }
    }
    kept
}

fn names_a_credential(line: &str) -> bool {
    // The lines below a heading would otherwise fall under the one before it.
    if line.trim_start().starts_with('[') {
        return false;
    }
    let separated = line.split_once(['=', '>']).or_else(|| line.split_once(": "));
    let name = separated.or_else(|| line.trim().split_once(' ')).map_or("", |(name, _)| name);
    let name = name.to_lowercase();
    TELLING_WORDS.iter().any(|word| name.contains(word))
}

fn without_users_in_addresses(line: &str) -> String {
    let mut pieces = line.split("://");
    let mut kept = pieces.next().unwrap_or_default().to_string();
    for rest in pieces {
        let end = rest.find(['/', ' ', '"', '\'']).unwrap_or(rest.len());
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
            ("<id>r</id>\n<password>S</password>\n", "<id>r</id>\n"),
            ("*.key\n.env\n", "*.key\n.env\n"),
        ] {
            assert_eq!(without_credentials(text), kept);
        }
    }
}
