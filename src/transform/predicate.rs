//! The SQL condition of `where`, checked against a table once and then judged row by row, with SQL's three truth values.

use std::cmp::Ordering;

use sqlparser::ast::{self, BinaryOperator, Expr, UnaryOperator};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::Rules;
use super::compare::Order;
use crate::error::{Error, Result};
use crate::model::Value;

const LONGEST: usize = 32 << 10;

pub struct Predicate {
    root: Node,
    columns: Vec<usize>,
}

enum Node {
    Constant(Option<bool>),
    All(Vec<Node>),
    Any(Vec<Node>),
    Not(Box<Node>),
    /// Whether the inner condition has this truth value, which is never unknown itself.
    Is(Box<Node>, Option<bool>),
    IsNull(usize),
    Compare {
        column: usize,
        with: Operand,
        order: Order,
        accepts: fn(Ordering) -> bool,
    },
}

enum Operand {
    Column(usize),
    Constant(String),
}

impl Predicate {
    pub fn new(sql: &str, rules: Rules) -> Result<Self> {
        let mut compiler = Compiler { rules, columns: Vec::new() };
        if sql.len() > LONGEST {
            return Err(compiler.refuse(format!("it is longer than {LONGEST} bytes")));
        }
        let parsed = Parser::new(&PostgreSqlDialect {}).try_with_sql(sql).and_then(|mut parser| {
            let expr = parser.parse_expr()?;
            parser.expect_token(&Token::EOF).map(|_| expr)
        });
        let root = compiler.condition(&parsed.map_err(|error| compiler.refuse(error.to_string()))?, 0)?;
        compiler.columns.sort_unstable();
        compiler.columns.dedup();
        Ok(Self { root, columns: compiler.columns })
    }

    /// None if the source did not send a value that the condition reads.
    pub fn holds(&self, row: &[Value]) -> Option<bool> {
        self.columns.iter().all(|&place| row[place] != Value::Absent).then(|| self.root.judge(row) == Some(true))
    }
}

impl Node {
    fn judge(&self, row: &[Value]) -> Option<bool> {
        let text = |place: usize| if let Value::Text(text) = row[place] { Some(text) } else { None };
        match self {
            Self::Constant(truth) => *truth,
            Self::All(nodes) | Self::Any(nodes) => {
                let decisive = matches!(self, Self::Any(_));
                let mut otherwise = Some(!decisive);
                for node in nodes {
                    match node.judge(row) {
                        Some(truth) if truth == decisive => return Some(decisive),
                        Some(_) => {}
                        None => otherwise = None,
                    }
                }
                otherwise
            }
            Self::Not(node) => node.judge(row).map(|truth| !truth),
            Self::Is(node, truth) => Some(node.judge(row) == *truth),
            Self::IsNull(place) => Some(text(*place).is_none()),
            Self::Compare { column, with, order, accepts } => {
                let other = match with {
                    Operand::Column(place) => text(*place)?,
                    Operand::Constant(constant) => constant.as_bytes(),
                };
                Some(accepts(order.compare(text(*column)?, other)))
            }
        }
    }

    fn negated(self, negated: bool) -> Self {
        if negated { Self::Not(Box::new(self)) } else { self }
    }
}

struct Compiler<'a> {
    rules: Rules<'a>,
    columns: Vec<usize>,
}

