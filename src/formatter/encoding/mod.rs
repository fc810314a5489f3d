//! The byte forms of a message. A layout says what comes in which order, and an encoding says how it is spelled.
//!
//! Every function appends to `out` and allocates nothing else.

mod avro;
mod json;

pub use avro::Avro;
pub use json::{AvroJson, Json};

use super::value::{Clock, Unit};

/// Where a list began, for the call that ends it.
pub struct ListStart(usize);

pub trait Encoding {
    /// The first branch of a union, which is always null.
    fn null(out: &mut Vec<u8>);
    /// Opens another branch of a union, known by its place and by the name of its type.
    fn branch(out: &mut Vec<u8>, place: u8, name: &str);
    fn end_branch(out: &mut Vec<u8>);

    fn record(out: &mut Vec<u8>);
    /// `name` needs no escaping, as no Avro name does.
    fn field(out: &mut Vec<u8>, name: &str);
    fn end_record(out: &mut Vec<u8>);

    fn array(out: &mut Vec<u8>) -> ListStart;
    fn item(out: &mut Vec<u8>);
    fn end_array(out: &mut Vec<u8>, start: ListStart, items: usize);

    fn map(out: &mut Vec<u8>) -> ListStart;
    fn entry(out: &mut Vec<u8>, key: &str);
    fn end_map(out: &mut Vec<u8>, start: ListStart, entries: usize);

    fn boolean(out: &mut Vec<u8>, value: bool);
    /// An `int` too.
    fn long(out: &mut Vec<u8>, value: i64);
    fn float(out: &mut Vec<u8>, value: f32);
    fn double(out: &mut Vec<u8>, value: f64);
    fn string(out: &mut Vec<u8>, utf8: &[u8]);
    fn bytes(out: &mut Vec<u8>, bytes: &[u8]);

    /// `text` is the same number in plain digits.
    fn decimal(out: &mut Vec<u8>, unscaled: i128, text: &[u8]);
    /// Days since 1970.
    fn date(out: &mut Vec<u8>, days: i32);
    fn clock(out: &mut Vec<u8>, clock: Clock, unit: Unit, micros: i64);

    /// The second branch of a nullable type.
    #[inline]
    fn some(out: &mut Vec<u8>, name: &str, value: impl FnOnce(&mut Vec<u8>)) {
        Self::branch(out, 1, name);
        value(out);
        Self::end_branch(out);
    }
}

/// Drops the leading bytes of a big-endian two's complement number that only repeat its sign.
fn shortest(number: &[u8; 16]) -> &[u8] {
    let value = i128::from_be_bytes(*number);
    let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
    &number[(sign_bits as usize - 1) / 8..]
}

/// Evaluates an expression with `$E` standing for the encoding that the setting names.
macro_rules! with_encoding {
    ($setting:expr, $E:ident => $body:expr) => {
        match $setting {
            crate::config::Encoding::Avro => {
                type $E = crate::formatter::encoding::Avro;
                $body
            }
            crate::config::Encoding::Json => {
                type $E = crate::formatter::encoding::Json;
                $body
            }
            crate::config::Encoding::AvroJson => {
                type $E = crate::formatter::encoding::AvroJson;
                $body
            }
        }
    };
}
pub(super) use with_encoding;
