//! Applies the settings to a table's shape: which table of the target it goes to, and with which columns. Pure.

use crate::config::{PartitionRule, Settings, TargetMode};
use crate::error::{Error, Result};
use crate::model::{ColumnShape, Dialect, Origin, TableName, TableShape, is_same_column, table_for_topic};
use crate::target::Traits;
use crate::target::state::{self, TableRecord};

/// What `history` adds to each row, with its type in PostgreSQL and in MySQL.
const HISTORY: [(&str, [&str; 2]); 5] = [
    ("_op", ["character varying(8)", "varchar(8)"]),
    ("_position", ["character varying(52)", "varchar(52)"]),
    ("_transaction", ["character varying(128)", "varchar(128)"]),
    ("_committed_at", ["timestamp with time zone", "timestamp(6)"]),
    ("_absent", ["text", "text"]),
];

pub struct Mapping {
    pub mode: TargetMode,
    /// With the target's names. In `history` mode its last columns are those that the mode adds.
    pub shape: TableShape,
    /// For each of its other columns, the place in the source's rows.
    pub sources: Vec<usize>,
    /// The key has a column that the source's key lacks, so it can change in any update.
    pub has_other_key: bool,
    /// As the settings have it.
    pub partition_by: Vec<PartitionRule>,
}

impl Mapping {
    pub fn new(source: &TableShape, topic: &str, settings: &Settings, traits: &Traits) -> Result<Self> {
        let (target, own) = (super::section(settings)?, settings.table(&source.name));
        let mode = if source.origin == Origin::Raw { TargetMode::Raw } else { own.mode.unwrap_or(target.mode) };
        let template =
            own.target_table.as_deref().or(target.table.as_deref()).unwrap_or(traits.default_template).trim();
        let (schema, table) =
            template.split_once('.').map_or((None, template), |(schema, table)| (Some(schema), table));
        let fields =
            [("schema}", &source.name.schema), ("table}", &source.name.table), ("topic}", &table_for_topic(topic))];
        let fill = |template: &str| -> String {
            let part = |part: &str| {
                fields.iter().find_map(|(field, value)| Some(format!("{value}{}", part.strip_prefix(field)?)))
            };
            template
                .split('{')
                .enumerate()
                .map(|(at, text)| part(text).filter(|_| at > 0).unwrap_or_else(|| text.into()))
                .collect()
        };
        let name = TableName::new(schema.map_or_else(|| traits.default_schema.clone(), fill), fill(table));

        let is = |rule: &String, column: &String| is_same_column(rule, column, source.dialect == Dialect::Mysql);
        let renamed =
            |name: &String| own.rename.iter().find(|(old, _)| is(old, name)).map_or(name, |(_, new)| new).clone();
        let (mut columns, mut sources) = (Vec::new(), Vec::new());
        for (place, column) in source.columns.iter().enumerate() {
            let is_listed = own.columns.as_ref().is_none_or(|names| names.iter().any(|rule| is(rule, &column.name)));
            // A column that is left out stays so when the source renames it.
            let all_names = || column.former_names.iter().chain([&column.name]);
            if is_listed
                && !all_names().any(|name| own.exclude_columns.iter().any(|rule| is_same_column(rule, name, true)))
            {
                let mut names: Vec<_> = all_names().map(renamed).collect();
                names.dedup();
                let required = column.required && mode == TargetMode::Mirror;
                let name = names.pop().unwrap_or_default();
                let mut mapped = ColumnShape { name, former_names: names, required, ..column.clone() };
                if all_names().any(|name| own.text_columns.iter().any(|rule| is(rule, name))) {
                    mapped.sql_type = if source.dialect == Dialect::Mysql { "longtext" } else { "text" }.into();
                    (mapped.base_type, mapped.labels) = (None, Vec::new());
                }
                columns.push(mapped);
                sources.push(place);
            }
        }
        let mut key = Vec::new();
        for rule in own.key_columns.as_ref().unwrap_or(&source.key).iter().filter(|_| mode == TargetMode::Mirror) {
            let found = sources.iter().position(|&place| is(rule, &source.columns[place].name));
            key.extend(found.map(|place| columns[place].name.clone()));
            if found.is_none() && !source.columns.is_empty() {
                return Err(Error::settings(
                    format!(
                        "the key of {} has the column {rule:?}, which its messages lack or the settings leave out",
                        source.name
                    ),
                    "correct `key_columns`, `columns` or `exclude_columns` in its [[table]] block",
                ));
            }
        }
        if mode == TargetMode::History && target.history_columns {
            let column = |(name, [postgres, mysql]): (&str, [&str; 2])| {
                let sql_type = if source.dialect == Dialect::Mysql { mysql } else { postgres }.into();
                ColumnShape { sql_type, ..ColumnShape::new(name, postgres) }
            };
            columns.extend(HISTORY.map(column));
        }
        let is_other = |rule: &String| !source.key.is_empty() && !source.key.iter().any(|name| is(rule, name));
        let has_other_key = own.key_columns.iter().flatten().any(is_other);
        let shape = TableShape { name, columns, key, ..source.clone() };
        let partition_by = own.partition_by.unwrap_or_else(|| target.partition_by.clone());
        require_names(&shape, &source.name, traits).map(|()| Self { mode, shape, sources, has_other_key, partition_by })
    }

    /// A rule can name a column by an earlier name, or one that the source has dropped. A partial shape may lack any.
    pub fn require_partition_columns(&self, record: Option<&TableRecord>, is_partial: bool) -> Result<()> {
        let kept = record.into_iter().flat_map(|record| &record.columns).map(|kept| &kept.column);
        let all = self.shape.columns.iter().chain(kept).flat_map(|it| it.former_names.iter().chain([&it.name]));
        let is_known = |rule: &PartitionRule| all.clone().any(|name| is_same_column(name, &rule.column, true));
        match self.partition_by.iter().find(|rule| !is_partial && !rule.is_by_message() && !is_known(rule)) {
            Some(rule) => Err(Error::settings(
                format!("partition_by has {rule}, and table {} has no such column", self.shape.name),
                "correct it, or give the table a `partition_by` of its own in a [[table]] block, which can be []",
            )),
            None => Ok(()),
        }
    }
}

fn require_names(shape: &TableShape, source: &TableName, traits: &Traits) -> Result<()> {
    let columns = || shape.columns.iter().map(|column| &column.name);
    let is_twice = |&(at, name): &(usize, &String)| {
        columns().take(at).any(|it| is_same_column(it, name, traits.ignores_case_of_columns))
    };
    let is_unfit = |name: &&String| name.is_empty() || name.len() > traits.longest_name || name.contains('\0');
    let unfit = columns().chain([&shape.name.schema, &shape.name.table]).find(is_unfit);
    let is_own = shape.name.schema == traits.default_schema && state::is_own_table(&shape.name.table);
    match unfit.or(is_own.then_some(&shape.name.table)).or(columns().enumerate().find(is_twice).map(|(_, name)| name)) {
        Some(name) => Err(Error::stop(
            format!("the name {name:?} for {source} is too long for the target, is empty, or is taken"),
            "choose another with `rename` or `target_table` in a [[table]] block",
        )),
        None => Ok(()),
    }
}
