//! Decimal numbers with a unit, read in integers so that no digit is lost.

use super::ParseError;

/// The longest text of a number and its unit, in bytes.
const MAX_LEN: usize = 64;

/// The number `digits` times ten to the `exponent`, and the unit after it in lower case.
pub(super) struct Decimal {
    digits: u128,
    exponent: i32,
    /// Written like `1.000`, which is a thousand in much of the world.
    looks_grouped: bool,
    pub(super) unit: String,
}

impl Decimal {
    /// Reads `1500`, `1_500`, `1.5` or `1.5e3`, then any unit. Infinity is `None`.
    pub(super) fn parse(text: &str) -> Result<Option<Self>, ParseError> {
        let text = text.trim().to_ascii_lowercase();
        if matches!(text.as_str(), "inf" | "infinity" | "unlimited") {
            return Ok(None);
        } else if text.len() > MAX_LEN {
            return Err(ParseError::new(format!("a number has at most {MAX_LEN} characters")));
        } else if text.contains(',') {
            return Err(ParseError::new(
                "a comma is ambiguous: write 1500 for thousands, 1.5 for a fraction",
            ));
        } else if text.starts_with('-') {
            return Err(ParseError::new("it cannot be negative; write inf for no limit"));
        }

        let (whole, rest) = take_digits(text.strip_prefix('+').unwrap_or(&text));
        let (fraction, rest) = rest.strip_prefix('.').map_or((String::new(), rest), take_digits);
        if whole.is_empty() && fraction.is_empty() {
            return Err(ParseError::new("it does not start with a number"));
        }
        let (power, rest) = take_exponent(rest)?;
        if rest.contains(|c: char| c.is_ascii_digit()) {
            return Err(ParseError::new("write one decimal number without spaces, then at most one unit"));
        }
        let significant = fraction.trim_end_matches('0');
        Ok(Some(Self {
            digits: format!("0{whole}{significant}").parse().map_err(|_| too_many_digits())?,
            exponent: power.unwrap_or(0) - significant.len() as i32,
            looks_grouped: fraction.len() == 3 && power.is_none(),
            unit: rest.trim().to_owned(),
        }))
    }

    /// The number times `scale`, to the nearest integer. A scale of one allows no fraction.
    pub(super) fn times(&self, scale: u64) -> Result<u128, ParseError> {
        if scale == 1 && (self.exponent < 0 || self.looks_grouped) {
            return Err(ParseError::new("write a whole number without a point, such as 1500"));
        }
        let scaled = self.digits.checked_mul(scale.into()).ok_or_else(too_many_digits)?;
        let power = 10u128.checked_pow(self.exponent.unsigned_abs()).ok_or_else(too_many_digits)?;
        if self.exponent >= 0 {
            return scaled.checked_mul(power).ok_or_else(too_many_digits);
        }
        match scaled / power + u128::from(scaled % power >= power / 2) {
            0 if scaled > 0 => Err(ParseError::new("it is so small that it would round to 0")),
            rounded => Ok(rounded),
        }
    }
}

fn too_many_digits() -> ParseError {
    ParseError::new("it has too many digits; write inf for no limit")
}

/// Splits off the leading digits, without their underscores.
fn take_digits(text: &str) -> (String, &str) {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '_').unwrap_or(text.len());
    (text[..end].replace('_', ""), &text[end..])
}

/// Splits off `e6` or `e-3`. An `e` with no digits after it is left as the start of a unit.
fn take_exponent(text: &str) -> Result<(Option<i32>, &str), ParseError> {
    let Some(signed) = text.strip_prefix('e') else { return Ok((None, text)) };
    let (digits, rest) = take_digits(signed.strip_prefix(['+', '-']).unwrap_or(signed));
    if digits.is_empty() {
        return Ok((None, text));
    }
    let power = i32::from(digits.parse::<u8>().map_err(|_| too_many_digits())?);
    Ok((Some(if signed.starts_with('-') { -power } else { power }), rest))
}
