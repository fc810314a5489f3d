"""`registry.url`. With TESTBED_REGISTRY_URL set, the tests that take `url` run against that server."""

import base64
import json
import os

import pytest
import requests
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from testbed.certificates import Certificate
from testbed.schema_registry import SchemaRegistry


@pytest.fixture
def stand_in(cleanup):
    return cleanup.enter_context(SchemaRegistry())


@pytest.fixture
def url(request):
    return os.environ.get("TESTBED_REGISTRY_URL") or request.getfixturevalue("stand_in").url


def subjects(url, word):
    return sorted(subject for subject in requests.get(f"{url}/subjects").json() if word in subject)


def rows(publisher):
    """Through `consume`, which logs in to the registry as the publisher does."""
    return [line["value"]["after"] for line in publisher.run("consume").json_lines()]


def publish_a_row(publisher):
    """Makes the slot with the built-in registry, so that the outside one is first needed by the next run."""
    publisher.database.sql("create table t (id int primary key)")
    publisher.catch_up()
    publisher.database.sql("insert into t values (1)")


def test_confluents_own_client_works_against_the_registry_under_test(url, db):
    def record(*fields):
        return json.dumps({"type": "record", "name": "R", "fields": [{"name": n, "type": t} for n, t in fields]})

    client, where = SchemaRegistryClient({"url": url}), SerializationContext(db.name, MessageField.VALUE)
    message = AvroSerializer(client, record(("a", "int")))({"a": 7}, where)
    assert AvroDeserializer(SchemaRegistryClient({"url": url}))(message, where) == {"a": 7}

    subject = f"{db.name}-value"
    for call, want in [
        (lambda: client.register_schema(subject, Schema(record(("a", "string")))), (409, 409)),
        (lambda: client.register_schema(subject, Schema(record(("a", "no")))), (422, 42201)),
        (lambda: client.lookup_schema(subject, Schema(record(("a", "long")))), (404, 40403)),
        (lambda: client.get_version(subject, 2), (404, 40402)),
        (lambda: client.get_versions(f"{subject}-no"), (404, 40401)),
    ]:
        with pytest.raises(SchemaRegistryError) as refusal:
            call()
        assert (refusal.value.http_status_code, refusal.value.error_code) == want


@pytest.mark.parametrize(
    ("settings", "want"),
    [
        ({}, ["{0}.{0}.a-key", "{0}.{0}.a-value", "{0}.{0}.b-key", "{0}.{0}.b-value"]),
        (
            {"connector.topic": "{name}.all"},
            ["{0}.all-cdc.Key"]
            + [f"{{0}}.all-cdc.{{0}}.{table}.{record}" for table in "ab" for record in ("Envelope", "Key")],
        ),
        (
            {"registry.subject_strategy": "record"},
            [f"cdc.{{0}}.{table}.{record}" for table in "ab" for record in ("Envelope", "Key")],
        ),
    ],
    ids=["topic", "shared topic", "record"],
)
def test_subjects_suit_the_topic_and_a_stock_deserializer_reads_the_messages(url, db, make_publisher, settings, want):
    publisher = make_publisher({"registry.url": url, "connector.key_encoding": "avro", **settings})
    db.sql(f"create schema {db.name}; create table a (id int primary key); create table b (name text primary key)")
    publisher.catch_up()
    db.sql("insert into a values (1); insert into b values ('x'); truncate a")
    publisher.catch_up()
    values = [(message.value["op"], message.value["after"]) for message in publisher.messages()]
    assert values == [("insert", {"id": 1}), ("insert", {"name": "x"}), ("truncate", None)]
    assert subjects(url, db.name) == [subject.format(db.name) for subject in want]


