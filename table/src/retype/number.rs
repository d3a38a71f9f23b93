//! Numbers as exact decimal digits, through which any two number types are compared.

/// The number `digits` × 10^`exponent`. The digits have no zero at either end.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Number {
    is_negative: bool,
    digits: String,
    exponent: i64,
}

impl Number {
    /// Reads a number such as `-12.50` or `1e+15`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let (all, exponent) = (format!("{whole}{fraction}"), exponent.parse::<i32>().ok()?);
        if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let digits = all.trim_matches('0');
        if digits.is_empty() {
            return Some(Self { is_negative: false, digits: String::new(), exponent: 0 });
        }
        let zeros = all.len() - all.trim_end_matches('0').len();
        Some(Self {
            is_negative: text.starts_with('-'),
            digits: digits.to_owned(),
            exponent: i64::from(exponent) + zeros as i64 - fraction.len() as i64,
        })
    }

    /// The number times 10^`scale`, if that is whole and has at most `precision` digits.
    pub(super) fn unscaled(&self, precision: u8, scale: i8) -> Option<i128> {
        if self.digits.is_empty() {
            return Some(0);
        }
        let zeros = u32::try_from(self.exponent + i64::from(scale)).ok()?;
        let size = self.digits.parse::<i128>().ok()?.checked_mul(10i128.checked_pow(zeros)?)?;
        (size < 10i128.pow(precision.into())).then_some(if self.is_negative { -size } else { size })
    }
}

/// Whether text has nothing that its number would not tell, such as the zeros of `007`.
pub(super) fn is_plain(text: &str) -> bool {
    !matches!(
        text.strip_prefix('-').unwrap_or(text).as_bytes(),
        [b'+', ..] | [b'0', b'0'..=b'9', ..]
    )
}

/// Spells a decimal with all the digits of its scale.
pub fn spell_decimal(unscaled: impl ToString, scale: i16) -> String {
    let unscaled = unscaled.to_string();
    let (sign, digits) = unscaled.split_at(usize::from(unscaled.starts_with('-')));
    let places = usize::from(scale.unsigned_abs());
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
    match scale {
        ..=0 => format!("{sign}{digits}{:0>places$}", ""),
        _ => format!("{sign}{whole:0>1}.{fraction:0>places$}"),
    }
}

/// Spells a float as PostgreSQL does: with the fewest digits that identify it, and with an exponent
/// below 0.0001 and from 10^`plain_digits` on.
pub(super) fn spell_float<F>(value: F, plain_digits: i32) -> String
where
    F: std::fmt::Display + std::fmt::LowerExp,
{
    let scientific = format!("{value:e}");
    let Some((mantissa, exponent)) = scientific.split_once('e') else {
        return scientific.replace("inf", "Infinity");
    };
    match exponent.parse::<i32>() {
        Ok(exponent) if !(-4..plain_digits).contains(&exponent) => {
            format!("{mantissa}e{exponent:+03}")
        }
        _ => value.to_string(),
    }
}
