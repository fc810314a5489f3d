"""`registry.url`, against a real registry."""

import json
import subprocess

import pytest
from confluent_kafka.schema_registry import (
    SchemaRegistryClient,
    record_subject_name_strategy,
    topic_record_subject_name_strategy,
    topic_subject_name_strategy,
)
from confluent_kafka.serialization import MessageField, SerializationContext

from testbed.apicurio import Apicurio


@pytest.fixture(scope="session")
def apicurio():
    with Apicurio() as server:
        yield server


def rows(publisher):
    return [line["value"]["after"] for line in publisher.run("consume").json_lines()]


def run_the_cure(said, without=""):
    [command] = [line[line.index("curl ") :] for line in said.splitlines() if "curl " in line]
    assert json.loads(subprocess.check_output(command.removesuffix(without), shell=True)) == {"compatibility": "NONE"}


@pytest.mark.parametrize(
    ("settings", "strategies"),
    [
        (
            {"formatter.commits": "per-transaction"},
            {
                "{0}.{0}.a": topic_subject_name_strategy,
                "{0}.{0}.b": topic_subject_name_strategy,
                "{0}.commits": topic_record_subject_name_strategy,
            },
        ),
        ({"connector.topic": "{name}.all"}, {"{0}.all": topic_record_subject_name_strategy}),
        (
            {"registry.subject_strategy": "record"},
            {"{0}.{0}.a": record_subject_name_strategy, "{0}.{0}.b": record_subject_name_strategy},
        ),
    ],
    ids=["own topics and commit topic", "shared topic", "record"],
)
def test_the_documented_strategy_finds_the_subject_of_every_message(apicurio, db, make_publisher, settings, strategies):
    publisher = make_publisher({"registry.url": apicurio.url, "connector.key_encoding": "avro", **settings})
    db.sql(f"create schema {db.name}; create table a (id int primary key); create table b (name text primary key)")
    assert "of them to be registered" in publisher.run("check").stdout
    assert apicurio.subjects(db.name) == [], "check stores nothing"
    publisher.catch_up()
    assert "to be registered" not in publisher.run("check").stdout
    db.sql("insert into a values (1); insert into b values ('x'); truncate a")
    publisher.catch_up()
    messages = publisher.messages()
    values = [(message.value["op"], message.value["after"]) for message in messages if message.value["op"] != "commit"]
    assert values == [("insert", {"id": 1}), ("insert", {"name": "x"}), ("truncate", None)]

    # As Confluent's converter does, to learn a schema's version.
    client = SchemaRegistryClient({"url": apicurio.url})
    strategies = {topic.format(db.name): strategy for topic, strategy in strategies.items()}
    assert {message.topic for message in messages} == set(strategies)
    for message in messages:
        for field, framed in [(MessageField.KEY, message.raw_key), (MessageField.VALUE, message.raw_value)]:
            schema = client.get_schema(number := int.from_bytes(framed[1:5]))
            record = "{namespace}.{name}".format(**{"namespace": "", **json.loads(schema.schema_str)}).lstrip(".")
            subject = strategies[message.topic](SerializationContext(message.topic, field), record)
            assert SchemaRegistryClient({"url": apicurio.url}).lookup_schema(subject, schema).schema_id == number


def test_a_refused_schema_stops_without_loss_and_its_cure_works(apicurio, db, make_publisher):
    publisher = make_publisher({"registry.url": apicurio.url})
    subject = f"{publisher.topic('t')}-value"
    db.sql('create table t (id int primary key, "the v" text, old int)')
    publisher.catch_up()
    apicurio.set_compatibility("FULL", subject)
    db.sql("insert into t values (1, '5')")
    db.sql("alter table t add w int not null default 0, drop old; insert into t values (2, '6', 1)")
    publisher.run("check")
    db.sql('alter table t alter "the v" type int using "the v"::int; insert into t values (3, 7, 1)')

    for said in [publisher.catch_up(code=1).stderr, publisher.run("check", code=1).stdout]:
        assert f"subject {subject}: since version 2, column the v changed from text to integer" in said
        assert "`rename`" in said
    run_the_cure(publisher.catch_up(code=1).stderr)
    publisher.catch_up()
    assert [list(row.values()) for row in rows(publisher)] == [[1, "5", None], [2, "6", 1], [3, 7, 1]]


