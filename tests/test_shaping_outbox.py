"""Messages whose topic, key, headers and value the application chose."""

import json
import re
from collections import Counter

import pytest

from faults.kinds import crash_at
from java_clients import java_partitions
from sources import pending


def published(publisher):
    """Topic, key, the application's headers and value of each message, as bytes, in the log's order."""
    return [
        (
            message.topic.removeprefix(f"{publisher.name}."),
            message.raw_key,
            {name: value for name, value in message.headers.items() if not name.startswith("cdc.")},
            message.raw_value,
        )
        for message in sorted(publisher.kafka.read(*publisher.topics()), key=lambda message: message.position)
    ]


def emit(db, content, prefix="outbox"):
    db.sql("select pg_logical_emit_message(true, %s, %s::text)", prefix, content)


def test_each_row_inserted_into_an_outbox_is_a_message(db, publisher):
    db.sql("""
        create table outbox (id serial primary key, topic text, key text, headers jsonb, payload json);
        create table events (id serial primary key, route text, body bytea);
    """)
    blocks = [
        {"match": "public.outbox", "outbox": {}},
        {"match": "public.events", "outbox": {"topic": "route", "payload": "body"}, "where": "route is not null"},
    ]
    publisher.configure({"connector.partitions": 3, "table": blocks}).catch_up()
    db.sql(rf"""
        insert into outbox values
            (default, '{db.name}.orders', 'order 7', '{{"type": "placed é", "try": 2}}', '{{"total":  1.10}}'),
            (default, '{db.name}.orders', 'order 8', null, null);
        update outbox set key = 'other'; delete from outbox; truncate outbox;
        insert into events values (default, '{db.name}.raw', '\x00ff'), (default, null, '');
    """)
    publisher.catch_up()

    assert published(publisher) == [
        ("orders", b"order 7", {"type": "placed é".encode(), "try": b"2"}, b'{"total":  1.10}'),
        ("orders", b"order 8", {}, None),
        ("raw", None, {}, b"\x00\xff"),
    ]
    partitions = {message.raw_key.decode(): message.partition for message in publisher.kafka.read(f"{db.name}.orders")}
    assert list(partitions.values()) == java_partitions(partitions, 3)


def test_a_message_written_into_the_log_is_published_with_its_transaction(db, publisher):
    db.sql("create table t (id int primary key)")
    publisher.configure({"outbox.prefix": "outbox", "formatter.encoding": "json", "formatter.layout": "row"}).catch_up()
    topic = f"{db.name}.orders"
    db.sql("begin")
    emit(db, f'{{"topic": "{topic}", "key": "7", "headers": {{"type": "placed"}}, "payload": {{"total":  1.10}}}}')
    db.sql("insert into t values (7)")
    emit(db, json.dumps({"topic": topic, "key": {"id": 7}, "payload": 'plain "text" é'}))
    db.sql("commit; begin")
    emit(db, json.dumps({"topic": topic, "payload": "rolled back"}))
    db.sql("rollback")
    emit(db, "for someone else", prefix="other")
    db.sql("select pg_logical_emit_message(false, 'outbox', %s::text)", json.dumps({"topic": topic}))
    assert "not transactional" in publisher.catch_up().stderr

    assert published(publisher) == [
        ("orders", b"7", {"type": b"placed"}, b'{"total":  1.10}'),
        ("public.t", b'{"id":7}', {}, b'{"id":7}'),
        ("orders", b'{"id": 7}', {}, 'plain "text" é'.encode()),
    ]


def test_a_bad_outbox_message_stops_the_publisher_until_it_is_skipped(db, publisher):
    db.sql("create table t (id int primary key)")
    publisher.configure({"outbox.prefix": "outbox"}).catch_up()
    topic = f"{db.name}.orders"
    faults = {
        "private words": "not a JSON object",
        json.dumps({"topic": "private words"}): "names no topic",
        json.dumps({"topic": f"_cdc.{db.name}.checkpoint"}): "internal topic",
        json.dumps({"topic": topic, "headers": {"cdc.checkpoint": "private words"}}): "begins with `cdc.`",
    }
    for content, fault in faults.items():
        emit(db, content)
        refusal = publisher.catch_up(code=1).stderr
        assert fault in refusal and "private words" not in refusal
        publisher.run("checkpoint", "skip", re.search(r"checkpoint skip ([0-9A-F-]+)", refusal)[1], "--yes")
    emit(db, json.dumps({"topic": topic, "payload": "good"}))
    publisher.catch_up()

    *notices, good = published(publisher)
    assert [(topic, json.loads(value)["reason"]) for topic, _, _, value in notices] == [("dead-letter", "skipped")] * 4
    assert good == ("orders", None, {}, b"good")


