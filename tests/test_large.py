"""Large transactions, and messages that are too large."""

import hashlib
import re

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from testbed import wait_until

JSON = {"formatter.encoding": "json"}
RANDOM = "(select string_agg(md5(n::text), '') from generate_series(1, {} / 32) n)"
"""Text of so many bytes that does not compress much."""


def set_limit(kafka, topic, limit):
    entry = ConfigEntry("max.message.bytes", str(limit), incremental_operation=AlterConfigOpType.SET)
    [answer] = kafka.admin.incremental_alter_configs(
        [ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])]
    ).values()
    answer.result(60)
    wait_until(lambda: kafka.topic_config(topic)["max.message.bytes"] == str(limit), "the new limit")


@pytest.mark.parametrize("store", ["kafka", "file"])
def test_a_transaction_resumes_in_the_middle_of_a_copy_and_keeps_its_count(store, db, publisher, to_database):
    """COPY puts hundreds of rows into each log record. The link stalls, so that a Kafka commit falls among them."""
    rows = 8000
    db.sql("create table parcels (id int primary key)")
    settings = {"checkpoint.store": store, "formatter.commits": "per-transaction"}
    publisher.configure({**JSON, **settings, "connector.properties": {"transaction.timeout.ms": "4000"}}).catch_up()
    data = "".join(f"{number}\n" for number in range(rows))
    db.psql(
        f"begin; copy parcels from stdin;\n{data}\\.\n"
        "savepoint s; delete from parcels where id < 100; rollback to s; commit"
    )
    topic = publisher.topic("parcels")
    with to_database.rationed(150_000):
        publisher.start(wait=False).wait_for_messages(1, topic)
        publisher.kill()
    assert 0 < len(publisher.messages(topic, settle=False)) < rows
    publisher.catch_up()
    assert [(message.value["op"], message.key["id"]) for message in publisher.messages(topic)] == [
        ("insert", number) for number in range(rows)
    ]
    [commit] = publisher.messages(f"{db.name}.commits")
    assert commit.value["commit"]["changes"] == rows


@pytest.fixture
def oversize(db, publisher):
    """Row 2 fits as an insert, and not as an update with its old value. The changes wait in the slot."""
    db.sql("create table scans (id int primary key, image text); alter table scans replica identity full")
    publisher.configure(JSON).catch_up()
    db.sql(f"insert into scans values (1, ''), (2, {RANDOM.format(640_000)})")
    db.sql("insert into scans values (3, ''); update scans set image = reverse(image) where id = 2")
    db.sql("insert into scans values (4, '')")


def changes(publisher):
    return [(message.value["op"], message.key["id"]) for message in publisher.messages(publisher.topic("scans"))]


INSERTS = [("insert", number) for number in (1, 2, 3, 4)]


def test_an_oversize_message_stops_it_until_the_limit_is_raised(oversize, kafka, publisher):
    for _ in range(2):
        said = publisher.catch_up(code=1).stderr
        assert all(word in said for word in ("public.scans", "max.message.bytes", "checkpoint skip")), said
        assert changes(publisher) in (INSERTS[:2], INSERTS[:3])
    set_limit(kafka, publisher.topic("scans"), 2_000_000)
    publisher.catch_up()
    assert changes(publisher) == [*INSERTS[:3], ("update", 2), INSERTS[3]]


@pytest.mark.parametrize("how", ["dead-letter", "skip"])
def test_an_oversize_message_can_be_replaced_by_a_notice(how, oversize, db, publisher):
    position = re.search(r"checkpoint skip ([-0-9A-F]+)", publisher.catch_up(code=1).stderr)[1]
    if how == "skip":
        assert "--yes" in publisher.run("checkpoint", "skip", position, code=2).stderr
        publisher.run("checkpoint", "skip", position, "--yes")
    else:
        publisher.configure({"connector.on_oversize": "dead-letter"})
    publisher.catch_up()
    assert changes(publisher) == INSERTS
    [notice] = publisher.messages(f"{db.name}.dead-letter")
    assert (notice.value["table"], notice.value["key"], notice.value["position"]) == (
        "public.scans",
        {"id": 2},
        position,
    )
    assert "does not lie ahead" in publisher.run("checkpoint", "skip", position, "--yes", code=None).stderr


def test_a_limit_that_is_lowered_under_a_running_publisher_loses_nothing(db, kafka, publisher):
    db.sql("create table scans (id int primary key, image text)")
    publisher.configure(JSON).start()
    db.sql("insert into scans values (1, '')")
    publisher.wait_for_messages(1)
    set_limit(kafka, publisher.topic("scans"), 20_000)
    db.sql(
        "insert into scans select n, repeat(md5(n::text), 10) || sha512(n::text::bytea)::text from generate_series(2, 2000) n"
    )
    publisher.wait_for_messages(2000)
    assert changes(publisher) == [("insert", number) for number in range(1, 2001)]


def test_a_value_larger_than_the_memory_limit_goes_through_whole(db, publisher):
    db.sql("create table scans (id int primary key, image text)")
    limits = {"memory_limit": "4MiB", "connector.topic_config": {"max.message.bytes": "20000000"}}
    publisher.configure(limits).catch_up()
    db.sql(f"insert into scans values (1, ''), (2, {RANDOM.format(10_000_000)}), (3, '')")
    publisher.catch_up()
    digests = [(hashlib.md5(message.value["after"]["image"].encode()).hexdigest(),) for message in publisher.messages()]
    assert digests == db.sql("select md5(image) from scans order by id")
