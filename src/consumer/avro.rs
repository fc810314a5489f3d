//! Shows an Avro value as the JSON encoding would have published it.

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{Names, ResolvedSchema};
use apache_avro::types::Value;
use apache_avro::{BigDecimal, Schema};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::SignedDuration;
use jiff::civil::{DateTime, date};
use serde_json::Value as Json;

use super::avro_json;

/// The schema that a message was written with.
pub struct Writer {
    schema: Schema,
    names: Names,
}

impl Writer {
    pub fn parse(text: &str) -> Option<Self> {
        let schema = Schema::parse_str(text).ok()?;
        let resolved = ResolvedSchema::new(&schema).ok()?;
        let names = resolved.get_names().iter().map(|(name, &named)| (name.clone(), named.clone())).collect();
        Some(Self { schema, names })
    }

    /// None unless the bytes are exactly one datum of this schema.
    pub fn read_binary(&self, mut bytes: &[u8]) -> Option<Json> {
        let schema = &self.schema;
        let value = GenericDatumReader::builder(schema).build().ok()?.read_value(&mut bytes).ok()?;
        self.show(value, schema).filter(|_| bytes.is_empty())
    }

    /// The same for Avro's own JSON encoding.
    pub fn read_json(&self, bytes: &[u8]) -> Option<Json> {
        let schema = &self.schema;
        self.show(avro_json::read(self, serde_json::from_slice(bytes).ok()?, schema)?, schema)
    }

    pub(super) fn resolve<'s>(&'s self, schema: &'s Schema) -> Option<&'s Schema> {
        match schema {
            Schema::Ref { name } => self.names.get(name),
            schema => Some(schema),
        }
    }

    fn show(&self, value: Value, schema: &Schema) -> Option<Json> {
        Some(match (value, self.resolve(schema)?) {
            (Value::Union(index, value), Schema::Union(union)) => {
                self.show(*value, union.variants().get(index as usize)?)?
            }
            (Value::Record(values), Schema::Record(record)) => {
                let fields = values.into_iter().zip(&record.fields);
                fields
                    .map(|((name, value), field)| Some((name, self.show(value, &field.schema)?)))
                    .collect::<Option<_>>()?
            }
            (Value::Array(items), Schema::Array(array)) => {
                items.into_iter().map(|item| self.show(item, &array.items)).collect::<Option<_>>()?
            }
            (Value::Map(entries), Schema::Map(map)) => {
                let mut entries: Vec<_> = entries.into_iter().collect();
                entries.sort_by(|a, b| a.0.cmp(&b.0));
                entries
                    .into_iter()
                    .map(|(key, value)| Some((key, self.show(value, &map.types)?)))
                    .collect::<Option<_>>()?
            }
            (Value::Decimal(unscaled), Schema::Decimal(decimal)) => {
                BigDecimal::new(unscaled.into(), decimal.scale as i64).to_plain_string().into()
            }
            (value, _) => scalar(value)?,
        })
    }
}