def test_the_debezium_layout_with_an_empty_json_default_and_a_required_column(apicurio, db, make_publisher, cleanup):
    publisher = make_publisher({"registry.url": apicurio.url, "formatter.layout": "debezium"})
    subject = f"{publisher.topic('t')}-value"
    db.sql("create table t (id int primary key, j jsonb default '{}', s text not null default '{}')")
    publisher.run("check")
    publisher.catch_up()
    apicurio.set_compatibility("BACKWARD")
    cleanup.callback(apicurio.set_compatibility, "NONE")
    assert "to be registered" not in publisher.run("check").stdout
    db.sql("insert into t values (1); alter table t add optional int; insert into t values (2, null)")
    publisher.catch_up()
    messages = publisher.messages()
    assert [list(message.value["after"].values()) for message in messages] == [[1, "{}", "{}"], [2, None, "{}", None]]
    stored = SchemaRegistryClient({"url": apicurio.url}).get_schema(int.from_bytes(messages[0].raw_value[1:5]))
    row = json.loads(stored.schema_str)["fields"][0]["type"][1]
    assert [field.get("default") for field in row["fields"]] == [None, "{}", "{}"]

    db.sql("alter table t add n int not null default 0; alter table t alter n drop default")
    db.sql("insert into t (id, n) values (3, 1)")
    said = publisher.catch_up(code=1).stderr
    assert "column n was added, which is a required field" in said
    assert "`rename`" not in said, "under any name it would be refused"
    assert "under a global rule of Apicurio's, without the subject" in said
    run_the_cure(said, without=f"/{subject}")
    publisher.catch_up()
    assert publisher.messages()[-1].value["after"]["n"] == 1


def test_tables_that_share_a_subject_are_told_the_strategy_that_works(apicurio, db, make_publisher):
    settings = {"registry.url": apicurio.url, "registry.subject_strategy": "topic", "connector.topic": "{name}.all"}
    publisher = make_publisher(settings)
    db.sql("create table t (id int primary key); create table u (id text primary key)")
    apicurio.set_compatibility("BACKWARD", f"{db.name}.all-value")
    assert 'registry.subject_strategy = "topic-record"' in publisher.catch_up(code=1).stderr
    publisher.configure({"registry.subject_strategy": "topic-record"}).catch_up()


def test_an_address_that_is_no_registry_is_named(apicurio, db, make_publisher):
    publisher = make_publisher({"registry.url": apicurio.url.removesuffix("/v6")})
    without_tables = publisher.run("check", code=1).stdout
    db.sql("create table t (id int primary key)")
    for said in [without_tables, publisher.run("check", code=1).stdout, publisher.catch_up(code=1).stderr]:
        assert "does not answer as one (HTTP 404" in said
        assert "the path of registry.url" in said


def test_apicurios_own_ids_lead_a_target_to_the_schemas(apicurio, db, make_db, make_publisher, make_target):
    """`scripts/debezium apicurio` holds these messages against the real converter."""
    registry = {"registry.url": apicurio.own_url, "registry.apicurio": "global"}
    publisher = make_publisher({**registry, "formatter.layout": "debezium", "debezium.schema_id": "header"})
    db.sql("create table t (id int primary key, name text)")
    target = make_target(publisher, make_db(), registry)
    target.sync()
    db.sql("insert into t values (1, 'a')")
    publisher.catch_up()
    publisher.configure({"debezium.schema_id": "long"})
    db.sql("insert into t values (2, 'b')")
    target.sync()
    first, second = publisher.kafka.read(publisher.topic("t"))
    assert second.raw_value[:9] == b"\0" + first.headers["apicurio.value.globalId"]
    assert target.rows("t") == [(1, "a"), (2, "b")]
