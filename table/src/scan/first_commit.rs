//! The meaning of `read.start-commit`.

use crate::options::Settings;

/// The first commit to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FirstCommit {
    Earliest,
    /// A stream begins with the next commit, and any other read has only the last one.
    Latest,
    /// The first commit that completed at this instant or later.
    At(String),
}

impl FirstCommit {
    pub(crate) fn given(settings: &Settings) -> Option<Self> {
        Some(match settings.start_commit.as_deref()? {
            text if text.eq_ignore_ascii_case("earliest") => Self::Earliest,
            text if text.eq_ignore_ascii_case("latest") => Self::Latest,
            text => Self::At(text.to_owned()),
        })
    }
}
