"""Faults of the surroundings, which the publisher gets over by itself."""

import contextlib
import os
import re
import time

import pytest

from faults.kinds import crash_at
from testbed import free_port, wait_until
from testbed.kafka_proxy import Api

FENCED = {47, 90}
"""Kafka's INVALID_PRODUCER_EPOCH and PRODUCER_FENCED."""


@pytest.fixture
def publisher(publisher, db):
    db.sql("create table parcels (id int primary key, label text)")
    return publisher.configure({"formatter.encoding": "json", "retry.max_backoff": "300ms"})


def ids(publisher):
    return [message.key["id"] for message in publisher.messages()]


def confirmed(publisher):
    return publisher.database.value(
        "select confirmed_flush_lsn - '0/0' from pg_replication_slots where slot_name = %s", publisher.slot
    )


def test_a_broker_outage_holds_the_slot_is_logged_once_and_does_not_hold_up_the_databases_shutdown(
    private_postgres, private_kafka, make_publisher
):
    server, cluster = private_postgres(), private_kafka()
    db = server.create_database()
    db.sql("create table parcels (id int primary key); create table unpublished (n int)")
    settings = {"formatter.encoding": "json", "reader.tables": ["public.parcels"], "retry.max_backoff": "300ms"}
    publisher = make_publisher(settings, db=db, kafka=cluster).start()
    db.sql("insert into parcels values (1); insert into unpublished values (1)")
    publisher.wait_for_messages(1)
    server.stop("fast", timeout=10)
    server.start()
    publisher.wait_for_log("recovered after")

    cluster.freeze()
    before = db.value("select pg_current_wal_lsn() - '0/0'")
    db.sql("insert into parcels values (2)")
    db.sql("insert into unpublished values (2)")
    server.stop("fast", timeout=10)
    cluster.kill()
    server.start()
    publisher.wait_for_log("cannot reach Kafka")
    assert publisher.run("status", code=None).code in (1, 2)
    db.sql("insert into parcels values (3)")
    assert confirmed(publisher) <= before

    cluster.start()
    publisher.wait_for_messages(3)
    publisher.wait_confirmed()
    assert ids(publisher) == [1, 2, 3]
    publisher.wait_for_log("(?s)cannot reach Kafka.*recovered after")
    assert max(outage.count("cannot reach Kafka") for outage in publisher.log.split("recovered after")) == 1


def test_give_up_after_ends_it_with_the_cause(publisher):
    publisher.configure({"reader.url": f"postgres://nobody@127.0.0.1:{free_port()}/none", "retry.give_up_after": "1s"})
    began = time.monotonic()
    said = publisher.run("start", code=1).stderr
    assert time.monotonic() - began >= 1
    assert "gave up after" in said and said.count("cannot reach PostgreSQL") == 2


@pytest.mark.parametrize("store", ["kafka", "file"])
def test_a_commit_that_arrives_again_during_the_next_transaction_tears_nothing(store, db, publisher, to_kafka):
    publisher.configure({"checkpoint.store": store, "connector.partitions": 3}).start()
    with to_kafka.trap(Api.END_TXN) as held:
        db.sql("insert into parcels values (1)")
        held.wait()
        db.sql("insert into parcels select generate_series(2, 30)")
        with to_kafka.trap(Api.PRODUCE) as write:
            held.hang_up()
            write.wait()
            with to_kafka.stalled(replies=False):
                write.deliver()
                held.deliver()
    assert held.error_code in FENCED
    publisher.wait_for_messages(30)
    assert ids(publisher) == list(range(1, 31))


def test_a_slow_commit_that_was_sent_once_needs_no_new_start(db, publisher, to_kafka):
    walsender = publisher.start().walsender()
    with to_kafka.trap(Api.END_TXN) as commit:
        db.sql("insert into parcels values (1)")
        commit.wait()
        time.sleep(1)
        commit.deliver()
    db.sql("insert into parcels values (2)")
    publisher.wait_for_messages(2)
    assert publisher.walsender() == walsender


