//! `check --migration`: what each statement of a file would do to topics and consumers.

use std::path::Path;

use serde_json::json;

use super::{Exit, terminal};
use crate::check::migration::{self, Statement};
use crate::config::Source;
use crate::error::Result;
use crate::stats::units::{printable, several};

const NEEDS_ATTENTION: u8 = 3;

pub fn run(source: &Source, path: &Path, as_json: bool) -> Result<Exit> {
    let statements = migration::judge(path, &source.load()?)?;
    let grave = statements.iter().filter(|statement| statement.verdict.needs_attention()).count();
    let printed = if as_json {
        let verdict = statements.iter().map(|statement| statement.verdict).max();
        terminal::print_json(&json!({"verdict": verdict, "needs_attention": grave, "statements": statements}))
    } else {
        let lines: String = statements.iter().map(lines).collect();
        let all = several(statements.len(), "statement");
        terminal::print(format_args!("{lines}\n{all}, {grave} to look at before the migration; none was run"))
    };
    if grave > 0 { Ok(Exit(NEEDS_ATTENTION)) } else { printed.map(|()| Exit::DONE) }
}

fn lines(Statement { line, statement, verdict, effects }: &Statement) -> String {
    let mut text = format!("{:14} line {line}: {}\n", verdict.name(), printable(statement));
    for effect in effects {
        text += &format!("{:15}{}\n", "", printable(&effect.text));
        text.extend(effect.fix.iter().map(|fix| format!("{:17}fix: {}\n", "", printable(fix))));
    }
    text
}
