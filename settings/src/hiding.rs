//! Keeping secrets out of errors. A slip in the YAML can put one in a key, or in another setting's
//! value, where nothing else knows it for a secret.

const HIDDEN: &str = "<hidden>";
const SECRET_WORDS: [&str; 10] = [
    "password",
    "secret",
    "token",
    "accesskey",
    "access-key",
    "accountkey",
    "signature",
    "sig",
    "api-key",
    "private key",
];

/// Whether a setting of this name holds a secret, or the path to one.
pub(super) fn is_secret_setting(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let others = ["connection-string", "jaas.config", "authparams", "key.pem"];
    let last = name.rsplit(['.', ']']).next().unwrap_or_default();
    let is_in_last = |word: &&str| *word != "sig" && last.contains(word);
    SECRET_WORDS.iter().any(is_in_last) || others.iter().any(|word| name.contains(word))
}

/// `text` without a URL's login, or whatever follows a word such as `password=`.
pub(super) fn hide(text: &str) -> String {
    let lower = text.to_ascii_lowercase();
    let ends = SECRET_WORDS.iter().flat_map(|word| {
        let found = lower.match_indices(word);
        found.map(|(at, word)| at + word.len())
    });
    let is_before_a_value = |end: &usize| {
        let rest = &lower[*end..];
        (rest.starts_with([':', '=', ' ', '"']) && rest.len() > 1) || rest.starts_with("--")
    };
    let end = ends.filter(is_before_a_value).min();
    let (shown, tail) = match end {
        Some(end) => (&text[..=end], HIDDEN),
        None => (text, ""),
    };
    let start = shown.find("://").map_or(0, |at| at + "://".len());
    match shown[start..].rsplit_once('@') {
        Some((login, rest)) if login.contains(':') => {
            format!("{}{HIDDEN}@{rest}{tail}", &shown[..start])
        }
        _ => format!("{shown}{tail}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_may_be_a_secret_is_hidden() {
        for (text, shown) in [
            ("PLAIN sasl.password=é", "PLAIN sasl.password=<hidden>"),
            ("https://u:p@ss@host/x", "https://<hidden>@host/x"),
            ("bearer-token-file", "bearer-token-file"),
            ("/etc/tokens/design", "/etc/tokens/design"),
            ("sdp@EXAMPLE.COM", "sdp@EXAMPLE.COM"),
        ] {
            assert_eq!(hide(text), shown);
        }
    }
}