def test_a_transaction_that_timed_out_while_the_publisher_was_frozen_is_sent_again(db, kafka, publisher, to_kafka):
    publisher.configure({"connector.properties": {"transaction.timeout.ms": "2000"}}).start()
    topic = publisher.topic("parcels")
    with to_kafka.trap(Api.PRODUCE) as write:
        db.sql("insert into parcels values (1)")
        write.wait()
        publisher.freeze()
        write.deliver()
    # A read waits for the end of each open transaction.
    assert kafka.read(topic, f"_cdc.{db.name}.checkpoint") and not kafka.read(topic)
    publisher.thaw()
    db.sql("insert into parcels values (2)")
    publisher.wait_for_messages(2)
    assert ids(publisher) == [1, 2]


def test_the_database_keeps_hearing_from_a_publisher_that_kafka_blocks(db, publisher, to_kafka):
    db.sql(f"alter role {db.name} set wal_sender_timeout = '3s'")
    walsender = publisher.configure({"memory_limit": "4MiB"}).start().walsender()
    db.sql("begin; insert into parcels select n, repeat('x', 1900) from generate_series(1, 10000) n")
    with to_kafka.stalled():
        db.sql("commit")
        waiting = "select 1 from pg_stat_activity where pid = %s and wait_event ilike 'WalSenderWriteData'"
        publisher.wait_until(lambda: db.sql(waiting, walsender), "the stream to back up")
        time.sleep(4)
        # On a very slow machine the publisher may have given Kafka up by now, and hung up by itself.
        assert publisher.walsender() == walsender or "cannot reach Kafka" in publisher.log
    publisher.wait_confirmed()
    assert ids(publisher) == list(range(1, 10_001))


@pytest.mark.parametrize("side", ["to_kafka", "to_database"])
def test_connections_that_die_silently_are_replaced(side, request, db, publisher):
    proxy = request.getfixturevalue(side)
    publisher.start()
    db.sql("insert into parcels values (1)")
    publisher.wait_for_messages(1)
    proxy.silence()
    db.sql("insert into parcels values (2)")
    publisher.wait_for_messages(2)
    assert ids(publisher) == [1, 2]


def test_a_standby_takes_over_from_a_dead_instance_and_from_a_frozen_one(db, publisher, make_publisher):
    publisher.start()
    second = make_publisher({"formatter.encoding": "json"}).start(wait=False)
    second.wait_for_log("standby")
    db.sql("insert into parcels values (1)")
    publisher.wait_for_messages(1)
    publisher.kill()
    db.sql("insert into parcels values (2)")
    second.wait_for_messages(2)

    publisher.start(wait=False).wait_for_log("standby")
    second.freeze()
    db.sql("insert into parcels values (3)")  # Waits in the frozen instance's socket.
    publisher.wait_for_messages(3)
    walsender = publisher.walsender()
    second.thaw()
    second.wait_for_log(r"(?s)standby.*standby")
    db.sql("insert into parcels values (4)")
    publisher.wait_for_messages(4)
    assert ids(publisher) == [1, 2, 3, 4]
    assert publisher.walsender() == walsender


@pytest.mark.parametrize("store", ["kafka", "file"])
def test_a_crash_at_any_step_of_the_first_start_is_got_over(store, db, publisher):
    publisher.configure({"checkpoint.store": store, "reader.mode": "full"})
    db.sql("insert into parcels values (1)")
    for point in ["fenced", "before-commit", "before-slot", "after-slot", "chunk-published"]:
        crash_at(publisher, point)
    publisher.catch_up()
    db.sql("insert into parcels values (2)")
    publisher.catch_up()
    assert [(message.value["op"], message.key["id"]) for message in publisher.messages()] == [
        ("snapshot", 1),
        ("insert", 2),
    ]


def test_an_idle_publisher_holds_no_log_while_other_databases_and_tables_are_written(private_postgres, make_publisher):
    server = private_postgres()
    db, other = server.create_database(), server.create_database()
    db.sql("create table parcels (id int primary key)")
    publisher = make_publisher({"formatter.encoding": "json", "reader.tables": ["public.parcels"]}, db=db).start()
    for database in (other, db):
        database.sql("create table unpublished as select repeat('x', 1000) from generate_series(1, 20000)")
    end = db.value("select pg_current_wal_lsn()::text")

    def released():
        server.sql("checkpoint")
        return db.value("select restart_lsn >= %s::pg_lsn from pg_replication_slots", end)

    publisher.wait_until(released, "the slot to let go of the log")
    publisher.kill()
    db.sql("insert into parcels values (1)")
    publisher.catch_up()
    assert ids(publisher) == [1]


