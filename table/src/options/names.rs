//! Error messages for unknown option names.

use weir_storage::{Message, Term, message};

use super::declared::DECLARED;
use super::foreign::{FOREIGN, Treatment};

/// How the names of the Kafka client's usual settings begin.
const KAFKA_PREFIXES: [&str; 6] = ["sasl.", "ssl.", "security.", "group.", "client.", "fetch."];

/// The first word of an option's name has at most this many bytes.
const FIRST_WORD_BYTES_MAX: usize = 16;

/// Whether `key` looks enough like an option's name to be shown in a message. Anything else may be
/// a secret that was parsed as a name by mistake, such as a line of a PEM key.
pub fn may_show_name(key: &str) -> bool {
    let first_word = key.split('.').next().unwrap_or(key);
    let is_word = (1..=FIRST_WORD_BYTES_MAX).contains(&first_word.len())
        && first_word.bytes().all(|byte| byte.is_ascii_lowercase() || b"_-".contains(&byte))
        || first_word == "s3";
    key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        && (is_word || nearest(key).is_some())
}

/// The error for the unknown option `key`, with a suggestion.
pub(super) fn unknown(key: &str) -> Message {
    let advice = match nearest(key) {
        Some(name) => message!["Did you mean {name}?"],
        None if key == "bootstrap.servers" => {
            "The brokers are part of the input, kafka://HOST:PORT/TOPIC".into()
        }
        None if KAFKA_PREFIXES.iter().any(|prefix| key.starts_with(prefix)) => {
            message!["A setting of the Kafka client is given as properties.{key}"]
        }
        None => message![Term::OptionList, " lists them"],
    };
    message!["{key} is not an option. ", advice]
}

/// The known name that `key` is probably a typo of. It allows one edit, and one more for every
/// eight characters, up to three.
fn nearest(key: &str) -> Option<&'static str> {
    let declared = DECLARED.iter().flat_map(|declaration| declaration.names.iter().copied());
    let foreign = FOREIGN
        .iter()
        .filter(|entry| entry.treatment == Treatment::Warn)
        .flat_map(|entry| entry.options().map(|(name, _)| name))
        .filter(|name| !name.ends_with('*'));
    let plain = |name: &str| name.to_ascii_lowercase().replace(['_', '-'], ".");
    let (key, edits_max) = (plain(key), (1 + key.len() / 8).min(3));
    (declared.chain(foreign))
        .filter(|name| name.len().abs_diff(key.len()) <= edits_max)
        .map(|name| (strsim::damerau_levenshtein(&plain(name), &key), name))
        .filter(|(edits, _)| *edits <= edits_max)
        .min_by_key(|(edits, _)| *edits)
        .map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_name_is_suggested() {
        for key in ["write.task", "WRITE_TASKS", "wirte.tasks"] {
            assert!(
                may_show_name(key)
                    && unknown(key).to_string().ends_with("Did you mean write.tasks?")
            );
        }
        for key in ["bootstrap.servers", "format", "topic", "write.x", "sasl.mechanism"] {
            assert!(
                may_show_name(key) && !unknown(key).to_string().contains("Did you mean"),
                "{key}"
            );
        }
    }

    #[test]
    fn what_may_be_a_secret_is_not_shown() {
        for key in ["MIIEvQIBADANBgkqhkiG9w0", "properties.sasl.password:abc", "eyJhbGci.eyJz", ""]
        {
            assert!(!may_show_name(key), "{key}");
        }
    }
}
