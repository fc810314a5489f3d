//! Reads Java's JKS key stores. The `jks` crate cannot open a trust store without its password, as Java does, and
//! takes only passwords in ASCII.

use openssl::sha::sha1;

pub const MAGIC: &[u8] = b"\xfe\xed\xfe\xed";
const DIGEST: usize = 20;

#[derive(Default)]
pub struct Jks<'a> {
    /// Each encrypted key, with its chain of certificates.
    pub keys: Vec<(&'a [u8], Vec<&'a [u8]>)>,
    pub trusted: Vec<&'a [u8]>,
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

/// The store's password only vouches for the file. It hides nothing.
pub fn is_sealed_with(file: &[u8], password: &str) -> bool {
    file.split_last_chunk::<DIGEST>()
        .is_some_and(|(body, seal)| sha1(&[&utf16(password)[..], b"Mighty Aphrodite", body].concat()) == *seal)
}

/// None if the file is damaged.
pub fn parse(file: &[u8]) -> Option<Jks<'_>> {
    let mut input = Input(file.strip_prefix(MAGIC)?);
    let has_types = input.number(4)? == 2;
    let mut store = Jks::default();
    for _ in 0..input.number(4)? {
        let tag = input.number(4)?;
        let (_alias, _time) = (input.counted(2)?, input.take(8)?);
        match tag {
            1 => {
                let key = input.counted(4)?;
                let chain = (0..input.number(4)?).map(|_| input.certificate(has_types));
                store.keys.push((key, chain.collect::<Option<_>>()?));
            }
            2 => store.trusted.push(input.certificate(has_types)?),
            _ => return None,
        }
    }
    Some(store)
}

/// The key as PKCS #8, or None if the password is wrong.
pub fn decrypt(key: &[u8], password: &str) -> Option<Vec<u8>> {
    let mut info = Input(Input(key).der()?);
    let (_algorithm, data) = (info.der()?, info.der()?);
    let (salt, rest) = data.split_first_chunk::<DIGEST>()?;
    let (hidden, check) = rest.split_last_chunk::<DIGEST>()?;
    let password = utf16(password);
    let hash = |bytes: &[u8]| sha1(&[&password[..], bytes].concat());
    let stream = std::iter::successors(Some(hash(salt)), |block| Some(hash(block))).flatten();
    let plain: Vec<u8> = hidden.iter().zip(stream).map(|(byte, mask)| byte ^ mask).collect();
    (hash(&plain) == *check).then_some(plain)
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        self.number(width).and_then(|count| self.take(count))
    }

    fn certificate(&mut self, has_type: bool) -> Option<&'a [u8]> {
        if has_type {
            self.counted(2)?;
        }
        self.counted(4)
    }

    /// The content of the next DER value, whatever its tag.
    fn der(&mut self) -> Option<&'a [u8]> {
        self.take(1)?;
        match self.number(1)? {
            short @ ..0x80 => self.take(short),
            long => self.counted(long - 0x80),
        }
    }
}
