//! Finds the settings under which a table's messages cannot be replayed. Pure.

use crate::config::{
    BeforeImage, Deletes, Edit, Encoding, Form, Key, KeyEncoding, Layout, Operation, Settings, TableSettings,
    TransformStep,
};
use crate::formatter::TopicRequirement;
use crate::model::Table;

/// `table` is as it is published. Returns the reason.
pub fn find(
    table: &Table,
    own: &TableSettings,
    topics: &[TopicRequirement],
    settings: &Settings,
) -> Option<&'static str> {
    let (has_key, layout) = (!table.key.is_empty(), own.layout);
    let (is_keyed, is_shared) = (has_key && own.key == Key::Row, topics.iter().any(|topic| topic.shared));
    let obstacles = [
        (topics.is_empty(), "it is an outbox, or has no topic of its own for another reason"),
        (!settings.debezium.has_keys(), "its messages tell of no deletes, unless debezium.jdbc.keys is set"),
        (own.skip.iter().any(|&skipped| skipped != Operation::Truncate), "`skip` leaves out some of its changes"),
        (!own.when_changed.is_empty() || !own.when_all_changed.is_empty(), "only some of its updates are published"),
        (
            !has_key && own.poll.as_ref().is_some_and(|poll| !poll.timestamp.is_empty()),
            "it has no key, so its updates are published as new rows",
        ),
        (!has_key && own.before_image == BeforeImage::None, "it has no key, and its messages no before image"),
        (
            matches!(layout, Layout::Envelope | Layout::Row) && !is_keyed && own.before_image == BeforeImage::None,
            "its deletes have neither a key nor a before image",
        ),
        (
            layout == Layout::Arcion && !is_keyed && is_shared,
            "its copied rows have no key that tells them from those of other tables",
        ),
    ];
    first(obstacles)
        .or_else(|| if layout == Layout::Debezium { of_debezium(is_keyed, is_shared, settings) } else { None })
}

fn of_debezium(is_keyed: bool, is_shared: bool, settings: &Settings) -> Option<&'static str> {
    let style = &settings.debezium;
    let unwraps = || style.transforms.iter().filter_map(|step| step.unwrap.as_ref());
    let extracts = |step: &TransformStep| step.value.as_ref().is_some_and(|edit| edit.extract.is_some());
    let is_bare = style.jdbc.is_some() || unwraps().next().is_some() || style.transforms.iter().any(extracts);
    let has_row_key = is_keyed
        && (settings.connector.key_encoding == KeyEncoding::Avro
            || matches!(style.key_form, Form::WithSchema | Form::Plain))
        && style.transforms.iter().all(|step| step.value_to_key.is_none() && step.key.is_none());
    let edits = || style.transforms.iter().filter_map(|step| step.value.as_ref());
    let drops = |step: &TransformStep| step.drop && (is_bare || step.tombstones != Some(true));
    // One that goes by the topic alone drops all of a table or nothing.
    let is_by_message =
        |step: &TransformStep| step.header.is_some() || step.except_header.is_some() || step.tombstones.is_some();
    let moves = |edit: &Edit| edit.flatten.is_some() || edit.to_headers.as_ref().is_some_and(|it| it.remove);
    let recasts = |edit: &Edit| edit.hoist.is_some() || edit.cast_to.is_some() || (!is_bare && moves(edit));
    first([
        (
            style.transforms.iter().any(|step| drops(step) && is_by_message(step)),
            "a transform drops some of its messages",
        ),
        (edits().any(recasts) || style.cloud_events.is_some(), "its values are neither envelopes nor rows"),
        (style.value_form == Form::WithSchemaId, "its values name their schemas by id"),
        (settings.formatter.encoding == Encoding::Json && style.value_form == Form::Text, "its values are text"),
        (unwraps().any(|it| it.deletes == Deletes::Drop && !it.tombstones), "its deletes are dropped"),
        (is_bare && !has_row_key, "its messages have neither an envelope nor the row's key"),
        (is_bare && is_shared, "its messages have no envelope that tells them from those of other tables in its topic"),
    ])
}

fn first<const N: usize>(obstacles: [(bool, &'static str); N]) -> Option<&'static str> {
    obstacles.into_iter().find_map(|(holds, why)| holds.then_some(why))
}
