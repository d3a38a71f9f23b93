//! Keeps the credentials of URLs out of messages.

use std::borrow::Cow;

const HIDDEN: &str = "***";

/// `message` without the user, the password and the query of any URL in it.
pub fn redact_urls(message: &str) -> Cow<'_, str> {
    if !message.contains("://") {
        return message.into();
    }
    let redact = |piece: &str| {
        let word = piece.trim_end();
        redact_url(word) + &piece[word.len()..]
    };
    message.split_inclusive(char::is_whitespace).map(redact).collect()
}

/// Like [`redact_urls`], but also removes the body of a store's error reply, which can contain a
/// key or a token.
pub(crate) fn redact_cause(text: &str) -> String {
    match ["<?xml", "<Error>"].iter().filter_map(|start| text.find(start)).min() {
        Some(body) => redact_urls(&text[..body]).into_owned() + HIDDEN,
        None => redact_urls(text).into_owned(),
    }
}

/// Like [`redact_urls`], for text that is known to be one URL, whose password may contain spaces.
///
/// A URL parser is of no use here: people paste passwords with an unescaped `/`, `@` or `#`.
pub fn redact_url(text: &str) -> String {
    let Some((scheme, mut rest)) = text.split_once("://") else { return text.to_owned() };
    let mut shown = format!("{scheme}://");
    if rest.starts_with('/') {
        return shown + rest;
    }
    let authority = rest.split('/').next().unwrap_or(rest);
    // What looks like a port may be the start of a password with a `/` in it.
    let reach = if authority.contains(':') { rest } else { authority };
    // In Azure's `container@account`, the part before the `@` is a container and not a user.
    let is_azure = ["az", "abfs", "abfss", "wasb", "wasbs"].iter().any(|it| scheme.ends_with(it));
    if let Some(at) = reach.rfind('@').filter(|at| !is_azure || reach[..*at].contains(':')) {
        shown.push_str(HIDDEN);
        rest = &rest[at..];
    }
    match rest.split_once('?') {
        Some((path, query)) if query.contains('=') => {
            let closing = &query[query.trim_end_matches(['`', '"', '\'', ')', ',', ':']).len()..];
            format!("{shown}{path}?{HIDDEN}{closing}")
        }
        _ => shown + rest,
    }
}

#[cfg(test)]
mod tests {
    use super::redact_urls;

    #[test]
    fn credentials_go_and_places_stay() {
        for (message, shown) in [
            ("get https://ann:hunter2@host/a.csv now", "get https://***@host/a.csv now"),
            ("s3://AKIA:ab/c@d#e@lake/t", "s3://***@lake/t"),
            ("https://token@host", "https://***@host"),
            ("`https://host/a?sig=abc&se=1`: no", "`https://host/a?***`: no"),
        ] {
            assert_eq!(redact_urls(message), shown);
        }
        for harmless in [
            "s3://lake/t/user=a@b.org",
            "abfss://lake@account.dfs.core.windows.net/t",
            "file:///a/b:c@d",
            "kafka://broker:9092/t, or a@b\n",
            "is it s3://lake/t?",
        ] {
            assert_eq!(redact_urls(harmless), harmless);
        }
    }
}
