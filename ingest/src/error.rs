//! How errors are made, and how they leave the crate.
//!
//! Within the crate an error is an `anyhow::Error`. One whose text names a setting holds a
//! [`Message`], so that the host can spell that setting. [`into_public`] keeps those messages.

use std::fmt;
use std::io;

use rdkafka::error::KafkaError;
use weir_writer::{Error, ErrorKind, Message};

/// Returns early with an error about the data, built from the parts of a `message!`.
macro_rules! bail_input {
    ($($parts:tt)+) => { return Err(weir_storage::error!(InvalidInput, [$($parts)+]).into()) };
}

/// Returns early with an error about the configuration, built from the parts of a `message!`.
macro_rules! bail_usage {
    ($($parts:tt)+) => { return Err(weir_storage::error!(InvalidOptions, [$($parts)+]).into()) };
}

/// Logs the parts of a `message!`, so that the host's subscriber can spell the settings in it.
macro_rules! log_info {
    ($($parts:tt)+) => {
        tracing::info!(message = &weir_storage::message!($($parts)+) as &dyn std::error::Error)
    };
}

pub(crate) use {bail_input, bail_usage, log_info};

/// A stop that needs the user's decision, such as records that the source has lost, or a column that
/// may have been renamed. Everything read before it is valid, and is committed, because the remedy
/// starts from there.
#[derive(Debug)]
pub(crate) struct Halt(pub(crate) Message);

impl fmt::Display for Halt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Halt {}

pub(crate) fn unreadable(name: &str, error: io::Error) -> anyhow::Error {
    anyhow::Error::new(error).context(format!("cannot read {name}"))
}

/// Returns the text of an error and of its causes.
pub(crate) fn message_of(error: &anyhow::Error) -> Message {
    let mut message = Message::default();
    for cause in error.chain() {
        message = if message == Message::default() { message } else { message.and(": ") };
        let whole = (cause.downcast_ref::<Error>().map(Error::message))
            .or(cause.downcast_ref::<Halt>().map(|halt| &halt.0));
        match whole {
            Some(whole) => return message.and(whole),
            None => message = message.and(cause.to_string()),
        }
    }
    message
}

pub(crate) fn into_public(error: anyhow::Error) -> Error {
    let kind = match error.downcast_ref::<Error>() {
        Some(own) => own.kind(),
        None if error.is::<io::Error>() || error.is::<KafkaError>() => ErrorKind::Unavailable,
        None => ErrorKind::InvalidInput,
    };
    let public = Error::new(kind, message_of(&error));
    match error.source() {
        Some(source) => public.with_source(source),
        None => public,
    }
}
