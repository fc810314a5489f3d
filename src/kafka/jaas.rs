//! Parses Java's login configuration, as `sasl.jaas.config` and JAAS files hold it. It needs only the standard library.

use std::collections::BTreeMap;
use std::fmt;

/// `Module required name=value ...;`
#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    /// The class's name without its package.
    pub module: String,
    /// By their names in lower case, except for what follows `extension_`.
    pub options: BTreeMap<String, String>,
}

/// It quotes nothing, since any word may be a password.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed {
    pub line: usize,
    pub expected: &'static str,
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: expected {}", self.line, self.expected)
    }
}

/// The entries that a Kafka client uses: those of a file's `KafkaClient { ... };`, or all of a text without sections.
pub fn parse(text: &str) -> Result<Vec<Entry>, Malformed> {
    let mut parser = Parser { text, rest: text };
    let mut wanted = Vec::new();
    while parser.peek()?.is_some() {
        let name = parser.word("the name of a login module")?;
        if !parser.eat('{')? {
            wanted.push(parser.entry(&name)?);
            continue;
        }
        while !parser.eat('}')? {
            let module = parser.word("the name of a login module, or }")?;
            let entry = parser.entry(&module)?;
            wanted.extend(name.eq_ignore_ascii_case("KafkaClient").then_some(entry));
        }
        parser.eat(';')?;
    }
    Ok(wanted)
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
}

impl Parser<'_> {
    fn entry(&mut self, class: &str) -> Result<Entry, Malformed> {
        const FLAG: &str = "required, requisite, sufficient or optional after the module's name";
        if !["required", "requisite", "sufficient", "optional"].contains(&&*self.word(FLAG)?.to_lowercase()) {
            return Err(self.expected(FLAG));
        }
        let mut options = BTreeMap::new();
        while !self.eat(';')? && !matches!(self.peek()?, None | Some('}')) {
            let name = self.word("an option's name, or ;")?;
            if !self.eat('=')? {
                return Err(self.expected("name=\"value\", or ;"));
            }
            let name = if name.starts_with("extension_") { name } else { name.to_lowercase() };
            options.insert(name, self.word("a value after =")?);
        }
        Ok(Entry { module: class.rsplit('.').next().unwrap_or(class).into(), options })
    }

    /// The next character that is neither space nor part of a comment.
    fn peek(&mut self) -> Result<Option<char>, Malformed> {
        loop {
            self.rest = self.rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
            if let Some(comment) = self.rest.strip_prefix("/*") {
                self.rest = comment.split_once("*/").ok_or_else(|| self.expected("the end of this comment"))?.1;
            } else if self.rest.starts_with("//") {
                self.rest = self.rest.split_once(['\n', '\r']).map_or("", |(_, rest)| rest);
            } else {
                return Ok(self.rest.chars().next());
            }
        }
    }

    fn eat(&mut self, mark: char) -> Result<bool, Malformed> {
        let found = self.peek()? == Some(mark);
        self.rest = &self.rest[usize::from(found)..];
        Ok(found)
    }

    fn word(&mut self, what: &'static str) -> Result<String, Malformed> {
        if let Some(quote @ ('"' | '\'')) = self.peek()? {
            return self.quoted(quote);
        }
        let end = self.rest.find(|c: char| c.is_whitespace() || ";={}\"'".contains(c)).unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(end);
        self.rest = rest;
        if word.is_empty() { Err(self.expected(what)) } else { Ok(word.into()) }
    }

    /// With the escapes of Java's `StreamTokenizer`.
    fn quoted(&mut self, quote: char) -> Result<String, Malformed> {
        let (mut value, mut characters) = (String::new(), self.rest[1..].chars());
        loop {
            match characters.next() {
                None | Some('\n' | '\r') => return Err(self.expected("a closing quote")),
                Some('\\') => value.extend(escaped(&mut characters)),
                Some(other) if other != quote => value.push(other),
                Some(_) => break,
            }
        }
        self.rest = characters.as_str();
        Ok(value)
    }

    fn expected(&self, expected: &'static str) -> Malformed {
        Malformed { line: self.text[..self.text.len() - self.rest.len()].matches('\n').count() + 1, expected }
    }
}

fn escaped(characters: &mut std::str::Chars<'_>) -> Option<char> {
    let rest = characters.as_str();
    let most = if rest.starts_with(['0', '1', '2', '3']) { 3 } else { 2 };
    let digits = rest.bytes().take(most).take_while(|byte| matches!(byte, b'0'..=b'7')).count();
    if let Ok(code) = u8::from_str_radix(&rest[..digits], 8) {
        *characters = rest[digits..].chars();
        return Some(code.into());
    }
    characters.next().map(|letter| match letter {
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        other => other,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(text: &str) -> Result<Vec<String>, Malformed> {
        Ok(parse(text)?.iter().map(|entry| format!("{} {:?}", entry.module, entry.options)).collect())
    }

    #[test]
    fn a_property_holds_bare_entries() {
        let text = r#"a.b.PlainLoginModule required password = "p\" username=x; // \101\t\q" userName='cdc';"#;
        let want = r#"PlainLoginModule {"password": "p\" username=x; // A\tq", "username": "cdc"}"#;
        assert_eq!(summary(text).unwrap(), [want]);
    }

    #[test]
    fn of_a_file_only_the_kafka_client_counts() {
        let text = "\u{feff}// Ours\r\nClient { Other optional password=\"zookeeper\"; };\r\n/* two\r\nlines */ KafkaClient {\r\n\
                    \tKrb5LoginModule REQUIRED useKeyTab=true\r\n\tkeyTab=/etc/a.keytab extension_poolId=\"7\"\r\n}";
        let want = r#"Krb5LoginModule {"extension_poolId": "7", "keytab": "/etc/a.keytab", "usekeytab": "true"}"#;
        assert_eq!(summary(text).unwrap(), [want]);
    }

    #[test]
    fn a_mistake_is_placed_by_its_line() {
        for (text, line, expected) in [
            ("M required\npassword=\"a\n\";", 2, "a closing quote"),
            ("M required password=two words;", 1, "name=\"value\", or ;"),
            ("M required password=;", 1, "a value after ="),
            ("KafkaClient {\nM required;\n", 3, "the name of a login module, or }"),
            ("\n/* M required;", 2, "the end of this comment"),
            ("}", 1, "the name of a login module"),
        ] {
            assert_eq!(summary(text), Err(Malformed { line, expected }), "{text}");
        }
    }
}
