//! Which addresses a `fetch(HOST)` rule covers.

use reqwest::Url;

use super::patterns::fits_wildcard;
use crate::config::{Permission, RuleEffect};

/// Returns the host, with its port if that is not the usual one.
pub fn name_of(url: &Url) -> String {
    host_of(url).to_string() + &url.port().map(|port| format!(":{port}")).unwrap_or_default()
}

/// A rule with no port is about every port. A deny rule covers the hosts below its own too.
pub fn covers(Permission { effect, rule, .. }: &Permission, url: &Url) -> bool {
    let Some(written) = rule.pattern.as_deref() else { return true };
    let written = written
        .split_once("://")
        .map_or(written, |(_, host)| host)
        .trim_end_matches(['/', '.'])
        .to_lowercase();
    // The address has its host in ASCII, so the rule's must be too.
    let in_ascii = Url::parse(&format!("http://{written}")).ok().filter(|_| !written.is_ascii());
    let pattern = in_ascii.map_or(written, |url| name_of(&url));
    let names = [
        host_of(url).to_string(),
        format!("{}:{}", host_of(url), url.port_or_known_default().unwrap_or_default()),
    ];
    names.iter().any(|name| {
        fits_wildcard(&pattern, name)
            || (*effect == RuleEffect::Deny && fits_wildcard(&format!("*.{pattern}"), name))
    })
}

fn host_of(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_end_matches('.')
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::RuleSource;

    #[test]
    fn a_rule_goes_by_the_real_host() {
        for (effect, rule, url, expected) in [
            (RuleEffect::Allow, "docs.example", "https://DOCS.example./a", true),
            (RuleEffect::Allow, "docs.example", "https://docs.example.evil.example/", false),
            (RuleEffect::Allow, "docs.example", "https://a.docs.example/", false),
            (RuleEffect::Allow, "*.docs.example", "https://a.docs.example/", true),
            (RuleEffect::Allow, "https://docs.example/", "https://docs.example:8443/", true),
            (RuleEffect::Allow, "localhost:3000", "http://localhost:3001/", false),
            (RuleEffect::Deny, "docs.example", "https://a.docs.example/", true),
            (RuleEffect::Deny, "127.0.0.1", "http://0x7f.1/", true),
            (RuleEffect::Deny, "bücher.example", "http://BÜCHER.example/", true),
        ] {
            let permission = Permission {
                effect,
                rule: format!("fetch({rule})").parse().unwrap(),
                source: RuleSource::Session,
            };
            assert_eq!(covers(&permission, &url.parse().unwrap()), expected, "{rule} {url}");
        }
    }
}