impl Compiler<'_> {
    fn condition(&mut self, expr: &Expr, depth: usize) -> Result<Node> {
        if depth > 100 {
            return Err(self.refuse("it is nested more than 100 deep"));
        }
        let mut inner = |expr| self.condition(expr, depth + 1);
        Ok(match expr {
            Expr::Nested(expr) => inner(expr)?,
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => inner(expr)?.negated(true),
            Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                let (mut rest, mut nodes) = (expr, Vec::new());
                while let Expr::BinaryOp { left, op: same, right } = rest
                    && same == op
                {
                    nodes.push(inner(right)?);
                    rest = left;
                }
                nodes.push(inner(rest)?);
                nodes.reverse();
                if *op == BinaryOperator::And { Node::All(nodes) } else { Node::Any(nodes) }
            }
            Expr::IsTrue(expr) => Node::Is(Box::new(inner(expr)?), Some(true)),
            Expr::IsFalse(expr) => Node::Is(Box::new(inner(expr)?), Some(false)),
            Expr::IsNotTrue(expr) => Node::Is(Box::new(inner(expr)?), Some(true)).negated(true),
            Expr::IsNotFalse(expr) => Node::Is(Box::new(inner(expr)?), Some(false)).negated(true),
            Expr::IsNull(operand) | Expr::IsNotNull(operand) => match self.column(operand)? {
                Some(place) => Node::IsNull(place),
                None => Node::Is(Box::new(self.condition(operand, depth + 1)?), None),
            }
            .negated(matches!(expr, Expr::IsNotNull(_))),
            Expr::BinaryOp { left, op, right } => self.comparison(left, op, right)?,
            Expr::In { expr, target: ast::InTarget::List(list), negated, .. } => {
                let equals = list.iter().map(|item| self.comparison(expr, &BinaryOperator::Eq, item));
                Node::Any(equals.collect::<Result<_>>()?).negated(*negated)
            }
            Expr::Between { expr, negated, low, high } => Node::All(vec![
                self.comparison(expr, &BinaryOperator::GtEq, low)?,
                self.comparison(expr, &BinaryOperator::LtEq, high)?,
            ])
            .negated(*negated),
            Expr::Value(ast::ValueWithSpan { value: ast::Value::Boolean(truth), .. }) => Node::Constant(Some(*truth)),
            _ => match self.column(expr)? {
                Some(column) if Order::of(&self.rules.table.columns[column]) == Some(Order::Bool) => Node::Compare {
                    column,
                    with: Operand::Constant("t".into()),
                    order: Order::Bool,
                    accepts: Ordering::is_eq,
                },
                _ => return Err(self.refuse("a part of it is not a condition that is understood")),
            },
        })
    }

    fn comparison(&mut self, left: &Expr, op: &BinaryOperator, right: &Expr) -> Result<Node> {
        type Test = fn(Ordering) -> bool;
        let (forwards, backwards): (Test, Test) = match op {
            BinaryOperator::Eq => (Ordering::is_eq, Ordering::is_eq),
            BinaryOperator::NotEq => (Ordering::is_ne, Ordering::is_ne),
            BinaryOperator::Lt => (Ordering::is_lt, Ordering::is_gt),
            BinaryOperator::LtEq => (Ordering::is_le, Ordering::is_ge),
            BinaryOperator::Gt => (Ordering::is_gt, Ordering::is_lt),
            BinaryOperator::GtEq => (Ordering::is_ge, Ordering::is_le),
            _ => return Err(self.refuse(format!("the operator {op} is not understood"))),
        };
        let (column, other, accepts) = match (self.column(left)?, self.column(right)?) {
            (Some(column), _) => (column, right, forwards),
            (None, Some(column)) => (column, left, backwards),
            (None, None) => return Err(self.refuse("a comparison needs a plain column on one side")),
        };
        let columns = &self.rules.table.columns;
        let (name, kind) = (&columns[column].name, &columns[column].source_type.name);
        let by_order = !matches!(op, BinaryOperator::Eq | BinaryOperator::NotEq);
        let order =
            Order::of(&columns[column]).filter(|&order| !(by_order && order == Order::Unordered)).ok_or_else(|| {
                self.refuse(format!("{name:?} is of type {kind}, which cannot be compared with {op} here"))
            })?;
        let with = match (self.column(other)?, constant(other)) {
            (Some(place), _) if Order::of(&columns[place]) == Some(order) => Some(Operand::Column(place)),
            (None, Some(None)) => return Ok(Node::Constant(None)),
            (None, Some(Some(text))) => order.constant(&text).map(Operand::Constant),
            _ => None,
        };
        let with = with.ok_or_else(|| {
            self.refuse(format!("{name:?} is compared with something that is no constant or column of type {kind}"))
        })?;
        Ok(Node::Compare { column, with, order, accepts })
    }

    /// The column's place, if the expression is one. A name without quotes is folded to lower case, as in SQL.
    fn column(&mut self, expr: &Expr) -> Result<Option<usize>> {
        let name = match expr {
            Expr::Nested(expr) => return self.column(expr),
            Expr::Identifier(name) if name.quote_style.is_some() => name.value.clone(),
            Expr::Identifier(name) => name.value.to_ascii_lowercase(),
            _ => return Ok(None),
        };
        let place = self.rules.identity_column("where", &name)?;
        self.columns.push(place);
        Ok(Some(place))
    }

    fn refuse(&self, reason: impl AsRef<str>) -> Error {
        Error::settings(
            format!("the `where` of {} cannot be used: {}", self.rules.table.name, reason.as_ref()),
            "compare columns with constants or each other, using =, <>, <, <=, >, >=, IN, BETWEEN, IS NULL, AND, OR and NOT",
        )
    }
}

/// The text of a constant, or `Some(None)` for NULL.
fn constant(expr: &Expr) -> Option<Option<String>> {
    let value = match expr {
        Expr::Nested(expr) => return constant(expr),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
            return Some(constant(expr)?.map(|text| format!("-{text}")));
        }
        Expr::Value(value) => value,
        Expr::TypedString(typed) => &typed.value,
        _ => return None,
    };
    match &value.value {
        ast::Value::Null => Some(None),
        ast::Value::Boolean(truth) => Some(Some(truth.to_string())),
        ast::Value::Number(text, _) | ast::Value::SingleQuotedString(text) | ast::Value::EscapedStringLiteral(text) => {
            Some(Some(text.clone()))
        }
        _ => None,
    }
}
