//! The one error type, whose kinds are grouped by what the caller should do next.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::message::Message;
use crate::secrets::redact_cause;

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of fault an [`Error`] is, and so what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option or a call is wrong, or contradicts the table. Correct it.
    InvalidOptions,
    /// A row or a column cannot be stored. The whole batch was rejected, and the sink is still
    /// usable.
    InvalidInput,
    /// A partial update leaves a value unchanged that no row of its key can supply. Nothing of its
    /// checkpoint is committed. Write that row whole, or open the sink with `write.unfilled=null`.
    Unfilled,
    /// There is no table at the location.
    NotFound,
    /// The table has a feature that weir would misread or leave stale.
    Unsupported,
    /// Storage failed. Open the sink again, and its positions will show what was committed.
    Unavailable,
    /// Another job owns the table.
    Owned,
    /// A newer writer has taken the table over. Stop.
    Fenced,
    /// Another engine changed something that this write depends on. Open the sink again.
    Conflict,
    /// A file of the table is missing or damaged.
    Corrupt,
    /// A bug in weir. Please report it.
    Internal,
}

/// An error, with a message that names the cause and the remedy.
///
/// The message is complete, so print it without its sources. The sources are for programs that
/// record each cause. They are copies of the causes' texts without secrets, and cannot be downcast.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<Message>,
    row: Option<usize>,
    source: Option<Arc<Cause>>,
}

/// One link in the chain of an error's sources.
#[derive(Debug, Serialize, Deserialize)]
struct Cause {
    text: String,
    source: Option<Arc<Cause>>,
}

impl Cause {
    fn copy_of(error: &dyn std::error::Error) -> Arc<Self> {
        let source = error.source().map(Self::copy_of);
        Arc::new(Self { text: redact_cause(&error.to_string()), source })
    }
}

impl Error {
    /// An error of this kind. The credentials of any URL in the message are hidden.
    pub fn new(kind: ErrorKind, message: impl Into<Message>) -> Self {
        Self { kind, message: Arc::new(message.into()), row: None, source: None }
    }

    /// An [`ErrorKind::Corrupt`] for a file that cannot be decoded.
    pub fn damaged<'a>(
        file: impl fmt::Display,
        cause: impl Into<Box<dyn std::error::Error + 'a>>,
    ) -> Self {
        let cause = cause.into();
        let message = format!("{file} is damaged: {cause}. Restore it from a backup");
        Self::new(ErrorKind::Corrupt, message).with_source(&*cause)
    }

    /// An [`ErrorKind::Internal`], for a failure that only a bug in weir can cause.
    pub fn internal<'a>(cause: impl Into<Box<dyn std::error::Error + 'a>>) -> Self {
        let cause = cause.into();
        let message = format!("internal error in weir: {cause}. Please report this");
        Self::new(ErrorKind::Internal, message).with_source(&*cause)
    }

    /// This error, with the index of the row that is at fault.
    #[must_use]
    pub fn at_row(self, row: usize) -> Self {
        Self { row: Some(row), ..self }
    }

    /// This error, with a copy of `cause` and of its sources as its source.
    #[must_use]
    pub fn with_source(self, cause: &dyn std::error::Error) -> Self {
        Self { source: Some(Cause::copy_of(cause)), ..self }
    }

    /// The error's text, in a form that lets a host substitute its own names for options and
    /// remedies.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// What kind of fault this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// For [`ErrorKind::InvalidInput`], the index of the rejected row in its batch, if a single row
    /// caused the error.
    pub fn row(&self) -> Option<usize> {
        self.row
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|cause| cause as _)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Cause {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|cause| cause as _)
    }
}

/// Returns the [`Error`] that [`error!`](crate::error!) makes.
#[macro_export]
macro_rules! fail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::error!($kind, $($message)+))
    };
}

/// Makes an [`Error`] of the given kind, from a format string with its arguments, or from the parts
/// of a [`message!`](crate::message!) in brackets.
#[macro_export]
macro_rules! error {
    ($kind:ident, [$($parts:tt)+]) => {
        $crate::Error::new($crate::ErrorKind::$kind, $crate::message!($($parts)+))
    };
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

#[cfg(test)]
mod tests {
    use std::iter::successors;

    use super::*;
    use crate::message::Term;

    #[test]
    fn terms_and_sources_survive_serialisation_and_secrets_do_not() {
        let refusal = std::io::Error::other("403: <Error><Token-0>hunter2</Token-0></Error>");
        let request = error!(Unavailable, "GET failed").with_source(&refusal);
        let request =
            object_store::Error::Generic { store: "s3://ann:hunter2@b", source: request.into() };
        let url = "s3://ann:hunter2@lake/t";
        let error = error!(Owned, ["{url} is taken: ", Term::TakeOver]).with_source(&request);

        let json = serde_json::to_string(&error).unwrap();
        assert!(!json.contains("hunter2"), "{json}");
        let error: Error = serde_json::from_str(&json).unwrap();
        assert_eq!(error.to_string(), "s3://***@lake/t is taken: call the builder's `take_over`");
        let spelled = error.message().spelled(|it| (*it == Term::TakeOver).then(|| "-t".into()));
        assert_eq!(spelled, "s3://***@lake/t is taken: -t");
        let sources = successors(std::error::Error::source(&error), |it| (*it).source());
        let sources: Vec<_> = sources.map(ToString::to_string).collect();
        assert_eq!(sources[1..], ["GET failed", "403: ***"]);
    }
}