@pytest.mark.parametrize("publication", ["ours", "all tables"])
def test_an_outbox_that_is_made_later_publishes_each_event_once(db, publisher, publication):
    db.sql("create table t (id int primary key)")
    if publication == "all tables":
        db.admin(f"create publication cdc_{db.name} for all tables")
    publisher.configure({"table": [{"match": "public.outbox*", "outbox": {}}]}).start()
    db.sql("""
        create table outbox (id serial primary key, topic text, payload text);
        create table outbox_keyless (topic text, payload text);  alter table outbox_keyless replica identity full
    """)
    sent = []

    def send():
        for table in ("outbox", "outbox_keyless"):
            sent.append(f"{len(sent):06}".encode())
            db.sql(f"insert into {table} (topic, payload) values (%s, %s)", f"{db.name}.events", sent[-1].decode())
        return len(sent) > 20 and db.value("select count(*) from pg_publication_tables") == 3

    publisher.wait_until(send, "the tables to be in the publication")
    for _ in range(50):
        send()
    publisher.stop()
    publisher.catch_up()
    publisher.run("snapshot", "public.outbox*")
    publisher.catch_up()
    assert sorted(value for *_, value in published(publisher)) == sent
    assert pending(publisher) == {}


def make_late_outbox(db, publisher, identity, payloads, settings):
    """The publisher has run before the table is made, and is stopped."""
    db.sql("create table t (id int primary key)")
    publisher.configure({"table": [{"match": "public.outbox*", "outbox": {}}], **settings}).catch_up()
    db.sql(f"create table outbox (id serial, topic text, payload text); alter table outbox {identity}")
    db.sql("insert into outbox (topic, payload) select %s, unnest(%s::text[])", f"{db.name}.events", payloads)


def events(publisher):
    return sorted(value.decode() for *_, value in published(publisher))


KEYLESS, KEYED = "replica identity full, drop column id", "add primary key (id)"


@pytest.mark.parametrize(("identity", "method"), [(KEYLESS, None), (KEYED, "consistent"), (KEYED, None)])
def test_a_new_outbox_whose_copy_starts_again_publishes_each_event_once(db, publisher, identity, method):
    # Without a key, equal rows are events of their own.
    payloads = [f"{number % 25:02}" for number in range(60)]
    settings = {"snapshot.method": method, "snapshot.chunk_rows": 10, "snapshot.max_rows_per_second": 10}
    make_late_outbox(db, publisher, identity, payloads, settings)
    publisher.start().wait_until(lambda: events(publisher), "the first events")
    publisher.stop()
    assert len(events(publisher)) < len(payloads)
    db.sql("insert into outbox (topic, payload) values (%s, '00')", f"{db.name}.events")
    publisher.run("snapshot", "public.outbox")
    crash_at(publisher.configure({"snapshot.max_rows_per_second": None}), "chunk-published", 5)
    assert "may be missing" not in publisher.catch_up().stderr
    assert events(publisher) == sorted([*payloads, "00"])


@pytest.mark.parametrize("identity", [KEYLESS, KEYED])
def test_a_bad_row_of_a_new_outbox_costs_no_other_event(db, publisher, identity):
    payloads = [f"{number:02}" for number in range(25)]
    make_late_outbox(db, publisher, identity, payloads, {"snapshot.chunk_rows": 10})
    db.sql("insert into outbox (topic, payload) values ('no topic', 'mended')")
    assert "correct or delete that row" in publisher.catch_up(code=1).stderr
    db.sql("update outbox set topic = %s where payload = 'mended'", f"{db.name}.events")
    publisher.catch_up()
    assert events(publisher) == [*payloads, "mended"]


INSERT = "insert into outbox (topic, payload) select topic, '29' from outbox limit 1"


