//! The settings that take one of a few words.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Declares enums that are read and displayed in kebab case. The first variant is the default.
macro_rules! choices {
    ($($name:ident { $first:ident $(, $rest:ident)* })*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name {
            #[default]
            $first,
            $($rest,)*
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

choices! {
    Keyless { Stop, Skip, InsertsOnly }
    Method { Log, Poll }
    Mode { Full, Realtime, Snapshot }
    Charset { Utf8, Latin1, Latin2, Latin9, Win1250, Win1251, Win1252 }
    SnapshotMethod { Chunks, Consistent }
    Layout { Envelope, Row, Flat, Nested, Generic, Arcion, Debezium }
    Encoding { Avro, Json, AvroJson }
    Framing { Registry, None }
    BeforeImage { All, Key, None }
    AfterImage { All, Updated }
    Commits { Off, PerTransaction, PerTopic, PerTable, PerPartition, LastTable }
    Timestamps { Micros, Millis, String }
    Decimals { Decimal, String, Double }
    SubjectStrategy { Topic, Record, TopicRecord }
    KeyEncoding { Json, Avro }
    ShardFunction { Hash, Mod, Fixed }
    Delivery { Guaranteed, AtLeastOnce }
    OnOversize { Stop, DeadLetter }
    OnTableError { Stop, SetAside }
    DroppedPartitions { Deletes, Retention }
    TargetMode { Mirror, History, Raw }
    LakeFormat { Iceberg, Parquet, Avro, Json }
    DeleteFiles { Positions, Vectors }
    FileNames { Numbered, HdfsSink, S3Sink }
    Compatibility { None, Backward, Forward, Full }
    OnError { Stop, DeadLetter }
    OnGap { Stop, Continue }
    JdbcKey { None, Key, Value, Offset }
    JdbcNumbers { Decimal, PrecisionOnly, BestFit, BestFitEagerDouble }
    JdbcTimestamps { Connect, Micros, MicrosText, MicrosIso, Nanos, NanosText, NanosIso }
    Views { Named, Too, Only }
    LetterCase { Kept, Lower, Upper }
    Binary { Bytes, Base64, Hex }
    LogicalType { Date, Decimal, TimeMillis, TimeMicros, TimestampMillis, TimestampMicros }
    Form { WithSchema, Plain, Text, Number, WithSchemaId }
    Times { Adaptive, AdaptiveTimeMicroseconds, Connect, Isostring, Microseconds, Nanoseconds }
    BinaryMode { Bytes, Base64, Base64UrlSafe, Hex }
    Unsigned { Long, Precise }
    Intervals { Numeric, String }
    Hstore { Json, Map }
    UnknownTypes { Text, Bytes }
    Adjustment { None, Avro, AvroUnicode }
    Deletes { Null, Tombstone, Drop, Rewrite }
    CastType { String, Boolean, Int8, Int16, Int32, Int64, Float32, Float64 }
    TimeForm { String, Unix, Date, Time, Timestamp }
    UnixUnit { Milliseconds, Seconds, Microseconds, Nanoseconds }
    HashAlgorithm { Sha256, Md5, Sha1, Sha224, Sha384, Sha512 }
    ApicurioIds { Global, Content }
    SchemaId { Usual, Long, Header }
    ReadFrom { All, Kafka, File }
    Store { Kafka, File }
    LogLevel { Info, Error, Warn, Debug, Trace }
    LogFormat { Text, Json }
    Operation { Insert, Update, Delete, Truncate }
}

impl Layout {
    pub fn is_informatica(self) -> bool {
        matches!(self, Self::Flat | Self::Nested | Self::Generic)
    }
}

/// What a message's key is made of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Key {
    #[default]
    Row,
    Table,
    None,
    Text(String),
}
