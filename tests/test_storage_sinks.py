"""The files of Confluent's S3 and HDFS sinks as the settings. tests/hadoop.py runs those for HDFS."""

import gzip
import io
import json
import re
import tomllib
from datetime import UTC, datetime

import fastavro
import pyarrow.parquet
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from pyarrow.fs import FileSelector

from testbed import wait_until
from testbed.lake import s3 as minio
from testbed.publisher import Publisher
from testbed.tools import CHECKOUT

S3, PARTITIONERS = "io.confluent.connect.s3", "io.confluent.connect.storage.partitioner"
FORMATS = {name.lower(): f"{S3}.format.{name.lower()}.{name}Format" for name in ("Avro", "Parquet", "Json")}


@pytest.fixture(scope="module")
def s3():
    with minio.S3Server() as server:
        yield server


@pytest.fixture
def sink(db, kafka, s3, cleanup):
    """Makes a target whose settings are the S3 sink's JSON. `files()` gives what is below its topics.dir."""

    def make(name, format, config):
        service = cleanup.enter_context(Publisher(db, kafka, {"name": f"{db.name}_{name}"}))
        usual = {
            "connector.class": f"{S3}.S3SinkConnector",
            "bootstrap.servers": ",".join(kafka.brokers),
            "topics.regex": rf"{db.name}\..*",
            "store.url": s3.endpoint,
            "s3.bucket.name": minio.BUCKET,
            "s3.region": minio.REGION,
            "aws.access.key.id": minio.KEY_ID,
            "aws.secret.access.key": minio.SECRET,
            "topics.dir": f"raw/{service.name}",
            "format.class": FORMATS[format],
        }
        service.config.unlink()
        service.config = service.config.with_name("connector.json")
        service.config.write_text(json.dumps({"name": service.name, "config": usual | config}))
        service.env = {"CDC_HTTP__LISTEN": "off", **minio.OFFLINE}
        service.root = f"{minio.BUCKET}/raw/{service.name}/"
        service.files = lambda: files(s3, service.root, db.name)
        return service

    return make


def files(s3, root, name):
    store = s3.files()
    paths = (it.path for it in store.get_file_info(FileSelector(root, recursive=True)) if it.is_file)
    own = {path.removeprefix(root).replace(name, "db"): path for path in paths if "/_cdc/" not in path}
    return {short: store.open_input_file(path).read() for short, path in own.items()}


def produce(kafka, topic, *values):
    producer = Producer(kafka.client_settings())
    for value in values:
        producer.produce(topic, value, partition=0, timestamp=1706933106789)
    assert producer.flush(60) == 0


def test_each_format_and_partitioner_gives_the_sinks_folders_names_and_records(db, make_publisher, sink):
    db.sql("create table t (id int primary key, team text, price numeric(5,2), made timestamp(3), exact timestamp)")
    source = make_publisher({"formatter.layout": "debezium", "connector.partitions": 1})
    source.catch_up()
    db.sql("""insert into t select n, team, 1.5, at::timestamp, at::timestamp from
              (values (1, 'a', '2024-02-03 23:17'), (2, 'b', '2024-02-03 23:24'), (3, 'a', '2024-02-03 23:29')) v (n, team, at);
              delete from t where id = 2""")
    source.catch_up()
    unwrap = {
        "transforms": "row",
        "transforms.row.type": "io.debezium.transforms.ExtractNewRecordState",
        "transforms.row.delete.tombstone.handling.mode": "rewrite",
    }
    by_field = {"partitioner.class": f"{PARTITIONERS}.FieldPartitioner", "partition.field.name": "team"}
    by_time = {
        "partitioner.class": f"{PARTITIONERS}.TimeBasedPartitioner",
        "path.format": "'day'=YYYY-MM-dd/HHmm",
        "partition.duration.ms": "600000",
        "timezone": "Europe/Berlin",
        "timestamp.extractor": "RecordField",
        "timestamp.field": "made",
    }
    avro, parquet = sink("avro", "avro", unwrap | by_field), sink("parquet", "parquet", unwrap | by_time)
    whole = sink(
        "json", "json", {"flush.size": "3", "s3.compression.type": "gzip", "behavior.on.null.values": "ignore"}
    )
    for target in (avro, parquet, whole):
        target.catch_up()

    def name(folder, offset, extension):
        return f"db.public.t/{folder}/db.public.t+0+{offset:010}.{extension}"

    rows = {path: list(fastavro.reader(io.BytesIO(data))) for path, data in avro.files().items()}
    assert {path: [(row["id"], row["__deleted"]) for row in rows] for path, rows in rows.items()} == {
        name("team=a", 0, "avro"): [(1, "false"), (3, "false")],
        name("team=b", 1, "avro"): [(2, "false")],
        name("team=__HIVE_DEFAULT_PARTITION__", 3, "avro"): [(2, "true")],
    }
    first, millis = rows[name("team=a", 0, "avro")][0], 1707002220000
    assert (str(first["price"]), first["made"], first["exact"]) == ("1.50", millis, millis * 1000)

    tables = {path: pyarrow.parquet.read_table(io.BytesIO(data)) for path, data in parquet.files().items()}
    assert {path: table["id"].to_pylist() for path, table in tables.items() if "HIVE" not in path} == {
        name("day=2024-02-04/0010", 0, "snappy.parquet"): [1],
        name("day=2024-02-04/0020", 1, "snappy.parquet"): [2, 3],
    }

    lines = {path: list(map(json.loads, gzip.decompress(data).splitlines())) for path, data in whole.files().items()}
    assert {
        path: [(it["op"], it["after"] and it["after"]["price"]) for it in lines] for path, lines in lines.items()
    } == {
        name("partition=0", 0, "json.gz"): [("c", "AJY=")] * 3,
        name("partition=0", 3, "json.gz"): [("d", None)],
    }


