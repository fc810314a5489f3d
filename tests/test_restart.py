"""Stops, kills and restarts, with each checkpoint store."""

import shutil
import signal

import pytest

from testbed import free_port, wait_until
from testbed.pgbench import kill_under_load

PARCELS = "create table parcels (id int primary key)"


@pytest.fixture(params=["kafka", "file"])
def store(request, publisher):
    publisher.configure({"checkpoint.store": request.param})
    return request.param


def ids(messages):
    return [message.value["after"]["id"] for message in messages]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=lambda how: how.name)
def test_a_signal_under_load_stops_it_with_no_transaction_left_open_or_aborted(how, db, kafka, publisher):
    db.sql(PARCELS)
    publisher.configure({"formatter.encoding": "json"}).start()
    topic = publisher.topic("parcels")
    db.sql(
        "do $$ begin for n in 0..199 loop insert into parcels select n * 100 + generate_series(1, 100); commit; end loop; end $$"
    )
    publisher.wait_until(lambda: any(kafka.end_offsets([topic]).values()), "the first message")
    publisher.stop(how)
    assert len(kafka.read(topic)) == len(kafka.read(topic, committed=False)) > 0

    publisher.catch_up()
    assert ids(publisher.messages()) == list(range(1, 20_001))


def test_a_signal_stops_it_while_it_waits_for_a_broker(db, publisher):
    db.sql(PARCELS)
    publisher.configure({"connector.brokers": [f"127.0.0.1:{free_port()}"]}).start(wait=False)
    publisher.wait_for_log("cannot reach Kafka")
    publisher.stop()


def test_each_restart_goes_on_where_the_last_run_ended(store, db, kafka, publisher):
    db.sql(PARCELS)
    publisher.start()
    db.sql("insert into parcels values (1)")
    publisher.wait_for_messages(1)
    publisher.stop()
    db.sql("insert into parcels values (2)")
    publisher.start().wait_for_messages(2)
    publisher.kill()
    db.sql("insert into parcels values (3)")
    publisher.catch_up()
    publisher.catch_up()
    assert ids(publisher.messages()) == [1, 2, 3]
    assert bool(kafka.topics(f"_cdc.{db.name}.checkpoint")) == (store == "kafka")


def test_a_slot_that_is_behind_the_checkpoint_repeats_nothing(store, db, publisher):
    db.sql(PARCELS)
    publisher.catch_up()
    db.sql("select pg_copy_logical_replication_slot(%s, %s)", publisher.slot, f"{db.name}_earlier")
    db.sql("insert into parcels values (1), (2)")
    publisher.catch_up()
    wait_until(
        lambda: not db.value("select active from pg_replication_slots where slot_name = %s", publisher.slot),
        "the slot's release",
    )
    db.sql("select pg_drop_replication_slot(%s)", publisher.slot)
    db.sql("select pg_copy_logical_replication_slot(%s, %s)", f"{db.name}_earlier", publisher.slot)
    db.sql("insert into parcels values (3)")
    publisher.catch_up()
    assert ids(publisher.messages()) == [1, 2, 3]


def test_a_transaction_that_is_open_across_a_restart_comes_in_commit_order(store, db, publisher):
    db.sql(PARCELS)
    publisher.catch_up()
    with db.connect() as slow, slow.transaction():
        slow.execute("insert into parcels values (1)")
        db.sql("insert into parcels values (2)")
        publisher.catch_up()
        assert ids(publisher.messages()) == [2]
    publisher.catch_up()
    assert ids(publisher.messages()) == [2, 1]


def test_the_kafka_store_needs_no_local_file(db, publisher):
    db.sql(PARCELS)
    for number in range(3):
        db.sql("insert into parcels values (%s)", number)
        publisher.catch_up()
        shutil.rmtree(publisher.state_folder)
    assert ids(publisher.messages()) == [1, 2]


def test_the_last_message_of_each_kafka_transaction_carries_the_checkpoint(store, db, kafka, publisher):
    db.sql(PARCELS)
    publisher.catch_up()
    for first in (1, 4):
        db.sql("insert into parcels select generate_series(%s::int, %s::int)", first, first + 2)
        publisher.catch_up()
    messages = publisher.messages()
    assert ids(messages) == [1, 2, 3, 4, 5, 6]
    assert {message.headers["cdc.publisher"] for message in messages} == {db.name.encode()}
    positions = [message.position for message in messages]
    assert positions == sorted(set(positions)) == [message.value["position"] for message in messages]

    # A commit marker takes up an offset, so a transaction ends wherever the next offset is no message's.
    offsets = {message.offset for message in messages}
    carriers = [message for message in messages if "cdc.checkpoint" in message.headers]
    assert carriers == [message for message in messages if message.offset + 1 not in offsets]
    if store == "kafka":
        records = kafka.read(f"_cdc.{db.name}.checkpoint")
        assert all(record.raw_value is not None for record in records)
        stored = {record.headers.get("cdc.checkpoint") for record in records}
        assert {message.headers["cdc.checkpoint"] for message in carriers} <= stored


def test_pgbench_arrives_exactly_once_and_in_order_through_kills(store, publisher):
    result = kill_under_load(publisher, seconds=5, kills=4, seed=1, rate=200)
    assert result.is_exact, result