@pytest.mark.parametrize(
    ("identity", "change", "added", "warns"),
    [
        (KEYLESS, "update outbox set done = true", [], False),
        (KEYLESS, "delete from outbox where payload = '00'", [], False),
        (KEYLESS, f"{INSERT}; delete from outbox where ctid = (select max(ctid) from outbox)", ["29"], False),
        (KEYED, "update outbox set done = true; alter table outbox add note text", [], False),
        (KEYED, "delete from outbox where payload = '00'", [], False),
        (KEYLESS, "delete from outbox where payload = '29'", [], True),
        (KEYLESS, "alter table outbox add note text", [], True),
        (KEYLESS, f"alter table outbox drop done; {INSERT}", ["29"], True),
        (KEYED, "delete from outbox where payload = '29'", [], True),
        (KEYED, "update outbox set id = id + 1000", [], True),
        (KEYED, "truncate outbox", [], True),
        (KEYED, "alter table outbox rename to outbox_old", [], True),
    ],
)
def test_a_change_during_the_first_copy_repeats_no_event_and_loses_none_in_silence(
    db, publisher, identity, change, added, warns
):
    payloads = [f"{number:02}" for number in range(30)]
    make_late_outbox(db, publisher, f"{identity}, add done bool", payloads, {"snapshot.max_rows_per_second": 10})
    publisher.start().wait_until(lambda: events(publisher), "the first events")
    publisher.stop()
    assert "29" not in events(publisher)
    db.sql(change)
    log = publisher.configure({"snapshot.max_rows_per_second": None}).catch_up().stderr
    found, wanted = Counter(events(publisher)), Counter(payloads + added)
    assert (found < wanted) if warns else (found == wanted)
    assert ("may be missing" in log) == warns


def test_an_event_that_is_deleted_while_a_new_outbox_is_set_aside_is_reported(db, publisher):
    make_late_outbox(db, publisher, KEYED, ["first"], {"connector.on_table_error": "set-aside"})
    db.sql("insert into outbox (topic, payload) values ('no topic', 'mended')")
    publisher.catch_up(code=None)
    db.sql(f"{INSERT}; delete from outbox where payload = '29'; update outbox set topic = '{db.name}.events'")
    publisher.catch_up(code=None)
    publisher.run("snapshot", "public.outbox")
    assert "may be missing" in publisher.catch_up().stderr
    assert events(publisher) == ["first", "mended"]


def test_an_outbox_under_a_new_name_repeats_no_event(db, publisher):
    make_late_outbox(db, publisher, KEYED, ["a", "b"], {})
    publisher.catch_up()
    db.sql(f"""
        alter table outbox rename to outbox_old;  insert into outbox_old (topic, payload) values ('{db.name}.events', 'c')
    """)
    publisher.catch_up()
    db.sql("alter table outbox_old rename to outbox_older")
    publisher.catch_up()
    assert events(publisher) == ["a", "b", "c"] and pending(publisher) == {}


def test_a_copy_that_cannot_tell_what_it_has_published_repeats_nothing_and_warns(db, publisher):
    make_late_outbox(db, publisher, KEYLESS, [f"{number:05}" for number in range(9000)], {"snapshot.chunk_rows": 1000})
    db.sql("insert into outbox values ('no topic', 'bad')")
    publisher.catch_up(code=1)
    db.sql("delete from outbox where payload = 'bad'")
    assert "events from before it was in the publication may be missing" in publisher.catch_up().stderr
    assert events(publisher) == [f"{number:05}" for number in range(9000)]


def test_an_outbox_that_has_been_left_out_for_a_time_is_reported(db, publisher):
    db.sql("create table t (id int primary key); create table outbox (id serial primary key, topic text, payload text)")
    publisher.configure({"table": [{"match": "public.outbox", "outbox": {}}]}).catch_up()
    for exclude in (None, ["public.outbox"], None):
        publisher.configure({"reader.exclude": exclude}).catch_up()
        db.sql("insert into outbox (topic, payload) values (%s, 'event')", f"{db.name}.events")
    assert "left it out" in pending(publisher)["outbox"]
    publisher.run("snapshot", "public.outbox")
    publisher.catch_up()
    assert pending(publisher) == {}
