//! Finds columns of flattened change events that may hold decimals in base64.
//!
//! Kafka Connect writes a decimal's unscaled integer in base64, and a flattened event has no schema to
//! say so. Short words are valid base64 too: `Aknw` is 1500.00, and `Anna` is 1622.66.

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use weir_storage::message;

use crate::format::infer::column_types::column_type_setting;
use crate::format::infer::example::{Example, InferContext};
use crate::setting;
use crate::syntax::scalar::{Form, Scalar};

/// A column is text once its different values weigh this much, if all are spelt like words or codes.
/// Three encoded decimals in ten are spelt that way, and one in 300 is a word in lower case. So
/// fewer than one column of decimals in 50,000 gets this far.
const TEXT_WEIGHT: usize = 10;
const LOWER_CASE_WEIGHT: usize = 5;

#[derive(Clone, Default)]
pub(super) struct EncodedDecimals {
    /// Whether a value was seen that cannot be a decimal in base64.
    is_ruled_out: bool,
    /// The first value that could be one, or else the first that is not spelt like a word.
    example: Option<Example>,
    has_only_words: bool,
    /// The different words, until they weigh enough.
    words: Vec<String>,
    weight: usize,
}

impl EncodedDecimals {
    pub(super) fn observe(&mut self, value: Scalar<'_>, context: &InferContext) {
        self.is_ruled_out = self.is_ruled_out || !may_be_encoded(value);
        if self.is_ruled_out || value.text.is_empty() {
            return;
        }
        let is_word = is_spelt_like_a_word(value.text);
        if self.example.is_none() || self.has_only_words && !is_word {
            (self.example, self.has_only_words) = (Some(Example::of(value.text, context)), is_word);
        }
        if self.weight < TEXT_WEIGHT && !self.words.iter().any(|word| word == value.text) {
            let is_lower_case = value.text.bytes().all(|byte| byte.is_ascii_lowercase());
            self.weight += if is_lower_case { LOWER_CASE_WEIGHT } else { 1 };
            self.words.push(value.text.to_owned());
        }
    }

    /// Fails unless the values show that `column` holds no encoded decimals.
    pub(super) fn check(&self, column: &str) -> Result<()> {
        let is_text = self.is_ruled_out || self.has_only_words && self.weight >= TEXT_WEIGHT;
        let Some(example) = self.example.as_ref().filter(|_| !is_text) else { return Ok(()) };
        let problem = message!(
            "may be a decimal in base64, whose scale a flattened event does not tell. If it is, \
             give the connector decimal.handling.mode=string. If the connector has that, or the \
             source has no decimals, pass ",
            setting::DECIMAL_HANDLING,
            " string. To keep just this column as text, pass ",
            column_type_setting(column, "string"),
            "."
        );
        Err(example.message(column, problem))
    }
}

/// A decimal's 38 digits take at most 16 bytes.
fn may_be_encoded(value: Scalar<'_>) -> bool {
    value.form != Form::JsonLiteral && STANDARD.decode_slice(value.text, &mut [0; 18]).is_ok()
}

/// Returns whether `text` has only letters and digits, and no capital after its first unless all
/// are.
fn is_spelt_like_a_word(text: &str) -> bool {
    let has_later_capital = text.bytes().skip(1).any(|byte| byte.is_ascii_uppercase());
    text.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && !(has_later_capital && text.contains(char::is_lowercase))
}
