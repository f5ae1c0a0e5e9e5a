//! Takes secrets out of text that is meant to be shared.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Each matches a secret, between groups that are kept.
const PATTERNS: [&str; 4] = [
    // A log may have been cut off within a key.
    r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----)(?:.*?-----END [A-Z ]*PRIVATE KEY-----|[^\n]*(?:\n\S+)*)",
    // A login before a host, with or without a scheme.
    r#"((?:^|://|[\s"'=])[^/:@\s"]+:)[^/\s"]+(@)(?<digest>sha256:)?"#,
    r#"(?i)((?:password|identitytoken|\bauth|authorization|client-key-data)\\*"?(?::| ?=) ?\[?\\*"?(?:basic |bearer )?)[^\s"\\,}\]]+"#,
    r"(\b[a-z0-9]{6}\.)[a-f0-9]{16}\b",
];

static SECRETS: LazyLock<[Regex; 4]> =
    LazyLock::new(|| PATTERNS.map(|pattern| Regex::new(pattern).expect("the patterns are valid")));

fn hide(text: String, secret: &Regex) -> String {
    let replace = |found: &Captures| match found.name("digest") {
        // An image's tag and digest look like a login.
        Some(_) => found[0].to_owned(),
        None => format!("{}<redacted>{}", &found[1], found.get(2).map_or("", |after| after.as_str())),
    };
    match secret.replace_all(&text, replace) {
        Cow::Owned(hidden) => hidden,
        Cow::Borrowed(_) => text,
    }
}

pub fn redact(text: &str) -> String {
    SECRETS.iter().fold(text.to_owned(), hide)
}

/// Only bootstrap tokens, the last of the patterns, which leaves YAML as valid as it was.
pub fn redact_tokens(text: &str) -> String {
    hide(text.to_owned(), &SECRETS[3])
}
