//! Avro's binary encoding.

use super::{Encoding, ListStart, shortest};
use crate::formatter::value::{Clock, Unit};

pub struct Avro;

impl Encoding for Avro {
    fn null(out: &mut Vec<u8>) {
        out.push(0);
    }

    fn branch(out: &mut Vec<u8>, place: u8, _name: &str) {
        out.push(place << 1);
    }

    fn end_branch(_: &mut Vec<u8>) {}

    fn record(_: &mut Vec<u8>) {}

    fn field(_: &mut Vec<u8>, _name: &str) {}

    fn end_record(_: &mut Vec<u8>) {}

    /// Leaves one byte for the count, which is not known yet. As it stands, that byte is an empty list.
    fn array(out: &mut Vec<u8>) -> ListStart {
        out.push(0);
        ListStart(out.len() - 1)
    }

    fn item(_: &mut Vec<u8>) {}

    #[inline]
    fn end_array(out: &mut Vec<u8>, ListStart(start): ListStart, items: usize) {
        match items {
            0 => {}
            1..64 => {
                out[start] = (items as u8) << 1;
                out.push(0);
            }
            _ => {
                // The count goes behind the items and is rotated to the front, which takes the spare byte to the end.
                let end = out.len();
                Self::long(out, items as i64);
                let width = out.len() - end;
                out[start..].rotate_right(width);
                out[start + width..].rotate_left(1);
            }
        }
    }

    fn map(out: &mut Vec<u8>) -> ListStart {
        Self::array(out)
    }

    fn entry(out: &mut Vec<u8>, key: &str) {
        Self::string(out, key.as_bytes());
    }

    fn end_map(out: &mut Vec<u8>, start: ListStart, entries: usize) {
        Self::end_array(out, start, entries);
    }

    fn boolean(out: &mut Vec<u8>, value: bool) {
        out.push(value.into());
    }

    #[inline]
    fn long(out: &mut Vec<u8>, value: i64) {
        let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
        while zigzag >= 0x80 {
            out.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        out.push(zigzag as u8);
    }

    fn float(out: &mut Vec<u8>, value: f32) {
        out.extend_from_slice(&value.to_le_bytes());
    }

    fn double(out: &mut Vec<u8>, value: f64) {
        out.extend_from_slice(&value.to_le_bytes());
    }

    #[inline]
    fn string(out: &mut Vec<u8>, utf8: &[u8]) {
        Self::bytes(out, utf8);
    }

    #[inline]
    fn bytes(out: &mut Vec<u8>, bytes: &[u8]) {
        Self::long(out, bytes.len() as i64);
        out.extend_from_slice(bytes);
    }

    fn decimal(out: &mut Vec<u8>, unscaled: i128, _text: &[u8]) {
        Self::bytes(out, shortest(&unscaled.to_be_bytes()));
    }

    fn date(out: &mut Vec<u8>, days: i32) {
        Self::long(out, days.into());
    }

    fn clock(out: &mut Vec<u8>, _clock: Clock, unit: Unit, micros: i64) {
        Self::long(out, unit.count(micros));
    }
}
