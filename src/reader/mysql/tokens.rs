//! Splits a statement into words. It knows no grammar, so no valid statement is too new for it.

/// Whatever a statement says of tables comes long before this many.
const MOST: usize = 100_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Word(&'a str),
    /// Between backticks or double quotes, which may stand for a name too.
    Quoted(String),
    Text,
    Sign(char),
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
            Self::Text | Self::Sign(_) => None,
        }
    }
}

pub fn split(mut rest: &str) -> Vec<Token<'_>> {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii();
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next().filter(|_| tokens.len() < MOST) {
        let past = |end: &str| rest.split_once(end).map_or("", |(_, after)| after);
        let is_remark = rest.strip_prefix("--").is_some_and(|after| after.starts_with(|c: char| c <= ' '));
        rest = if let Some(code) = rest.strip_prefix("/*!").or(rest.strip_prefix("/*M!")) {
            // The server has blanked out the mark of any such comment that it did not run.
            code.trim_start_matches(|c: char| c.is_ascii_digit())
        } else if let Some(after) = rest.strip_prefix("*/") {
            after
        } else if rest.starts_with("/*") {
            past("*/")
        } else if first == '#' || is_remark {
            past("\n")
        } else if matches!(first, '`' | '"' | '\'') {
            let (content, after) = quoted(&rest[1..], first);
            tokens.push(if first == '\'' { Token::Text } else { Token::Quoted(content) });
            after
        } else if is_in_word(first) {
            let (word, after) = rest.split_at(rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()));
            tokens.push(Token::Word(word));
            after
        } else {
            tokens.extend((first > ' ').then_some(Token::Sign(first)));
            &rest[1..]
        };
    }
    tokens
}

fn quoted(text: &str, quote: char) -> (String, &str) {
    let (mut content, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next() {
        let escapes = (c == '\\' && quote != '`') || (c == quote && chars.as_str().starts_with(quote));
        if c == quote && !escapes {
            break;
        }
        content.extend(if escapes { chars.next() } else { Some(c) }.filter(|_| quote != '\''));
    }
    (content, chars.as_str())
}
