//! A message of Debezium's topic of schema changes. Its connector for PostgreSQL has no such topic, so that database
//! gets the form of MySQL's.

use super::destination::Binder;
use super::node::{Event, Fact, Node, Record, Slot};
use super::plan::mismatch;
use super::schema::{Datum, Kind, Schema};
use super::transforms::{self, Chain};
use super::{source, stream};
use crate::config::{FormatSettings, Key};
use crate::error::Result;
use crate::formatter::bindings::Bindings;
use crate::formatter::topic;
use crate::model::{Dialect, Messages, Outline, OutlineColumn, Provenance, SchemaChange, SchemaChangeKind};

/// The constants of `java.sql.Types`, by the names of both databases. Any other type is `OTHER`.
const JDBC_TYPES: [(i64, &str); 18] = [
    (-7, "bit"),
    (-6, "tinyint,int1"),
    (-5, "bigint,int8,serial"),
    (-3, "varbinary"),
    (-2, "binary,bytea"),
    (1, "char,character,enum,set"),
    (2, "numeric"),
    (3, "decimal,dec,fixed"),
    (4, "int,integer,mediumint,int3,int4,year"),
    (5, "smallint,int2"),
    (6, "float"),
    (7, "real"),
    (8, "double,double precision"),
    (12, "varchar,character varying,tinytext,text,mediumtext,longtext"),
    (16, "bool,boolean"),
    (91, "date"),
    (92, "time,time without time zone"),
    (93, "datetime,timestamp without time zone"),
];

pub fn write(
    change: &SchemaChange,
    name: &str,
    provenance: Option<&Provenance>,
    settings: &FormatSettings<'_>,
    bindings: &mut dyn Bindings,
    out: &mut Messages,
) -> Result<()> {
    let (now, transaction) = (stream::now(), change.transaction);
    let times = transforms::times(&settings.debezium.transforms, now / 1_000_000);
    let mut chain = Chain::new(&settings.debezium.transforms, &times);
    let record =
        chain.apply(record(change, name, settings), None).map_err(|why| mismatch(&format!("topic {name}"), why))?;
    let Some(record) = record else { return Ok(()) };
    let want = topic::other(&record.topic, Some(1), settings);
    let destination = Binder::new(settings, bindings, &Key::Row, false).bind(record, &want)?;
    let event = Event {
        xid: transaction.map(|transaction| transaction.id),
        lsn: if transaction.is_some() { change.position.change.0 } else { change.position.commit.0 },
        committed: transaction.map_or(now, |transaction| transaction.committed_at.saturating_mul(1000)),
        provenance,
        now,
        ..Event::default()
    };
    let message =
        destination.write(&event, None, change.position, out).map_err(|why| mismatch(&format!("topic {name}"), why))?;
    out.list.push(message);
    Ok(())
}

fn record(change: &SchemaChange, topic: &str, settings: &FormatSettings<'_>) -> Record {
    let (mut name, is_mysql) = (change.table.clone(), settings.dialect == Dialect::Mysql);
    let kind = match change.kind {
        SchemaChangeKind::Snapshot | SchemaChangeKind::Create => "CREATE",
        SchemaChangeKind::Alter => "ALTER",
        SchemaChangeKind::Drop => "DROP",
    };
    let quoted = |mark: &str| {
        [&name.schema, &name.table].map(|part| format!("{mark}{}{mark}", part.replace(mark, &mark.repeat(2)))).join(".")
    };
    let ddl = change
        .statement
        .clone()
        .map(|text| if is_mysql && kind == "DROP" { format!("DROP TABLE {}", quoted("`")) } else { text });
    let after = change.after.as_ref().map_or(Datum::Null, |outline| table(outline, is_mysql));
    let mut changes = vec![Datum::List(vec![Datum::text(kind), Datum::text(quoted("\"")), after])];
    // For CREATE INDEX and DROP INDEX it names no table.
    let verb = ddl.as_ref().and_then(|text| text.split_whitespace().next()).map(str::to_lowercase);
    if kind == "ALTER" && matches!(verb.as_deref(), Some("create" | "drop")) {
        changes.clear();
        name.table.clear();
    }
    let (database, schema) = match is_mysql {
        true => (name.schema.clone(), None),
        false => (settings.debezium.database.clone().unwrap_or_default(), Some(name.schema.clone())),
    };
    let optional = |value: Option<String>| Node::Leaf(Kind::String.optional(), Slot::Constant(text(value)));
    let named = |what: &str, fields: Vec<(&str, Node)>| {
        Some(Node::of_fields(
            Some(format!("io.debezium.connector.{}.SchemaChange{what}", source::connector(settings))),
            Some(1),
            fields,
        ))
    };
    let fields = vec![
        ("source", source::block(&name, settings)),
        ("ts_ms", Node::fact(Kind::Int64.required(), Fact::Now(1_000_000))),
        ("databaseName", Node::text(&database, true)),
        ("schemaName", optional(schema)),
        ("ddl", optional(ddl)),
        ("tableChanges", Node::Leaf(changes_schema(), Slot::Constant(Datum::List(changes)))),
    ];
    let key = named("Key", vec![("databaseName", Node::text(&database, false))]);
    Record { topic: topic.into(), key, value: named("Value", fields), headers: Vec::new(), emptied_by: None }
}

