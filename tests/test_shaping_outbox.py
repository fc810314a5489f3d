"""Messages whose topic, key, headers and value the application chose."""

import json
import re

from java_clients import java_partitions
from outboxes import published
from sources import pending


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
