//! How Java spells numbers and orders maps, which shows in the bytes of Debezium's messages.

use std::fmt::{Display, LowerExp};
use std::io::Write;

use num_bigint::BigInt;

/// As `Double.toString` and `Float.toString`.
pub fn float<F: Copy + Into<f64> + Display + LowerExp>(value: F, out: &mut Vec<u8>) {
    let (wide, start): (f64, _) = (value.into(), out.len());
    if !wide.is_finite() {
        let word = if wide.is_nan() { "NaN" } else { ["Infinity", "-Infinity"][usize::from(wide < 0.0)] };
        return out.extend_from_slice(word.as_bytes());
    }
    let plain = wide == 0.0 || (1e-3..1e7).contains(&wide.abs());
    if plain { write!(out, "{value}") } else { write!(out, "{value:e}") }.expect("a Vec takes every write");
    let exponent = out[start..].iter().position(|&byte| byte == b'e').map(|at| start + at);
    if let Some(at) = exponent {
        out[at] = b'E';
    }
    if !out[start..].contains(&b'.') {
        let end = exponent.unwrap_or(out.len());
        out.splice(end..end, *b".0");
    }
}

/// As `BigDecimal.toString`, which gives very small numbers an exponent.
pub fn decimal(digits: &[u8], out: &mut Vec<u8>) {
    let size = digits.strip_prefix(b"-").unwrap_or(digits);
    let fraction = size.strip_prefix(b"0.").unwrap_or_default();
    let zeros = fraction.iter().position(|&digit| digit != b'0').unwrap_or(fraction.len().saturating_sub(1));
    if zeros < 6 {
        return out.extend_from_slice(digits);
    }
    out.extend_from_slice(&digits[..digits.len() - size.len()]);
    out.push(fraction[zeros]);
    if fraction.len() > zeros + 1 {
        out.push(b'.');
        out.extend_from_slice(&fraction[zeros + 1..]);
    }
    write!(out, "E-{}", zeros + 1).expect("a Vec takes every write");
}

/// Plain digits without their point, as a big-endian two's complement number.
pub fn unscaled(digits: &[u8]) -> Vec<u8> {
    let whole: Vec<u8> = digits.iter().copied().filter(|&byte| byte != b'.').collect();
    BigInt::parse_bytes(&whole, 10).expect("a decimal has been checked").to_signed_bytes_be()
}

/// Puts entries in the order in which a `HashMap` gives them back.
pub fn hash_order<T>(entries: &mut [(String, T)]) {
    let buckets = (entries.len() * 4).div_ceil(3).next_power_of_two().max(16);
    entries.sort_by_cached_key(|(key, _)| {
        let hash = key.encode_utf16().fold(0u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
        (hash ^ (hash >> 16)) as usize % buckets
    });
}

/// The text of a UUID of this version, made of otherwise arbitrary bytes.
pub fn uuid(mut bytes: [u8; 16], version: u8) -> String {
    bytes[6] = bytes[6] & 0x0f | version << 4;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
        let mut out = b"e.".to_vec();
        write(&mut out);
        String::from_utf8(out.split_off(2)).unwrap()
    }

    #[test]
    fn numbers_are_spelled_as_java_spells_them() {
        let doubles =
            [(-0.0, "-0.0"), (9_999_999.0, "9999999.0"), (1e7, "1.0E7"), (0.001, "0.001"), (-9.5e-4, "-9.5E-4")];
        for (value, text) in doubles {
            assert_eq!(written(|out| float::<f64>(value, out)), text);
        }
        assert_eq!(written(|out| float(0.1f32, out)), "0.1");
        let decimals = [("0.000001", "0.000001"), ("-0.000000120", "-1.20E-7"), ("0.0000000", "0E-7"), ("10", "10")];
        for (digits, text) in decimals {
            assert_eq!(written(|out| decimal(digits.as_bytes(), out)), text);
        }
    }
}
