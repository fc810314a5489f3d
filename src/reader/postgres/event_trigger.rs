//! The optional event trigger that writes DDL into the log, and the messages that it writes.

use std::collections::HashMap;

use serde::Deserialize;

use super::catalog::KEY_INDEX;
use crate::database::postgres::connection::Connection;
use crate::error::Result;
use crate::model::TableName;
use crate::reader::ddl::{self, Context, Ddl, Words};

pub const PREFIX: &str = "cdcPublisher.ddl";

/// What the trigger writes for each table that a statement makes, alters or drops.
#[derive(Deserialize)]
pub struct Logged {
    pub version: u32,
    pub tag: String,
    pub id: u32,
    pub schema: String,
    pub table: String,
    /// Each with its number, name, type and whether it is NOT NULL. None for a table that is dropped.
    pub columns: Option<Vec<(u32, String, String, bool)>>,
    pub key: Option<Vec<String>>,
    /// All that the client has sent at once.
    pub query: Option<String>,
}

pub fn is_installed(connection: &mut Connection) -> Result<bool> {
    Ok(!connection.query("SELECT FROM pg_event_trigger WHERE evtname = 'cdc_publisher_ddl'")?.is_empty())
}

/// The schema must be new, or its owner could replace a function that superusers run. No fault of the function makes
/// a statement fail.
///
/// The server files a message under the end of its record, so one from a subtransaction may be sent after the row whose
/// record comes next. An empty message, which nobody reads, keeps the two apart.
pub fn statements() -> String {
    format!(
        "BEGIN;
CREATE SCHEMA cdc_publisher;
CREATE FUNCTION cdc_publisher.log_ddl() RETURNS event_trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  sent text := CASE WHEN octet_length(current_query()) <= 65536 THEN current_query() END;
BEGIN
  IF tg_event = 'sql_drop' THEN
    PERFORM pg_logical_emit_message(true, '{PREFIX}', convert_to(json_build_object('version', 1, 'tag', tg_tag,
      'id', objid::int8, 'schema', schema_name, 'table', object_name, 'query', sent)::text, 'UTF8'))
    FROM pg_event_trigger_dropped_objects() WHERE object_type = 'table' AND NOT is_temporary;
  ELSE
    PERFORM pg_logical_emit_message(true, '{PREFIX}', convert_to(json_build_object('version', 1, 'tag', tg_tag,
      'id', c.oid::int8, 'schema', n.nspname, 'table', c.relname, 'query', sent,
      'columns', (SELECT coalesce(json_agg(json_build_array(attnum, attname, format_type(atttypid, atttypmod), attnotnull)
        ORDER BY attnum), '[]') FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
        AND (attgenerated = '' OR attgenerated = 's' AND current_setting('server_version_num')::int >= 180000)),
      'key', (SELECT json_agg(a.attname ORDER BY place) FROM ({KEY_INDEX}) i,
        generate_series(0, i.indnkeyatts - 1) place, pg_attribute a WHERE a.attrelid = c.oid AND a.attnum = i.indkey[place])
      )::text, 'UTF8'))
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.relpersistence = 'p' AND c.oid IN (
      SELECT objid FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_class'::regclass AND NOT in_extension);
  END IF;
  IF found THEN PERFORM pg_logical_emit_message(true, 'cdcPublisher.end', ''::text); END IF;
EXCEPTION WHEN OTHERS THEN
  RAISE WARNING 'cdc_publisher.log_ddl: %', sqlerrm;
END $$;
CREATE EVENT TRIGGER cdc_publisher_ddl ON ddl_command_end
  WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'ALTER TABLE') EXECUTE FUNCTION cdc_publisher.log_ddl();
CREATE EVENT TRIGGER cdc_publisher_drop ON sql_drop EXECUTE FUNCTION cdc_publisher.log_ddl();
COMMIT;"
    )
}

/// Picks each message's own statement out of its query, whose other statements may hold rows and passwords.
#[derive(Default)]
pub struct Statements {
    query: String,
    /// How many messages of that query each table has had in this transaction, by its id and the tag.
    seen: HashMap<(u32, String), usize>,
}

impl Statements {
    /// None unless it is certain. `former` is the table's name until now, if that was another.
    pub fn pick(&mut self, logged: &Logged, former: Option<&TableName>) -> Option<String> {
        let query = logged.query.as_ref()?;
        if self.query != *query {
            *self = Self { query: query.clone(), seen: HashMap::new() };
        }
        let context = Context { database: &logged.schema, is_postgres: true, ..Context::default() };
        let is_it = |name: &TableName| {
            (name.schema == logged.schema && name.table == logged.table)
                || former.is_some_and(|it| it.table == name.table)
        };
        let (mut candidates, mut is_opaque) = (Vec::new(), false);
        let pieces = ddl::pieces(query, &context);
        for (place, piece) in pieces.iter().enumerate() {
            let is_own = match (ddl::parse(piece.text, &context), &*logged.tag) {
                (Some(Ddl::Create(creation)), "CREATE TABLE") => is_it(&creation.table) && !creation.has_values,
                (Some(Ddl::Alter(table, clauses)), "ALTER TABLE") => {
                    let renames = clauses.iter().any(|it| matches!(it, ddl::Clause::RenameTo(new) if is_it(new)));
                    is_opaque |= pieces.len() > 1 && (renames || former.is_some());
                    is_it(&table) || renames
                }
                (Some(Ddl::Drop(tables)), "DROP TABLE") => tables.iter().any(is_it),
                _ => false,
            };
            // These may run DDL of their own, or end the transaction within which messages are counted.
            let tokens = ddl::split(piece.text, &context);
            let words = Words { rest: &tokens, context };
            is_opaque |= words.starts_with_any("DO CALL SELECT ROLLBACK")
                || (words.starts_with_any("COMMIT END") && place + 1 < pieces.len());
            candidates.extend(is_own.then_some(piece.text));
        }
        let seen = self.seen.entry((logged.id, logged.tag.clone())).or_default();
        *seen += 1;
        (!is_opaque && !candidates.is_empty()).then(|| candidates[(*seen - 1) % candidates.len()].to_owned())
    }
}
