"""Standbys and failover, on PostgreSQL 18."""

from contextlib import closing

import pytest

from testbed import wait_until

JSON = {"formatter.encoding": "json", "retry.max_backoff": "300ms"}


@pytest.fixture
def pair(private_postgres, cleanup):
    """A database on a primary, and a standby that can copy its slots."""
    primary = private_postgres(version=18)
    db = primary.create_database()
    db.sql("create table parcels (id int primary key)")
    standby = cleanup.enter_context(closing(primary.standby())).start()
    return db, primary, standby


def both(db, standby, *options):
    return db.url.replace("127.0.0.1:", f"127.0.0.1:{standby.port},127.0.0.1:") + "".join(options)


def ids(publisher):
    return [message.key["id"] for message in publisher.messages()]


def synchronise(primary, standby):
    def copied():
        primary.sql("select pg_log_standby_snapshot()")
        standby.sql("select pg_sync_replication_slots()")
        return standby.sql("select 1 from pg_replication_slots where synced and not temporary")

    wait_until(copied, "the standby to copy the slot")


def replayed(primary, standby):
    [(end,)] = primary.sql("select pg_current_wal_flush_lsn()::text")
    wait_until(lambda: standby.sql("select pg_last_wal_replay_lsn() >= %s::pg_lsn", end)[0][0], "the standby")


def fail_over(db, primary, standby):
    primary.kill()
    standby.promote()
    db.server = standby


def test_a_failover_with_a_synchronised_slot_loses_and_repeats_nothing(pair, make_publisher):
    db, primary, standby = pair
    primary.sql("alter system set synchronized_standby_slots = 'standby'")
    primary.sql("select pg_reload_conf()")
    publisher = make_publisher({**JSON, "reader.url": both(db, standby)}, db=db).start()
    synchronise(primary, standby)
    # The standby's slot stays behind these, which are published; and the last are not published before the failover.
    for number in range(1, 51):
        db.sql("insert into parcels values (%s)", number)
    publisher.wait_for_messages(50)
    publisher.freeze()
    db.sql("insert into parcels select generate_series(51, 100)")
    replayed(primary, standby)
    fail_over(db, primary, standby)
    publisher.thaw()
    db.sql("insert into parcels select generate_series(101, 150)")
    publisher.wait_for_messages(150)
    publisher.stop()
    publisher.catch_up()
    assert ids(publisher) == list(range(1, 151))


def test_a_failover_without_a_synchronised_slot_stops_it(pair, make_publisher):
    db, primary, standby = pair
    publisher = make_publisher({**JSON, "reader.url": both(db, standby)}, db=db).start()
    db.sql("insert into parcels values (1)")
    publisher.wait_for_messages(1)
    replayed(primary, standby)
    fail_over(db, primary, standby)
    assert publisher.wait() == 1
    assert all(word in publisher.log for word in ("failover", "sync_replication_slots", "reset --from now"))
    assert db.slots() == []


def test_a_failover_that_lost_published_transactions_stops_it(pair, make_publisher):
    db, primary, standby = pair
    publisher = make_publisher({**JSON, "reader.url": both(db, standby)}, db=db).start()
    synchronise(primary, standby)
    standby.stop()
    db.sql("insert into parcels values (1)")
    publisher.wait_for_messages(1)
    publisher.stop()
    primary.kill()
    fail_over(db, primary, standby.start())
    db.sql("insert into parcels select generate_series(2, 1000)")
    said = publisher.catch_up(code=1).stderr
    assert all(word in said for word in ("timeline", "synchronized_standby_slots", "reset --from slot"))
    publisher.run("checkpoint", "reset", "--from", "slot", "--yes")
    publisher.catch_up()
    assert ids(publisher) == list(range(1, 1001))


def test_it_reads_from_a_standby_and_goes_on_when_that_is_promoted(pair, make_publisher):
    db, primary, standby = pair
    db.sql("insert into parcels values (1)")
    replayed(primary, standby)
    url = both(db, standby, "?target_session_attrs=prefer-standby")
    publisher = make_publisher({**JSON, "reader.url": url, "reader.mode": "full"}, db=db)
    assert "on the primary" in publisher.catch_up(code=1).stderr
    db.sql(f"create publication {publisher.slot} for table parcels")
    replayed(primary, standby)

    # A standby can make a slot only when the primary next logs its running transactions.
    publisher.start(wait=False)
    publisher.wait_until(lambda: primary.sql("select pg_log_standby_snapshot()") and publisher.messages(), "the copy")
    db.sql("insert into parcels values (2)")
    publisher.wait_for_messages(2)
    assert db.slots() == []
    fail_over(db, primary, standby)
    db.sql("insert into parcels values (3)")
    publisher.wait_for_messages(3)
    publisher.kill()
    db.sql("insert into parcels values (4)")
    publisher.catch_up()
    assert ids(publisher) == [1, 2, 3, 4]
