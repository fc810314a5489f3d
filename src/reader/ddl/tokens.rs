//! Splits a statement into words, as the server did that ran it. It knows no grammar. Pure.

use std::ops::Range;

/// The rest of a longer statement is not read.
const MOST: usize = 100_000;

/// Bits of `sql_mode`.
const ANSI_QUOTES: u64 = 1 << 2;
const MSSQL: u64 = 1 << 10;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;

/// What the meaning of a statement depends on, beside its text.
#[derive(Clone, Copy, Debug, Default)]
pub struct Context<'a> {
    /// The session's default database, or on PostgreSQL its first schema.
    pub database: &'a str,
    pub is_postgres: bool,
    pub is_mariadb: bool,
    /// The server takes the names of tables in any letter case.
    pub folds_names: bool,
    pub sql_mode: u64,
    /// The statement may not have done what it seems to say: it ended with an error, or its settings are not known.
    pub is_in_doubt: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Word(&'a str),
    /// A name in quotes, which is never a keyword.
    Quoted(String),
    /// With its quotes.
    Text(&'a str),
    Sign(char),
    /// Stands last, for a quote or a comment without an end, or for the rest of a very long statement.
    Unread,
}

impl Token<'_> {
    pub fn is(&self, word: &str) -> bool {
        matches!(self, Self::Word(own) if own.eq_ignore_ascii_case(word))
    }

    pub fn is_any(&self, words: &str) -> bool {
        words.split(' ').any(|word| self.is(word))
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Word(word) => Some(word),
            Self::Quoted(name) => Some(name),
            Self::Text(_) | Self::Sign(_) | Self::Unread => None,
        }
    }
}

pub fn split<'a>(text: &'a str, context: &Context<'_>) -> Vec<Token<'a>> {
    let mut tokens: Vec<_> = Lexer::new(text, context).take(MOST + 1).map(|(_, token)| token).collect();
    if let Some(last) = tokens.get_mut(MOST) {
        *last = Token::Unread;
    }
    tokens.pop_if(|last| *last == Token::Sign(';'));
    tokens
}

/// Gives each token with the range of its bytes.
pub struct Lexer<'a> {
    length: usize,
    rest: &'a str,
    context: Context<'static>,
    /// Within a comment whose text MySQL runs.
    in_versioned: bool,
}

/// A token unless it was a comment or a space, and what follows it.
type Step<'a> = (Option<Token<'a>>, &'a str);

impl<'a> Iterator for Lexer<'a> {
    type Item = (Range<usize>, Token<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (first, start) = (self.rest.chars().next()?, self.length - self.rest.len());
            let step = if self.context.is_postgres { self.of_postgres(first) } else { self.of_mysql(first) };
            let (token, rest) = step.unwrap_or((Some(Token::Unread), ""));
            self.rest = rest;
            if let Some(token) = token {
                return Some((start..self.length - rest.len(), token));
            }
        }
    }
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, context: &Context<'_>) -> Self {
        Self { length: text.len(), rest: text, context: Context { database: "", ..*context }, in_versioned: false }
    }

    fn of_mysql(&mut self, first: char) -> Option<Step<'a>> {
        let (rest, Context { is_mariadb, sql_mode, .. }) = (self.rest, self.context);
        let is_remark = rest.strip_prefix("--").is_some_and(|after| after.chars().next().is_none_or(|c| c <= ' '));
        let quotes_name = match first {
            '"' => sql_mode & ANSI_QUOTES != 0,
            '[' => is_mariadb && sql_mode & MSSQL != 0,
            other => other == '`',
        };
        if let Some(code) = rest.strip_prefix("/*!").or(rest.strip_prefix("/*M!").filter(|_| is_mariadb)) {
            // The server has blanked out the mark of any such comment that it did not run.
            self.in_versioned = true;
            let digits = code.bytes().take(6).take_while(u8::is_ascii_digit).count();
            Some((None, if digits < 5 { code } else { &code[digits..] }))
        } else if let Some(after) = rest.strip_prefix("*/").filter(|_| self.in_versioned) {
            self.in_versioned = false;
            Some((None, after))
        } else if let Some(comment) = rest.strip_prefix("/*") {
            comment.split_once("*/").map(|(_, after)| (None, after))
        } else if first == '#' || is_remark {
            Some((None, rest.split_once('\n').map_or("", |(_, after)| after)))
        } else if quotes_name {
            self.name(if first == '[' { "]" } else { &rest[..1] })
        } else if matches!(first, '"' | '\'') {
            Some(self.text(quoted(&rest[1..], &rest[..1], sql_mode & NO_BACKSLASH_ESCAPES == 0)?.1))
        } else {
            Some(self.plain(first))
        }
    }

    fn of_postgres(&mut self, first: char) -> Option<Step<'a>> {
        let rest = self.rest;
        let tag = rest.strip_prefix('$').and_then(|after| after.split_once('$')).map(|(tag, _)| tag);
        let tag = tag.filter(|tag| tag.chars().all(is_in_word) && !tag.starts_with(|c: char| c.is_ascii_digit()));
        if rest.starts_with("/*") {
            // Comments nest.
            let (bytes, mut place, mut depth) = (rest.as_bytes(), 2, 1);
            while depth > 0 {
                let step = match bytes.get(place..place + 2)? {
                    b"/*" => 1,
                    b"*/" => -1,
                    _ => 0,
                };
                (depth, place) = (depth + step, place + if step == 0 { 1 } else { 2 });
            }
            Some((None, &rest[place..]))
        } else if rest.starts_with("--") {
            Some((None, rest.split_once(['\n', '\r']).map_or("", |(_, after)| after)))
        } else if let Some(tag) = tag {
            let (mark, body) = rest.split_at(tag.len() + 2);
            Some(self.text(body.split_once(mark)?.1))
        } else if first == '"' {
            self.name("\"")
        } else if first == '\'' {
            Some(self.text(quoted(&rest[1..], "'", false)?.1))
        } else if rest.starts_with("E'") || rest.starts_with("e'") {
            Some(self.text(quoted(&rest[2..], "'", true)?.1))
        } else {
            Some(self.plain(first))
        }
    }

    fn name(&self, end: &str) -> Option<Step<'a>> {
        let (name, after) = quoted(&self.rest[1..], end, false)?;
        Some((Some(Token::Quoted(name.replace(&end.repeat(2), end))), after))
    }

    fn text(&self, after: &'a str) -> Step<'a> {
        (Some(Token::Text(&self.rest[..self.rest.len() - after.len()])), after)
    }

    fn plain(&self, first: char) -> Step<'a> {
        if !is_in_word(first) {
            return ((first > ' ').then_some(Token::Sign(first)), &self.rest[1..]);
        }
        let (word, after) = self.rest.split_at(self.rest.find(|c| !is_in_word(c)).unwrap_or(self.rest.len()));
        (Some(Token::Word(word)), after)
    }
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii()
}

/// What stands before the closing quote, and what follows that quote.
fn quoted<'a>(text: &'a str, end: &str, has_escapes: bool) -> Option<(&'a str, &'a str)> {
    let (bytes, end, mut place) = (text.as_bytes(), end.as_bytes()[0], 0);
    loop {
        place += match *bytes.get(place)? {
            b'\\' if has_escapes => 2,
            byte if byte != end => 1,
            _ if bytes.get(place + 1) == Some(&end) => 2,
            _ => return Some((&text[..place], &text[place + 1..])),
        };
    }
}