fn changes_schema() -> Schema {
    let (text, texts) = (|| Kind::String.optional(), || Kind::Array(Kind::String.required().into()).optional());
    let named = |name: &str, kind: Kind| kind.named(&format!("io.debezium.connector.schema.{name}"));
    let column = Kind::of_fields([
        ("name", Kind::String.required()),
        ("jdbcType", Kind::Int32.required()),
        ("nativeType", Kind::Int32.optional()),
        ("typeName", Kind::String.required()),
        ("typeExpression", text()),
        ("charsetName", text()),
        ("length", Kind::Int32.optional()),
        ("scale", Kind::Int32.optional()),
        ("position", Kind::Int32.required()),
        ("optional", Kind::Boolean.optional()),
        ("autoIncremented", Kind::Boolean.optional()),
        ("generated", Kind::Boolean.optional()),
        ("comment", text()),
        ("defaultValueExpression", text()),
        ("enumValues", texts()),
    ]);
    let table = Kind::of_fields([
        ("defaultCharsetName", text()),
        ("primaryKeyColumnNames", texts()),
        ("columns", Kind::Array(named("Column", column).into()).required()),
        ("comment", text()),
    ]);
    let change = [
        ("type", Kind::String.required()),
        ("id", Kind::String.required()),
        ("table", named("Table", table).optional(true)),
    ];
    Kind::Array(named("Change", Kind::of_fields(change)).into()).required()
}

fn text(value: Option<impl Into<String>>) -> Datum<'static> {
    value.map_or(Datum::Null, Datum::text)
}

fn table(outline: &Outline, is_mysql: bool) -> Datum<'static> {
    let columns = (1..).zip(&outline.columns).map(|(position, own)| column(own, position, outline, is_mysql));
    let key = outline.key.iter().map(Datum::text).collect();
    Datum::List(vec![text(outline.charset.as_ref()), Datum::List(key), Datum::List(columns.collect()), Datum::Null])
}

fn column(column: &OutlineColumn, position: i64, table: &Outline, is_mysql: bool) -> Datum<'static> {
    let sql = column.written.as_ref().unwrap_or(&column.sql_type);
    let (head, rest) = sql.split_once('(').unwrap_or((sql, ""));
    let (inside, tail) = rest.rsplit_once(')').unwrap_or_default();
    let (name, numbers): (_, Vec<i64>) =
        (format!("{head}{tail}"), inside.split(',').map_while(|it| it.parse().ok()).collect());
    let plain = name.trim_end_matches(" unsigned");
    let jdbc_type = match JDBC_TYPES.iter().find(|(_, names)| names.split(',').any(|known| known == plain)) {
        Some(&(number, _)) => number,
        None if plain.ends_with("[]") => 2003,
        None if plain.ends_with("blob") => 2004,
        None if plain.starts_with("timestamp") => 2014,
        None => 1111,
    };
    let list = column
        .sql_type
        .split_once("('")
        .filter(|_| matches!(plain, "enum" | "set"))
        .and_then(|(_, it)| it.strip_suffix("')"));
    let labels: Option<Vec<_>> =
        list.map(|list| list.split("','").map(|label| Datum::text(format!("'{label}'"))).collect());
    let (length, scale) = match &labels {
        Some(labels) => (Some(if plain == "set" { 2 * labels.len() as i64 - 1 } else { 1 }), None),
        None if is_mysql && matches!(jdbc_type, 2 | 3) => {
            (numbers.first().copied().or(Some(10)), numbers.get(1).copied().or(Some(0)))
        }
        None => (numbers.first().copied(), numbers.get(1).copied()),
    };
    let charset = column.charset.as_ref().or(table.charset.as_ref()).filter(|_| matches!(jdbc_type, 1 | 12));
    let default =
        column.default.as_deref().map(|sql| match sql.strip_prefix('\'').and_then(|it| it.strip_suffix('\'')) {
            Some(constant) => constant.replace("''", "'"),
            None if ["current_timestamp", "now("].iter().any(|now| sql.to_lowercase().starts_with(now)) => {
                "1970-01-01 00:00:00".into()
            }
            None => sql.into(),
        });
    let number = |number: Option<i64>| number.map_or(Datum::Null, Datum::Int);
    Datum::List(vec![
        Datum::text(&column.name),
        Datum::Int(jdbc_type),
        Datum::Null,
        Datum::text(name.to_uppercase()),
        Datum::text(name.to_uppercase()),
        text(charset),
        number(length),
        number(scale),
        Datum::Int(position),
        Datum::Bool(!column.required),
        Datum::Bool(column.is_counter),
        Datum::Bool(column.is_counter),
        Datum::Null,
        text(default),
        labels.map_or(Datum::Null, Datum::List),
    ])
}