fn scalar(value: Value) -> Option<Json> {
    const DAY: &str = "%Y-%m-%d";
    const TIME: &str = "%H:%M:%S%.6f";
    const LOCAL: &str = "%Y-%m-%dT%H:%M:%S%.6f";
    const UTC: &str = "%Y-%m-%dT%H:%M:%S%.6fZ";
    const TIME_MILLIS: &str = "%H:%M:%S%.3f";
    const LOCAL_MILLIS: &str = "%Y-%m-%dT%H:%M:%S%.3f";
    const UTC_MILLIS: &str = "%Y-%m-%dT%H:%M:%S%.3fZ";
    const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
    let clock = |form: &str, since| Some(Json::from(EPOCH.checked_add(since).ok()?.strftime(form).to_string()));
    Some(match value {
        Value::Null => Json::Null,
        Value::Boolean(flag) => flag.into(),
        Value::Int(number) => number.into(),
        Value::Long(number) => number.into(),
        // By way of its shortest text, or 0.1 would become 0.10000000149011612.
        Value::Float(number) => float(number.to_string().parse().ok()?),
        Value::Double(number) => float(number),
        Value::String(text) | Value::Enum(_, text) => text.into(),
        Value::Bytes(bytes) | Value::Fixed(_, bytes) => BASE64_STANDARD.encode(bytes).into(),
        Value::Uuid(uuid) => uuid.to_string().into(),
        Value::Date(days) => clock(DAY, SignedDuration::from_hours(i64::from(days) * 24))?,
        Value::TimeMillis(millis) => clock(TIME_MILLIS, SignedDuration::from_millis(millis.into()))?,
        Value::TimeMicros(micros) => clock(TIME, SignedDuration::from_micros(micros))?,
        Value::LocalTimestampMillis(millis) => clock(LOCAL_MILLIS, SignedDuration::from_millis(millis))?,
        Value::LocalTimestampMicros(micros) => clock(LOCAL, SignedDuration::from_micros(micros))?,
        Value::TimestampMillis(millis) => clock(UTC_MILLIS, SignedDuration::from_millis(millis))?,
        Value::TimestampMicros(micros) => clock(UTC, SignedDuration::from_micros(micros))?,
        // Types that no layout writes.
        other => Json::try_from(other).ok()?,
    })
}

fn float(number: f64) -> Json {
    match number {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if number.is_nan() => "NaN".into(),
        _ => number.into(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn writer() -> Writer {
        let nullable = |name: &str, kind: Json| json!({"name": name, "type": ["null", kind], "default": null});
        let fields = [
            nullable("price", json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 3})),
            nullable("day", json!({"type": "int", "logicalType": "date"})),
            nullable("ratios", json!({"type": "array", "items": ["null", "float"]})),
        ];
        let row = json!({"type": "record", "name": "Row", "fields": fields});
        let fields = [nullable("before", row), nullable("after", json!("Row"))];
        Writer::parse(&json!({"type": "record", "name": "cdc.t.Envelope", "fields": fields}).to_string()).unwrap()
    }

    #[test]
    fn both_of_avros_encodings_are_shown_alike() {
        let want =
            json!({"before": null, "after": {"price": "-0.005", "day": "1969-12-31", "ratios": [0.1, "NaN", null]}});
        let binary =
            [&[0, 2, 2, 2, 0xfb, 2, 1, 2, 6, 2][..], &0.1_f32.to_le_bytes(), &[2], &f32::NAN.to_le_bytes(), &[0, 0]];
        let row = json!({"price": {"bytes": "\u{fb}"}, "day": {"int": -1}, "ratios": {"array": [{"float": 0.1}, {"float": "NaN"}, null]}});
        let text = json!({"before": null, "after": {"cdc.t.Row": row}}).to_string();
        assert_eq!(writer().read_binary(&binary.concat()), Some(want.clone()));
        assert_eq!(writer().read_json(text.as_bytes()), Some(want));
    }

    #[test]
    fn a_datum_that_is_cut_short_or_goes_on_is_not_shown() {
        assert_eq!(
            [&[0][..], &[0, 0], &[0, 0, 0]].map(|bytes| writer().read_binary(bytes).is_some()),
            [false, true, false]
        );
    }

    #[test]
    fn the_first_and_last_moments_are_shown() {
        assert_eq!(scalar(Value::TimestampMicros(-62_135_596_800_000_000)).unwrap(), "0001-01-01T00:00:00.000000Z");
        assert_eq!(scalar(Value::LocalTimestampMicros(253_402_300_799_999_999)).unwrap(), "9999-12-31T23:59:59.999999");
        assert_eq!(scalar(Value::TimestampMillis(i64::MAX)), None);
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn no_bytes_cause_a_panic(bytes in prop::collection::vec(prop_oneof![0..4_u8, Just(2), any::<u8>()], 0..24)) {
            let shown = writer().read_binary(&bytes);
            prop_assert!(shown.is_none_or(|json| json.is_object()));
        }
    }
}
