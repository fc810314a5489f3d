//! A cursor over the words of a statement. Pure.

use super::tokens::{Context, Token};
use crate::model::TableName;

#[derive(Clone, Copy)]
pub struct Words<'a> {
    pub rest: &'a [Token<'a>],
    pub context: Context<'a>,
}

impl<'a> Words<'a> {
    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    /// Passes these words if they all come next.
    pub fn take(&mut self, words: &str) -> bool {
        let found =
            words.split(' ').enumerate().all(|(place, word)| self.rest.get(place).is_some_and(|token| token.is(word)));
        self.rest = &self.rest[if found { words.split(' ').count() } else { 0 }..];
        found
    }

    pub fn take_any(&mut self, words: &str) -> bool {
        words.split(' ').any(|word| self.take(word))
    }

    pub fn take_sign(&mut self, sign: char) -> bool {
        self.rest.first() == Some(&Token::Sign(sign)) && self.take_token().is_some()
    }

    pub fn take_token(&mut self) -> Option<&'a Token<'a>> {
        self.rest.split_off_first()
    }

    pub fn has(&self, words: &str) -> bool {
        self.rest.iter().any(|token| token.is_any(words))
    }

    /// What follows the first place of this word.
    pub fn after(self, word: &str) -> Option<Self> {
        Some(Self { rest: self.rest.splitn(2, |token| token.is(word)).nth(1)?, ..self })
    }

    /// None also if the name is not known for sure.
    pub fn table(&mut self) -> Option<TableName> {
        let (schema, table, rest) = match self.rest {
            [schema, Token::Sign('.'), table, rest @ ..] => (self.name(schema)?, self.name(table)?, rest),
            [Token::Sign('.'), table, rest @ ..] | [table, rest @ ..] => {
                (self.context.database.to_owned(), self.name(table)?, rest)
            }
            [] => return None,
        };
        let is_sure = |name: &str| !name.is_empty() && !name.contains(char::REPLACEMENT_CHARACTER);
        (is_sure(&schema) && is_sure(&table)).then_some(())?;
        self.rest = rest;
        let fold = |name: String| if self.context.folds_names { name.to_lowercase() } else { name };
        Some(TableName::new(fold(schema), fold(table)))
    }

    /// PostgreSQL puts a name without quotes into lower case, and cuts every name to 63 bytes.
    fn name(&self, token: &Token<'_>) -> Option<String> {
        let mut name = token.name()?.to_owned();
        if self.context.is_postgres {
            if matches!(token, Token::Word(_)) {
                name.make_ascii_lowercase();
            }
            while name.len() > 63 {
                name.pop();
            }
        }
        Some(name)
    }

    /// MariaDB lets the table's name stand before it.
    pub fn column(&mut self) -> Option<String> {
        self.take_sign('.');
        loop {
            let token = self.take_token()?;
            let name = self.name(token)?;
            if !self.take_sign('.') {
                return Some(name);
            }
        }
    }

    /// Passes a pair of brackets if one comes next, and returns what is between them.
    pub fn brackets(&mut self) -> Option<Self> {
        let (inner, mut depth) = (self.rest.strip_prefix(&[Token::Sign('(')])?, 1);
        let end = inner.iter().position(|token| {
            depth += nesting(token);
            depth == 0
        })?;
        self.rest = &inner[end + 1..];
        Some(Self { rest: &inner[..end], ..*self })
    }

    /// The parts between the commas that are outside brackets.
    pub fn clauses(self) -> impl Iterator<Item = Self> {
        let mut depth = 0;
        let parts = self.rest.split(move |token| {
            depth += nesting(token);
            depth == 0 && *token == Token::Sign(',')
        });
        parts.map(move |rest| Self { rest, ..self })
    }

    /// Passes all that comes before the first of these words outside brackets, and returns it.
    pub fn until(&mut self, words: &str) -> Self {
        let mut depth = 0;
        let end = self.rest.iter().position(|token| {
            depth += nesting(token);
            depth == 0 && token.is_any(words)
        });
        let (passed, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest;
        Self { rest: passed, ..*self }
    }

    pub fn starts_with_any(&self, words: &str) -> bool {
        self.rest.first().is_some_and(|first| first.is_any(words))
    }

    /// As SQL, without comments.
    pub fn text(&self) -> String {
        let (mut text, mut after_word) = (String::new(), false);
        for token in self.rest {
            let is_word = matches!(token, Token::Word(_) | Token::Quoted(_));
            text.extend((after_word && is_word).then_some(' '));
            match token {
                Token::Word(word) | Token::Text(word) => text += word,
                Token::Quoted(name) => text += &format!("\"{}\"", name.replace('"', "\"\"")),
                Token::Sign(sign) => text.push(*sign),
                Token::Unread => {}
            }
            after_word = is_word || *token == Token::Sign(')');
        }
        text
    }

    /// Passes MariaDB's limit on the wait for a lock.
    pub fn skip_wait(&mut self) {
        if self.take("WAIT") {
            self.take_token();
        }
        self.take("NOWAIT");
    }
}

fn nesting(token: &Token<'_>) -> i32 {
    i32::from(matches!(token, Token::Sign('(' | '['))) - i32::from(matches!(token, Token::Sign(')' | ']')))
}
