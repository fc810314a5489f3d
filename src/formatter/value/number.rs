//! Reads the source's numbers.

use std::str::FromStr;

use super::Fit;

#[inline]
pub fn integer(text: &[u8]) -> Option<i64> {
    let (negative, digits) = sign(text);
    if !(1..=19).contains(&digits.len()) {
        return None;
    }
    let size = digits.iter().try_fold(0u64, |sum, &byte| Some(sum * 10 + u64::from(digit(byte)?)))?;
    if negative { 0i64.checked_sub_unsigned(size) } else { size.try_into().ok() }
}

pub fn float<F: FromStr>(text: &[u8]) -> Option<F> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// The number times ten to the power of `scale`, if that is whole and has no more digits than `precision`.
pub fn unscaled(text: &[u8], precision: u8, scale: u8) -> Option<i128> {
    let (negative, digits) = sign(text);
    let (whole, fraction) = match digits.iter().position(|&byte| byte == b'.') {
        Some(point) => (&digits[..point], &digits[point + 1..]),
        None => (digits, &[][..]),
    };
    let padding = usize::from(scale).checked_sub(fraction.len())?;
    let whole = &whole[whole.iter().take_while(|&&byte| byte == b'0').count()..];
    if digits.is_empty() || whole.len() + usize::from(scale) > usize::from(precision.min(38)) {
        return None;
    }
    let size = whole.iter().chain(fraction).try_fold(0i128, |sum, &byte| Some(sum * 10 + i128::from(digit(byte)?)))?;
    let size = size * 10i128.pow(padding as u32);
    Some(if negative { -size } else { size })
}

/// The double nearest to an exact number. Up to 15 significant digits always come back out of one.
pub fn nearest_double(text: &[u8]) -> Option<(f64, Fit)> {
    let value: f64 = float(text)?;
    let significant = |byte: &u8| (b'1'..=b'9').contains(byte);
    let (Some(first), Some(last)) = (text.iter().position(significant), text.iter().rposition(significant)) else {
        return Some((value, Fit::Exact));
    };
    let digits = text[first..=last].iter().filter(|byte| byte.is_ascii_digit()).count();
    let fit = if digits <= 15 && value.is_normal() { Fit::Exact } else { Fit::Nearest };
    Some((value.clamp(f64::MIN, f64::MAX), fit))
}

/// An amount of money in plain digits, which replace the contents of `plain`.
pub fn money<'a>(text: &[u8], scale: u8, plain: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let scale = usize::from(scale);
    let first = text.iter().position(u8::is_ascii_digit)?;
    let digits = text[first..].iter().copied().filter(u8::is_ascii_digit).skip_while(|&byte| byte == b'0');
    plain.clear();
    if text.iter().any(|byte| matches!(byte, b'-' | b'(')) {
        plain.push(b'-');
    }
    plain.extend(std::iter::repeat_n(b'0', (scale + 1).saturating_sub(digits.clone().count())).chain(digits));
    if scale > 0 {
        plain.insert(plain.len() - scale, b'.');
    }
    Some(plain)
}

fn sign(text: &[u8]) -> (bool, &[u8]) {
    text.strip_prefix(b"-").map_or((false, text), |digits| (true, digits))
}

fn digit(byte: u8) -> Option<u8> {
    byte.is_ascii_digit().then(|| byte - b'0')
}