@pytest.mark.parametrize("store", ["kafka", "file"])
def test_a_full_disk_loses_nothing(store, db, publisher):
    publisher.configure({"checkpoint.store": store}).start()
    draft = publisher.state_folder / "checkpoint.new"

    def fill():
        try:
            draft.symlink_to("/dev/full")
        except FileExistsError:
            return False
        return True

    wait_until(fill, "the moment between two writes")
    db.sql("insert into parcels values (1)")
    assert re.search("checkpoint.json", publisher.wait_for_log(".*No space left on device")[0])
    if store == "kafka":
        publisher.wait_for_messages(1)
    else:
        assert not publisher.messages(settle=False)
    publisher.kill()
    publisher.start(wait=False).wait_for_log("No space left on device")
    draft.unlink()
    db.sql("insert into parcels values (2)")
    publisher.wait_for_messages(2)
    assert ids(publisher) == [1, 2]


def test_a_disk_that_hangs_holds_back_the_slot_and_not_the_messages(db, publisher):
    # Other tests' WAL could pass for a deep backlog, whose steps do wait for the file.
    publisher.configure({"reader.backlog_by_sql": False}).start()
    draft = publisher.state_folder / "checkpoint.new"

    def hang():
        with contextlib.suppress(FileExistsError):
            os.mkfifo(draft)
        return draft.is_fifo()

    wait_until(hang, "the moment between two writes")
    before = db.value("select pg_current_wal_insert_lsn()::text")
    for key in (1, 2, 3):
        db.sql(f"insert into parcels values ({key}); select pg_sleep(1)")
        publisher.wait_for_messages(key)
    assert db.value(
        "select confirmed_flush_lsn <= %s::pg_lsn from pg_replication_slots where slot_name = %s",
        before,
        publisher.slot,
    )
    with open(os.open(draft, os.O_RDONLY | os.O_NONBLOCK)):
        draft.unlink()
        publisher.wait_confirmed()


def test_at_least_once_repeats_only_what_came_after_the_last_checkpoint(db, kafka, publisher):
    pace = {"checkpoint.every": "1h", "checkpoint.every_messages": 10}
    publisher.configure({"connector.delivery": "at-least-once", **pace}).start()
    db.sql("insert into parcels select generate_series(1, 10)")
    publisher.wait_confirmed()
    db.sql("insert into parcels values (11), (12)")
    publisher.wait_for_messages(12)
    publisher.kill()
    publisher.configure({"checkpoint.every": "200ms"}).start().wait_confirmed()
    publisher.kill()
    publisher.catch_up()
    messages = publisher.messages()
    assert [message.key["id"] for message in messages] == [*range(1, 13), 11, 12]
    assert [message.position for message in messages[10:12]] == [message.position for message in messages[12:]]
    assert [message.offset for message in messages] == list(range(14)), "transaction markers would take offsets"


def test_a_command_after_a_crash_waits_until_kafka_has_aborted_the_open_transaction(db, publisher):
    publisher.catch_up()
    db.sql("insert into parcels values (1)")
    crash_at(publisher, "before-commit", 2)
    publisher.run("snapshot", "public.parcels")
    assert "retrying" not in publisher.log


def test_a_password_that_is_rotated_just_after_its_command_failed_is_read_again(db, publisher, to_database):
    file = publisher.folder / "password"
    file.write_text(db.password)
    failures = publisher.folder / "failures"
    failures.touch()
    command = "${command:cat password || ! echo >> failures}"
    publisher.configure({"reader.url": publisher.settings["reader"]["url"].replace(db.password, command)}).start()
    file.unlink()

    def is_at_third_attempt():
        """By then the lock is gone too, and with it all memory of a login that worked."""
        if len(failures.read_text()) >= 3:
            return True
        to_database.cut()
        return False

    with to_database.stalled():
        publisher.wait_until(is_at_third_attempt, "the third attempt")
        db.admin(f"alter role {db.name} password 'rotated'")
        file.with_name("new").write_text("rotated")
        file.with_name("new").rename(file)
    publisher.wait_for_log("recovered after")
