//! Keeps secrets on the command line out of messages, even if a typo has made them look like a file
//! name or a stray argument.

use std::sync::LazyLock;

use weir_writer::{redact_url, redact_urls};

const HIDDEN: &str = "***";

/// Parts of the names of options whose values are secret.
const SECRET_NAMES: [&str; 9] = [
    "password",
    "secret",
    "token",
    "credential",
    "jaas.config",
    "key.pem",
    "access.key",
    "account.key",
    "user.info",
];

const OPTION_FLAGS: [&str; 3] = ["-o", "--option", "--hoodie-conf"];

/// The shortest stray argument that is hidden. Replacing a shorter one everywhere would garble
/// messages.
const STRAY_BYTES_MIN: usize = 4;

static ARGUMENTS: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    let arguments = std::env::args_os().map(|it| it.to_string_lossy().into_owned());
    secret_arguments(&arguments.collect::<Vec<_>>())
});

/// Returns `message` without the secrets of this process's arguments, or of any URL.
pub(super) fn redacted(message: &str) -> String {
    let replace =
        |message: String, (secret, shown): &(String, String)| message.replace(secret, shown);
    redact_urls(&ARGUMENTS.iter().fold(message.to_owned(), replace)).into_owned()
}

/// Returns each argument that holds a secret, and what is shown in its place.
fn secret_arguments(arguments: &[String]) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for (index, argument) in arguments.iter().enumerate() {
        let is_name_part = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let is_option = OPTION_FLAGS.iter().any(|flag| {
            index > 0 && arguments[index - 1] == *flag
                || argument.starts_with(flag) && argument != flag
        });
        // A secret option may have been joined to another, as in `-o a=1,password=2`.
        let lower = argument.to_ascii_lowercase();
        let secret_at = SECRET_NAMES.iter().filter_map(|name| lower.find(name)).min();
        let (before, after) = argument.split_at(secret_at.unwrap_or(0));
        let is_secret = secret_at.is_some() && (is_option || before.chars().all(is_name_part));
        let rest = after.trim_start_matches(is_name_part);
        let name = &after[..after.len() - rest.len()];
        let has_value = rest.starts_with('=') || is_option && before.chars().all(is_name_part);
        if is_secret && rest.len() > 1 && has_value {
            found.push((after.to_owned(), format!("{name}={HIDDEN}")));
        } else if is_secret && is_option && (rest == "=" || has_value) {
            // A space may have cut the value off, as in `-o name= value`.
            let stray = arguments.get(index + 1);
            let stray = stray.filter(|it| it.len() >= STRAY_BYTES_MIN && !it.starts_with("--"));
            found.extend(stray.map(|it| (it.clone(), HIDDEN.to_owned())));
        } else if let Some(scheme_end) = argument.find("://") {
            let url = &argument[scheme_end..];
            found.extend(Some((url.to_owned(), redact_url(url))).filter(|it| it.0.contains(' ')));
        } else if let Some((user, _)) = argument.rsplit_once('@').filter(|_| !is_option) {
            // This may be a URL without its scheme, as in `user:password@host/file`.
            let has_password = user.split_once(':').is_some_and(|(name, _)| !name.contains('/'));
            found.extend(has_password.then(|| (format!("{user}@"), format!("{HIDDEN}@"))));
        }
    }
    found
}
