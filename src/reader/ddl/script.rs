//! Cuts a script into its statements, as `psql` and `mysql` do.

use super::tokens::{Context, Lexer, Token};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece<'a> {
    /// Counted from 1.
    pub line: usize,
    /// Without the comments around it.
    pub text: &'a str,
}

pub fn pieces<'a>(script: &'a str, context: &Context<'_>) -> Vec<Piece<'a>> {
    let (mut pieces, mut rest, mut line, mut delimiter) = (Vec::new(), script, 1, ";");
    while let Some((first, token)) = Lexer::new(rest, context).next() {
        // The words of `/*!40101 … */` need that comment's beginning.
        let opening = rest[..first.start].rfind("/*").filter(|&at| {
            let comment = &rest[at..first.start];
            !context.is_postgres
                && (comment.starts_with("/*!") || comment.starts_with("/*M!"))
                && !comment.contains("*/")
        });
        let (before, text) = rest.split_at(opening.unwrap_or(first.start));
        line += before.matches('\n').count();
        let line_end = text.find('\n').unwrap_or(text.len());
        let (end, next) = if !context.is_postgres && opening.is_none() && token.is("DELIMITER") {
            delimiter = text[..line_end].split_whitespace().nth(1).unwrap_or(";");
            (0, line_end)
        } else if token == Token::Sign('\\') {
            (line_end, line_end)
        } else {
            let end = end_of_statement(text, delimiter, context);
            end.map_or((text.len(), text.len()), |end| (end, end + delimiter.len()))
        };
        pieces.extend(Some(Piece { line, text: text[..end].trim_end() }).filter(|piece| !piece.text.is_empty()));
        line += text[..next].matches('\n').count();
        rest = &text[next..];
    }
    pieces
}

fn end_of_statement(text: &str, delimiter: &str, context: &Context<'_>) -> Option<usize> {
    let (mut depth, mut is_routine, mut is_table, mut previous) = (0, false, false, Token::Unread);
    let creates = Lexer::new(text, context).next().is_some_and(|(_, first)| first.is("CREATE"));
    for (range, token) in Lexer::new(text, context) {
        if matches!(token, Token::Word(_) | Token::Sign(_)) && (depth <= 0 || delimiter != ";") {
            let mut places = range.filter(|&at| text.is_char_boundary(at));
            if let Some(end) = places.find(|&at| text[at..].starts_with(delimiter)) {
                return Some(end);
            }
        }
        is_table |= token.is_any("TABLE VIEW INDEX TYPE");
        is_routine |= creates && !is_table && token.is_any("FUNCTION PROCEDURE TRIGGER EVENT");
        // The body of a routine or a rule has statements of its own.
        depth += match token {
            Token::Sign('(') if context.is_postgres => 1,
            Token::Sign(')') if context.is_postgres => -1,
            _ if !is_routine || previous == Token::Sign('.') => 0,
            _ if previous.is("END") => i32::from(token.is_any("IF LOOP WHILE REPEAT")),
            _ => i32::from(token.is_any("BEGIN CASE")) - i32::from(token.is("END")),
        };
        previous = token;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(script: &str, is_postgres: bool) -> Vec<(usize, &str)> {
        let context = Context { is_postgres, ..Context::default() };
        pieces(script, &context).into_iter().map(|piece| (piece.line, piece.text)).collect()
    }

    #[test]
    fn a_semicolon_in_quotes_comments_and_bodies_ends_nothing() {
        let script = "/* a; /* b; */ c; */ do $x$ ; $$ $x$;\r\n-- d;\r\n\\set a ;\r\nselect e'\\';', \";\";;last";
        let wanted = [(1, "do $x$ ; $$ $x$"), (3, "\\set a ;"), (4, "select e'\\';', \";\""), (4, "last")];
        assert_eq!(cut(script, true), wanted);
        let routine = "create procedure p() begin if a then b; end if; case c when 1 then d; end case; end";
        let script = format!("{routine};\nDELIMITER $$\nx; y$$\ndelimiter ;\n/*!40101 set a = ';' */;");
        assert_eq!(cut(&script, false), [(1, routine), (3, "x; y"), (5, "/*!40101 set a = ';' */")]);
    }

    proptest::proptest! {
        #[test]
        fn no_text_makes_it_panic(
            script in "(alter table t |create table t |add |delimiter |enum|default |/\\*|\\*/|[-a$é'\"`;,()\\\\ \n!])*",
            is_postgres: bool,
        ) {
            let context = Context { database: "d", is_postgres, ..Context::default() };
            pieces(&script, &context).iter().for_each(|piece| drop(super::super::parse(piece.text, &context)));
        }
    }
}
