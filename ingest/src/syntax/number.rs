//! Numbers as text, converted exactly or not at all.
//!
//! Arrow's parsers would cut a decimal to its scale and round a long number to a double, without saying so.

use std::fmt::{LowerExp, Write};
use std::ops::Neg;
use std::str::FromStr;

use weir_storage::message;
use weir_writer::Message;

use crate::setting;

/// Why a number does not fit a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unfit {
    OutOfRange,
    TooManyDigits,
}

pub(crate) trait Float: Copy + FromStr + LowerExp + Neg<Output = Self> + Into<f64> {
    /// The type holds any number with this many digits without loss.
    const SAFE_DIGITS: usize;
    /// No value of the type needs more digits than this.
    const DIGITS_MAX: usize;
}

impl Float for f32 {
    const SAFE_DIGITS: usize = 6;
    const DIGITS_MAX: usize = 9;
}

impl Float for f64 {
    const SAFE_DIGITS: usize = 15;
    const DIGITS_MAX: usize = 17;
}

/// A number in decimal notation, taken apart.
pub(crate) struct Numeral<'a> {
    is_negative: bool,
    has_plus: bool,
    unsigned: &'a str,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
    mark: u8,
}

impl<'a> Numeral<'a> {
    /// Parses `text`, in which `mark` is the decimal point or comma.
    pub(crate) fn parse(text: &'a str, mark: u8) -> Option<Self> {
        let (is_negative, has_plus, unsigned) = match text.as_bytes().first()? {
            b'-' => (true, false, &text[1..]),
            b'+' => (false, true, &text[1..]),
            0xE2 => (true, false, text.strip_prefix('\u{2212}')?),
            _ => (false, false, text),
        };
        let (whole, rest) = split_digits(unsigned.as_bytes());
        let (fraction, rest) = match rest {
            [first, rest @ ..] if *first == mark => split_digits(rest),
            _ => (&rest[..0], rest),
        };
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', rest @ ..] => str::from_utf8(rest).ok()?.parse::<i32>().ok()?.into(),
            _ => return None,
        };
        (whole.len() + fraction.len() > 0).then_some(Self {
            is_negative,
            has_plus,
            unsigned,
            whole,
            fraction,
            exponent,
            mark,
        })
    }

    /// Returns whether it is written with neither a decimal mark nor an exponent.
    pub(crate) fn is_plain_whole(&self) -> bool {
        self.whole.len() == self.unsigned.len()
    }

    /// Returns whether it has so few digits that a long holds them, whatever they are.
    pub(crate) fn is_short(&self) -> bool {
        self.unsigned.len() <= 18
    }

    /// Returns whether storing it as a number would lose something, as with the postcode `01234` or
    /// the phone number `+4930123`.
    pub(crate) fn is_code(&self) -> bool {
        matches!(self.whole, [b'0', _, ..]) || (self.has_plus && self.is_plain_whole())
    }

    /// Returns the value times ten to the power of `scale`, if that is a whole number.
    pub(crate) fn scaled(&self, scale: i8) -> Result<i128, Unfit> {
        let (digits, count, trailing_zeros) = self.significant();
        if count == 0 {
            return Ok(0);
        }
        let shift =
            self.exponent + i64::from(scale) + trailing_zeros as i64 - self.fraction.len() as i64;
        if shift < 0 {
            return Err(Unfit::TooManyDigits);
        } else if count as i64 + shift > 38 {
            return Err(Unfit::OutOfRange);
        }
        let value = digits.fold(0, |value, digit| value * 10 + i128::from(digit - b'0'));
        let value = value * 10_i128.pow(shift as u32);
        Ok(if self.is_negative { -value } else { value })
    }

    /// Returns the nearest float.
    pub(crate) fn to_float<F: Float>(&self, scratch: &mut String) -> Result<F, Unfit> {
        let text = if self.mark == b'.' {
            self.unsigned
        } else {
            scratch.clear();
            scratch.extend(self.unsigned.chars().map(|c| if c == ',' { '.' } else { c }));
            scratch
        };
        let value: F = text.parse().map_err(|_| Unfit::OutOfRange)?;
        let wide: f64 = value.into();
        if wide.is_infinite() || (wide == 0.0 && self.significant().1 > 0) {
            return Err(Unfit::OutOfRange);
        }
        Ok(if self.is_negative { -value } else { value })
    }

    /// Returns whether every digit survives a round trip through the float type `F`.
    pub(crate) fn survives_as<F: Float>(&self, scratch: &mut String) -> bool {
        if self.whole.len() + self.fraction.len() <= F::SAFE_DIGITS && self.exponent == 0 {
            return true;
        }
        let (digits, count, _) = self.significant();
        let (Ok(value), true) = (self.to_float::<F>(scratch), count <= F::DIGITS_MAX) else {
            return false;
        };
        let mut prints_alike = |printed: std::fmt::Arguments<'_>| {
            scratch.clear();
            let mantissa = scratch.write_fmt(printed).ok().and(scratch.split('e').next());
            mantissa.is_some_and(|it| it.bytes().filter(u8::is_ascii_digit).eq(digits.clone()))
        };
        // Programs print either the fewest digits that identify a float, or a fixed number of them.
        count == 0
            || prints_alike(format_args!("{value:e}"))
            || prints_alike(format_args!("{value:.*e}", count - 1))
    }

    /// Returns the digits without zeros at either end, their count, and the count of the zeros
    /// after them.
    fn significant(&self) -> (impl Iterator<Item = u8> + Clone, usize, usize) {
        let all = self.whole.iter().chain(self.fraction).copied();
        let is_zero = |digit: &u8| *digit == b'0';
        let leading = all.clone().take_while(is_zero).count();
        let trailing = all.clone().rev().take_while(is_zero).count();
        let count = (self.whole.len() + self.fraction.len()).saturating_sub(leading + trailing);
        (all.skip(leading).take(count), count, trailing)
    }
}