def test_it_goes_on_from_the_stopped_sink_and_stops_at_a_tombstone(db, kafka, s3, sink):
    topic, values = f"{db.name}.events", [b'{"n":%d,"deep":{"x":1.10}}' % n for n in range(4)]
    kafka.create_topic(topic)
    produce(kafka, topic, *values)
    daily = {
        "partitioner.class": f"{PARTITIONERS}.DailyPartitioner",
        "timestamp.extractor": "Record",
        "timezone": "UTC",
    }
    clean, crashed = sink("clean", "json", daily), sink("crashed", "json", daily)
    folder = f"{topic}/year=2024/month=02/day=03"
    for target, offset in [(clean, 0), (crashed, 3)]:
        with s3.files().open_output_stream(f"{target.root}{folder}/{topic}+0+{offset:010}.json") as file:
            file.write(b"theirs")
        consumer = Consumer(
            {**kafka.client_settings(), "group.id": f"connect-{target.name}", "enable.auto.commit": False}
        )
        consumer.commit(offsets=[TopicPartition(topic, 0, 2)], asynchronous=False)
        if target is clean:
            consumer.subscribe([topic])
            wait_until(lambda it=consumer: it.poll(0.1), "the sink to join its group")
            assert "the sink that this target takes over from is running" in target.catch_up(code=1).stderr
        consumer.close()
        target.catch_up()
    start = f"{folder}/{topic}+0+".replace(db.name, "db")
    assert clean.files() == {
        f"{start}0000000000.json": b"theirs",
        f"{start}0000000002.json": b"%s\n%s\n" % tuple(values[2:]),
    }
    warnings = [it.run("checkpoint", "show", "--json").json()["warnings"] for it in (clean, crashed)]
    assert [["some rows twice" in it["cause"] for it in own] for own in warnings] == [[], [True]]

    produce(kafka, topic, None)
    assert "it is a tombstone" in clean.catch_up(code=1).stderr


def test_connects_timestamp_is_an_instant_and_text_can_choose_the_folder(db, kafka, sink):
    fields = [
        {"field": "at", "type": "int64", "name": "org.apache.kafka.connect.data.Timestamp"},
        {"field": "text", "type": "string"},
        {"field": "deep", "type": "struct", "fields": [{"field": "x", "type": "int32"}]},
    ]
    payload = {"at": 1706933106789, "text": "2024-02-03T01:30:00+02:00", "deep": {"x": 1}}
    kafka.create_topic(f"{db.name}.t")
    produce(kafka, f"{db.name}.t", json.dumps({"schema": {"type": "struct", "fields": fields}, "payload": payload}))
    hourly = {"timestamp.extractor": "RecordField", "timestamp.field": "text", "timezone": "UTC"}
    target = sink("hourly", "avro", {"partitioner.class": f"{PARTITIONERS}.HourlyPartitioner", **hourly})
    target.catch_up()
    [(path, data)] = target.files().items()
    assert path == "db.t/year=2024/month=02/day=02/hour=23/db.t+0+0000000000.avro"
    at = datetime(2024, 2, 3, 4, 5, 6, 789000, UTC)
    assert list(fastavro.reader(io.BytesIO(data))) == [{**payload, "at": at, "deep": '{"x":1}'}]
    assert b"timestamp-millis" in data


def test_microseconds_of_avro_are_not_cut_to_connects_timestamp(db, make_publisher, sink):
    db.sql("create table t (id int primary key, at timestamptz)")
    source = make_publisher({"formatter.layout": "row"})
    source.catch_up()
    db.sql("insert into t values (1, '1970-01-01 00:00:01.000001Z')")
    source.catch_up()
    target = sink("row", "avro", {})
    target.catch_up()
    [data] = target.files().values()
    assert list(fastavro.reader(io.BytesIO(data))) == [{"id": 1, "at": 1_000_001}]


def test_every_key_of_the_samples_gets_a_verdict_and_the_printed_settings_load(publisher, tmp_path):
    found = {}
    for name in ("hdfs-sink.properties", "s3-sink.json"):
        publisher.config = CHECKOUT / "conf/connect" / name
        printed = publisher.run("config").stdout
        found[name] = tomllib.loads(printed)["target"], re.findall(r"(\S+) has no effect", printed)
        publisher.config = tmp_path / "printed.toml"
        publisher.config.write_text(printed)
        assert tomllib.loads(publisher.run("config").stdout) == tomllib.loads(printed)
    (hdfs, idle), (s3, idle_s3) = found.values()
    assert (hdfs["url"], hdfs["partition_by"], hdfs["file_rows"]) == (
        "hdfs://localhost:9000/topics",
        ["department"],
        1000,
    )
    assert (s3["url"], s3["partition_by"]) == ("s3://lake/topics", ["format('year=%Y/month=%m/day=%d', modified)"])
    assert (idle, idle_s3) == (["tasks.max"], ["tasks.max", "storage.class", "locale"])


def test_keys_that_would_change_the_files_are_refused_together(sink):
    refused = {
        "format.class": "com.shop.AvroFormat",
        "path.format": "MMMM",
        "timestamp.field": "source.ts_ms",
        "file.delim": "#",
        "store.kafka.keys": "true",
        "s3.acl.canned": "public-read",
        "behavior.on.null.values": "write",
        "flush.size": "0",
    }
    others = {"partitioner.class": f"{PARTITIONERS}.TimeBasedPartitioner", "timestamp.extractor": "RecordField"}
    error = sink("refused", "avro", refused | others).catch_up(code=2).stderr
    assert [key for key in refused if f"{key} is refused" not in error] == []
