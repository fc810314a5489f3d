//! Puts the statements of a poll together. Values reach them only through `Connection::constant`.

use super::database::{Connection, Select};
use super::subject::{Subject, Term};
use crate::model::RowKey;

/// Every dialect takes these, which cannot be said of `true` and `false`.
pub const ALWAYS: &str = "1 = 1";
pub const NEVER: &str = "1 = 0";

#[derive(Clone, Copy)]
pub struct Sql<'a> {
    pub connection: &'a dyn Connection,
    pub subject: &'a Subject,
}

impl Sql<'_> {
    fn operand(self, term: &Term) -> String {
        let fields = &self.subject.relation.fields;
        match term[..] {
            [place] => fields[place].operand.clone(),
            _ => format!("COALESCE({})", list(term.iter().map(|&place| fields[place].operand.clone()))),
        }
    }

    fn constant(self, term: &Term, text: &str) -> String {
        self.connection.constant(&self.subject.relation, term[0], text)
    }

    /// `=`, `>=` and `>`.
    fn operators(&self, term: &Term) -> &[String; 3] {
        &self.subject.relation.fields[term[0]].operators
    }

    pub fn compare(self, term: &Term, operator: &str, text: &str) -> String {
        format!("{} {operator} {}", self.operand(term), self.constant(term, text))
    }

    /// The rows that come after these values of the first terms.
    pub fn after(self, order: &[Term], values: &[String]) -> String {
        let order = &order[..order.len().min(values.len())];
        let Some((first, rest)) = order.split_first() else { return NEVER.into() };
        let [_, at_least, greater] = self.operators(first);
        if rest.is_empty() {
            return self.compare(first, greater, &values[0]);
        }
        if self.subject.relation.compares_rows && rest.iter().all(|term| self.operators(term)[2] == *greater) {
            let constants = order.iter().zip(values).map(|(term, text)| self.constant(term, text));
            return format!("({}) {greater} ({})", list(order.iter().map(|term| self.operand(term))), list(constants));
        }
        let [beyond, level] = [greater, &self.operators(first)[0]].map(|it| self.compare(first, it, &values[0]));
        let reached = self.compare(first, at_least, &values[0]);
        format!("{reached} AND ({beyond} OR ({level} AND {}))", self.after(rest, &values[1..]))
    }

    pub fn level(self, order: &[Term], values: &[String]) -> String {
        all(order.iter().zip(values).map(|(term, text)| self.compare(term, &self.operators(term)[0], text)))
    }

    /// The rows that have a place in the order of a poll.
    pub fn has_cursor(self) -> String {
        all(self.subject.cursor().iter().map(|term| format!("{} IS NOT NULL", self.operand(term))))
    }

    pub fn lacks_cursor(self) -> String {
        any(self.subject.cursor().iter().map(|term| format!("{} IS NULL", self.operand(term))))
    }

    /// The rows that have a cursor, and whose time, or else number, compares so.
    pub fn bounded(self, operator: &str, text: Option<&str>) -> String {
        match self.subject.cursor().first().zip(text) {
            Some((lead, text)) => all([self.compare(lead, operator, text), self.has_cursor()]),
            None => NEVER.into(),
        }
    }

    pub fn keys(self, keys: &[RowKey]) -> String {
        let order: Vec<Term> = self.subject.table.key.iter().map(|&place| vec![place]).collect();
        any(keys.iter().filter(|key| key.len() == order.len()).map(|key| self.level(&order, key)))
    }

    /// In no order.
    pub fn all_rows(self, condition: &str) -> String {
        self.statement(format!("FROM {} WHERE {condition}", self.subject.relation.from), None)
    }

    pub fn page(self, condition: &str, (order, descends): (&[Term], bool), limit: usize) -> String {
        let relation = &self.subject.relation;
        let hint = relation.key_hint.as_deref().filter(|_| order == self.subject.key_order()).unwrap_or_default();
        let order = list(order.iter().map(|term| self.operand(term) + if descends { " DESC" } else { "" }));
        self.statement(format!("FROM {} {hint} WHERE {condition} ORDER BY {order}", relation.from), Some(limit))
    }

    /// The row with the highest value.
    pub fn top(self, condition: &str, term: &Term) -> String {
        let (from, operand) = (&self.subject.relation.from, self.operand(term));
        let condition =
            all([condition.into()].into_iter().chain(self.subject.relation.fields[term[0]].settled.clone()));
        self.statement(format!("FROM {from} WHERE {condition} ORDER BY {operand} DESC"), Some(1))
    }

    fn statement(self, clauses: String, limit: Option<usize>) -> String {
        let columns = list(self.subject.relation.fields.iter().map(|field| field.selected.clone()));
        self.connection.statement(&Select { columns, clauses, limit })
    }
}

pub fn all(conditions: impl IntoIterator<Item = String>) -> String {
    joined(conditions, " AND ", ALWAYS)
}

pub fn any(conditions: impl IntoIterator<Item = String>) -> String {
    joined(conditions, " OR ", NEVER)
}

/// An operator's predicate may end in a comment.
pub fn predicate(text: Option<&str>) -> String {
    text.map_or(ALWAYS.into(), |text| format!("{text}\n"))
}

fn joined(conditions: impl IntoIterator<Item = String>, word: &str, neutral: &str) -> String {
    let parts: Vec<_> = conditions.into_iter().filter(|it| it != neutral).map(|it| format!("({it})")).collect();
    if parts.is_empty() { neutral.into() } else { parts.join(word) }
}

fn list(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}