fn split_digits(bytes: &[u8]) -> (&[u8], &[u8]) {
    bytes.split_at(bytes.iter().take_while(|it| it.is_ascii_digit()).count())
}

/// Parses `NaN`, `inf` and `Infinity`, with any sign and in any letter case.
pub(crate) fn non_finite<F: Float>(text: &str) -> Option<F> {
    let word = text.strip_prefix(['-', '+']).unwrap_or(text);
    (word.starts_with(['n', 'N', 'i', 'I']).then(|| text.parse().ok()))?
}

/// Returns whether text that is not a [`Numeral`] is a number with the other decimal mark or with
/// thousands separators.
pub(crate) fn is_formatted(text: &str, mark: u8) -> bool {
    let text = text.strip_prefix(['-', '\u{2212}']).unwrap_or(text);
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    let is_grouped = |whole: &str, separators: &[char]| {
        let mut groups = whole.split(separators);
        (groups.next()).is_some_and(|first| is_digits(first) && first.len() <= 3)
            && groups.all(|group| is_digits(group) && group.len() == 3)
    };
    let is_number = |mark: char, separators: &[char]| {
        let (whole, fraction) = text.split_once(mark).unwrap_or((text, "0"));
        is_digits(fraction) && (is_digits(whole) || is_grouped(whole, separators))
    };
    // Groups separated only by dots or plain spaces may just as well be an IP address or a phone
    // number.
    text.starts_with(|c: char| c.is_ascii_digit())
        && (mark == b',' || text.contains([',', '\u{a0}', '\u{202f}']))
        && (is_number('.', &[',', '\u{a0}', '\u{202f}'])
            || is_number(',', &['.', ' ', '\u{a0}', '\u{202f}']))
}

/// Returns the advice for a number that [`is_formatted`].
pub(crate) fn formatted_advice(mark: u8) -> Message {
    if mark == b'.' {
        message!(
            "has a decimal comma or a thousands separator. For a decimal comma, pass ",
            setting::DECIMAL_COMMA,
            "; thousands separators have to be removed."
        )
    } else {
        message!(
            "has a decimal point or a thousands separator, although ",
            setting::DECIMAL_COMMA,
            " is given. Remove thousands separators, or leave that out."
        )
    }
}

/// Returns whether text that is not a [`Numeral`] is an amount formatted for display: with a
/// currency or percent sign, in accounting parentheses, with apostrophes, or in full-width digits.
pub(crate) fn is_decorated(text: &str) -> bool {
    let is_sign = |c: char| matches!(c, '$' | '%' | '£' | '¥' | '¢' | '\u{20a0}'..='\u{20c0}');
    let is_wide = |c: char| matches!(c, '０'..='９');
    let is_digit = |c: char| c.is_ascii_digit() || is_wide(c);
    let is_edge = |c: char| is_sign(c) || c.is_whitespace() || "()-+－".contains(c);
    let bare = text.trim_matches(is_edge);
    let is_negative = text.starts_with('(') && text.ends_with(')') && bare.contains(['.', ',']);
    bare.starts_with(is_digit)
        && bare.ends_with(is_digit)
        && bare.chars().all(|c| is_digit(c) || ".,．，'’ \u{a0}\u{202f}".contains(c))
        && (is_negative || text.contains(|c| is_sign(c) || is_wide(c) || "'’".contains(c)))
}

/// The advice for a number that [`is_decorated`].
pub(crate) const DECORATED_ADVICE: &str = "is a number formatted for display, with a currency or \
    percent sign, parentheses, apostrophes or full-width digits. Export plain numbers.";
