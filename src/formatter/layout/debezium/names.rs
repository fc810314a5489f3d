//! Debezium's rules for the names of topics, schemas and fields.

use crate::config::Adjustment;

/// For a part of a topic's name.
pub fn topic(name: &str) -> String {
    let legal = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    name.encode_utf16().map(|unit| char::from_u32(unit.into()).filter(legal).unwrap_or('_')).collect()
}

pub fn schema(name: &str, mode: Adjustment) -> String {
    adjust(name, mode, true)
}

pub fn field(name: &str, mode: Adjustment) -> String {
    adjust(name, mode, false)
}

/// A column's name in JSON, and in Avro.
pub fn field_names(name: &str, mode: Adjustment) -> [String; 2] {
    let adjusted = field(name, mode);
    [adjusted.clone(), legal_field(&adjusted)]
}

pub fn legal_field(name: &str) -> String {
    field(name, Adjustment::Avro)
}

/// Unlike `schema`, this minds the first character after each dot, as Avro does.
pub fn legal_record(name: &str) -> String {
    let part = |part: &str| if part.is_empty() { "_".into() } else { legal_field(part) };
    name.split('.').map(part).collect::<Vec<_>>().join(".")
}

fn adjust(name: &str, mode: Adjustment, dotted: bool) -> String {
    if mode == Adjustment::None {
        return name.into();
    }
    let mut adjusted = String::new();
    for (place, unit) in name.encode_utf16().enumerate() {
        let c = char::from_u32(unit.into()).unwrap_or('?');
        match mode {
            _ if c.is_ascii_alphabetic() || (place > 0 && (c.is_ascii_digit() || (dotted && c == '.'))) => {
                adjusted.push(c);
            }
            Adjustment::AvroUnicode if unit < 0x100 => adjusted += &format!("_u00{unit:x}"),
            Adjustment::AvroUnicode => adjusted += &format!("_u{unit:x}"),
            _ if c.is_ascii_digit() => adjusted.extend(['_', c]),
            _ => adjusted.push('_'),
        }
    }
    adjusted
}
