//! Applies a host's [`Spelling`] to errors and to log lines.

use std::error::Error as StdError;
use std::fmt;
use std::iter::successors;

use tracing::field::{Field, Visit};

use crate::{Error, Message, Spelling};

/// Formats any error with its causes. An error of this library ends the chain, since its message
/// already includes its causes.
pub fn describe_error(error: &(dyn StdError + 'static), spelling: Spelling) -> String {
    let causes =
        successors(Some(error), |cause| (*cause).source().filter(|_| !cause.is::<Error>()));
    let text = |cause: &(dyn StdError + 'static)| match cause.downcast_ref::<Error>() {
        Some(own) => own.message().spelled(spelling),
        None => cause.to_string(),
    };
    causes.map(text).collect::<Vec<_>>().join(": ")
}

/// Wraps a subscriber's visitor of log fields, and passes it each [`Message`] in a host's spelling.
#[derive(Debug)]
pub struct SpellingVisitor<V>(pub V, pub Spelling);

impl<V: Visit> Visit for SpellingVisitor<V> {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0.record_debug(field, value);
    }

    fn record_error(&mut self, field: &Field, value: &(dyn StdError + 'static)) {
        match value.downcast_ref::<Message>() {
            Some(message) => self.0.record_str(field, &message.spelled(self.1)),
            None => self.0.record_error(field, value),
        }
    }
}
