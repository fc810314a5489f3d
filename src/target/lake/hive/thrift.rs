//! Thrift's binary protocol. Values are kept without a schema, so a table that is read, changed and sent back loses none of
//! the fields that a newer metastore has.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};

const VERSION: u32 = 0x8001_0000;
const CALL: u32 = 1;
const REPLY: u32 = 2;
const EXCEPTION: u32 = 3;
const DEEPEST: usize = 32;

const BOOL: u8 = 2;
const BYTE: u8 = 3;
const DOUBLE: u8 = 4;
const I16: u8 = 6;
const I32: u8 = 8;
const I64: u8 = 10;
const TEXT: u8 = 11;
const STRUCT: u8 = 12;
const MAP: u8 = 13;
const SET: u8 = 14;
const LIST: u8 = 15;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A boolean or a number: its type and its bytes.
    Scalar(u8, Vec<u8>),
    Text(Vec<u8>),
    Struct(Struct),
    /// A map, a set or a list: that type, the types within it, and the items, with keys and values in turn.
    Collection(u8, Vec<u8>, Vec<Value>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Struct(pub BTreeMap<i16, Value>);

impl Struct {
    pub fn with(mut self, id: i16, value: impl Into<Value>) -> Self {
        self.0.insert(id, value.into());
        self
    }

    /// Empty if the field is unset.
    pub fn text(&self, id: i16) -> &str {
        match self.0.get(&id) {
            Some(Value::Text(bytes)) => str::from_utf8(bytes).unwrap_or_default(),
            _ => "",
        }
    }

    pub fn child(&self, id: i16) -> Option<&Self> {
        self.0.get(&id).and_then(Value::as_struct)
    }

    pub fn children(&self, id: i16) -> Vec<&Self> {
        match self.0.get(&id) {
            Some(Value::Collection(LIST, _, items)) => items.iter().filter_map(Value::as_struct).collect(),
            _ => vec![],
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Scalar(BOOL, vec![flag.into()])
    }
}

impl From<i32> for Value {
    fn from(number: i32) -> Self {
        Self::Scalar(I32, number.to_be_bytes().into())
    }
}

impl From<Struct> for Value {
    fn from(fields: Struct) -> Self {
        Self::Struct(fields)
    }
}

impl From<Vec<Struct>> for Value {
    fn from(items: Vec<Struct>) -> Self {
        Self::Collection(LIST, vec![STRUCT], items.into_iter().map(Self::Struct).collect())
    }
}

impl Value {
    pub fn texts(items: &[String]) -> Self {
        Self::Collection(LIST, vec![TEXT], items.iter().map(|text| text.as_str().into()).collect())
    }

    pub fn map(pairs: &[(&str, &str)]) -> Self {
        Self::Collection(
            MAP,
            vec![TEXT; 2],
            pairs.iter().flat_map(|&(key, value)| [key.into(), value.into()]).collect(),
        )
    }

    fn as_struct(&self) -> Option<&Struct> {
        if let Self::Struct(fields) = self { Some(fields) } else { None }
    }

    fn kind(&self) -> u8 {
        match self {
            Self::Scalar(kind, _) | Self::Collection(kind, ..) => *kind,
            Self::Text(_) => TEXT,
            Self::Struct(_) => STRUCT,
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Scalar(_, bytes) => out.extend(bytes),
            Self::Text(bytes) => out.extend((bytes.len() as u32).to_be_bytes().iter().chain(bytes)),
            Self::Struct(fields) => {
                for (id, value) in &fields.0 {
                    out.push(value.kind());
                    out.extend(id.to_be_bytes());
                    value.write(out);
                }
                out.push(0);
            }
            Self::Collection(_, kinds, items) => {
                out.extend(kinds);
                out.extend(((items.len() / kinds.len()) as u32).to_be_bytes());
                items.iter().for_each(|item| item.write(out));
            }
        }
    }

    fn read(kind: u8, input: &mut impl Read, depth: usize) -> io::Result<Self> {
        let depth = depth.checked_sub(1).ok_or_else(not_thrift)?;
        Ok(match kind {
            BOOL | BYTE => Self::Scalar(kind, read_bytes(input, 1)?),
            I16 => Self::Scalar(kind, read_bytes(input, 2)?),
            I32 => Self::Scalar(kind, read_bytes(input, 4)?),
            I64 | DOUBLE => Self::Scalar(kind, read_bytes(input, 8)?),
            TEXT => Self::Text(read_sized(input)?),
            STRUCT => {
                let mut fields = Struct::default();
                while let [kind @ 1..=u8::MAX] = read_array(input)? {
                    fields.0.insert(i16::from_be_bytes(read_array(input)?), Self::read(kind, input, depth)?);
                }
                Self::Struct(fields)
            }
            MAP | SET | LIST => {
                let kinds = read_bytes(input, if kind == MAP { 2 } else { 1 })?;
                let count = u32::from_be_bytes(read_array(input)?) as usize * kinds.len();
                let items = kinds.iter().cycle().take(count).map(|&kind| Self::read(kind, input, depth));
                let items = items.collect::<io::Result<_>>()?;
                Self::Collection(kind, kinds, items)
            }
            _ => return Err(not_thrift()),
        })
    }
}

pub enum Reply {
    /// Field 0 is the result. Any other is one of the method's exceptions.
    Outcome(Struct),
    UnknownMethod,
    Failed(String),
}

pub fn request(method: &str, arguments: Struct) -> Vec<u8> {
    let mut out = (VERSION | CALL).to_be_bytes().to_vec();
    [Value::from(method), 0.into(), arguments.into()].iter().for_each(|part| part.write(&mut out));
    out
}

pub fn read_reply(method: &str, input: &mut impl Read) -> io::Result<Reply> {
    let kind = u32::from_be_bytes(read_array(input)?) ^ VERSION;
    if ![REPLY, EXCEPTION].contains(&kind) || read_sized(input)? != method.as_bytes() {
        return Err(not_thrift());
    }
    let _sequence_number: [u8; 4] = read_array(input)?;
    let Value::Struct(body) = Value::read(STRUCT, input, DEEPEST)? else { return Err(not_thrift()) };
    Ok(match kind {
        REPLY => Reply::Outcome(body),
        _ if body.0.get(&2) == Some(&1.into()) => Reply::UnknownMethod,
        _ => Reply::Failed(body.text(1).into()),
    })
}

pub fn not_thrift() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the answer is not that of a metastore")
}

pub fn read_array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

/// A length, and that many bytes.
pub fn read_sized(input: &mut impl Read) -> io::Result<Vec<u8>> {
    match u32::from_be_bytes(read_array(input)?) as usize {
        length if length > 64 << 20 => Err(not_thrift()),
        length => read_bytes(input, length),
    }
}

fn read_bytes(input: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    input.read_exact(&mut bytes).map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_read_whole_or_refused() {
        let inner = Struct::default().with(1, Value::map(&[("a", "b")])).with(900, Value::Scalar(I64, vec![7; 8]));
        let body = Struct::default().with(0, vec![inner, Struct::default()]).with(2, true).with(3, "é");
        let mut bytes = request("get", body.clone());
        bytes[3] = REPLY as u8;
        assert!(matches!(read_reply("get", &mut &bytes[..]), Ok(Reply::Outcome(read)) if read == body));
        assert!(read_reply("other", &mut &bytes[..]).is_err());
        assert!((0..bytes.len()).all(|end| read_reply("get", &mut &bytes[..end]).is_err()));
        let endless = [&bytes[..15], &[STRUCT, 0, 1].repeat(100_000)].concat();
        assert!(read_reply("get", &mut &endless[..]).is_err_and(|error| error.kind() == ErrorKind::InvalidData));
    }
}