def test_a_refused_schema_stops_without_loss_and_its_cure_works(url, db, make_publisher):
    publisher = make_publisher({"registry.url": url})
    subject = f"{publisher.topic('t')}-value"
    db.sql('create table t (id int primary key, "the v" text, old int)')
    publisher.catch_up()
    db.sql("insert into t values (1, '5')")
    db.sql("alter table t add w int not null default 0, drop old; insert into t values (2, '6', 1)")
    db.sql('alter table t alter "the v" type int using "the v"::int; insert into t values (3, 7, 1)')

    for _ in range(2):
        said = publisher.catch_up(code=1).stderr
        assert f"subject {subject}: since version 2, column the v changed from text to integer" in said
        assert f'/config/{subject} with {{"compatibility":"NONE"}}' in said

    requests.put(f"{url}/config/{subject}", json={"compatibility": "NONE"}).raise_for_status()
    publisher.catch_up()
    assert [list(row.values()) for row in rows(publisher)] == [[1, "5", None], [2, "6", 1], [3, 7, 1]]


def test_tables_that_share_a_subject_are_told_the_strategy_that_works(url, db, make_publisher):
    publisher = make_publisher()
    db.sql("create table u (id text primary key)")
    publish_a_row(publisher)
    db.sql("insert into u values ('a')")
    publisher.configure({"registry.url": url, "registry.subject_strategy": "topic", "connector.topic": "{name}.all"})
    assert 'registry.subject_strategy = "topic-record"' in publisher.catch_up(code=1).stderr


def test_an_outage_is_retried(stand_in, publisher):
    publish_a_row(publisher)
    stand_in.outage = [0, 50001, 429, 504]
    publisher.configure({"registry.url": stand_in.url, "retry.max_backoff": "100ms"}).catch_up()
    assert (stand_in.outage, rows(publisher)) == ([], [{"id": 1}])


@pytest.mark.parametrize(
    ("header", "login"),
    [
        ("Basic " + base64.b64encode(b"cdc:s3cret:/").decode(), {"username": "cdc", "password": "s3cret:/"}),
        ("Bearer s3cret", {"token": "s3cret"}),
    ],
    ids=["basic", "bearer"],
)
def test_a_wrong_login_stops_and_the_right_one_publishes(stand_in, publisher, header, login):
    publish_a_row(publisher)
    stand_in.authorization = header
    publisher.configure({"registry": {"url": stand_in.url, **{key: f"{text}x" for key, text in login.items()}}})
    assert "refused the login" in publisher.catch_up(code=1).stderr
    publisher.configure({"registry": login}).catch_up()
    assert rows(publisher) == [{"id": 1}]
    assert "s3cret" not in publisher.log


def test_a_user_who_may_not_write_can_publish_schemas_that_are_registered(stand_in, db, publisher):
    publish_a_row(publisher)
    publisher.configure({"registry.url": stand_in.url}).catch_up()
    stand_in.read_only = True
    db.sql("insert into t values (2)")
    publisher.catch_up()
    assert rows(publisher) == [{"id": 1}, {"id": 2}]
    db.sql("alter table t add v int; insert into t values (3)")
    assert "let this user write the subject" in publisher.catch_up(code=1).stderr


def test_tls_checks_the_server_and_shows_a_client_certificate(cleanup, publisher):
    server, client = Certificate.make("registry"), Certificate.make("cdc")
    registry = cleanup.enter_context(SchemaRegistry(server, client))
    publish_a_row(publisher)
    identity = {"cert_file": str(client.file), "key_file": str(client.key_file)}
    publisher.configure({"registry": {"url": registry.url, "ca_file": str(client.file), **identity}})
    assert "certificate verify failed" in publisher.catch_up(code=1).stderr
    publisher.configure({"registry.ca_file": str(server.file)}).catch_up()
    assert rows(publisher) == [{"id": 1}]


def test_an_address_that_is_no_registry_is_named(stand_in, publisher):
    publish_a_row(publisher)
    said = publisher.configure({"registry.url": f"{stand_in.url}/wrong"}).catch_up(code=1).stderr
    assert "does not answer as one (HTTP 404" in said
    assert "the path of registry.url" in said
