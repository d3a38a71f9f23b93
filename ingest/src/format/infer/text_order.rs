//! Checks whether an ordering field would sort correctly as a string.
//!
//! Strings are compared byte by byte, so `9` beats `10` and `v9` beats `v10`. Digits sort right
//! only where they are padded to one width.

use crate::format::infer::example::{Example, InferContext};

/// The length from which a value counts as a fixed-width code. A ULID or a time with nanoseconds is
/// longer, and a counter with a prefix seldom is.
const LONG_VALUE_BYTES: usize = 20;

#[derive(Clone, Default)]
pub(crate) struct TextOrder {
    first_with_digit: Option<Example>,
    length: Option<usize>,
    /// Whether values differ in length, or have parts whose order is unknown.
    is_irregular: bool,
    /// Whether a value is zero-padded or is a long code, so that later values are unlikely to be
    /// longer. Equal lengths alone do not show that: `v9` is followed by `v10`.
    has_fixed_width: bool,
}

impl TextOrder {
    pub(crate) fn observe(&mut self, text: &str, context: &InferContext) {
        if text.bytes().any(|byte| byte.is_ascii_digit()) {
            self.first_with_digit.get_or_insert_with(|| Example::of(text, context));
        }
        let is_token = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let is_utc_time = text.get(4..5) == Some("-") && text.ends_with('Z');
        self.is_irregular |=
            *self.length.get_or_insert(text.len()) != text.len() || !(is_token || is_utc_time);
        let is_digit = |c: char| c.is_ascii_digit();
        self.has_fixed_width |= text.trim_start_matches(|c| !is_digit(c)).starts_with("00")
            || text.len() >= LONG_VALUE_BYTES && !text.chars().all(is_digit);
    }

    /// Returns an example value if the text may sort in the wrong order.
    pub(crate) fn doubt(&self) -> Option<&Example> {
        self.first_with_digit.as_ref().filter(|_| self.is_irregular || !self.has_fixed_width)
    }
}
