"""An outbox table that is made after the first start, and has events before the log carries its changes."""

from collections import Counter

import pytest

from faults.kinds import crash_at
from outboxes import published
from polled import poller
from sources import pending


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
    settings = {"snapshot.method": method, "snapshot.chunk_rows": 10, "snapshot.max_rows_per_second": 1}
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
        (KEYED, "alter table outbox alter id type numeric(12, 2)", [], True),
        (KEYED, "drop table outbox; create table outbox (id int primary key, topic text, payload text)", [], True),
        (KEYED, "alter table outbox rename to outbox_old", [], True),
    ],
)
def test_a_change_during_the_first_copy_repeats_no_event_and_loses_none_in_silence(
    db, publisher, identity, change, added, warns
):
    payloads = [f"{number:02}" for number in range(30)]
    make_late_outbox(db, publisher, f"{identity}, add done bool", payloads, {"snapshot.max_rows_per_second": 1})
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
    db.sql("alter table outbox_old rename to letters")
    publisher.configure({"table": [{"match": "public.letters", "outbox": {}}]}).catch_up()
    assert events(publisher) == ["a", "b", "c"] and pending(publisher) == {}


def test_a_detached_partition_of_an_outbox_repeats_no_event(db, publisher):
    db.sql("""create table outbox (id serial primary key, topic text, payload text) partition by range (id);
              create table outbox_1 partition of outbox for values from (0) to (100)""")
    publisher.configure({"table": [{"match": "public.outbox*", "outbox": {}}]}).catch_up()
    db.sql("insert into outbox (topic, payload) values (%s, 'a')", f"{db.name}.events")
    publisher.catch_up()
    db.sql("alter table outbox detach partition outbox_1")
    publisher.catch_up()
    assert events(publisher) == ["a"] and "may be missing" in pending(publisher)["outbox_1"]


def test_a_copy_that_cannot_tell_what_it_has_published_repeats_nothing_and_warns(db, publisher):
    make_late_outbox(db, publisher, KEYLESS, [f"{number:05}" for number in range(9000)], {"snapshot.chunk_rows": 1000})
    db.sql("insert into outbox values ('no topic', 'bad')")
    publisher.catch_up(code=1)
    db.sql("delete from outbox where payload = 'bad'")
    assert "events from before it was in the publication may be missing" in publisher.catch_up().stderr
    assert events(publisher) == [f"{number:05}" for number in range(9000)]


def test_a_polled_outbox_that_had_events_before_its_first_poll_is_reported(db, make_publisher):
    db.sql("create table t (id serial primary key)")
    publisher = poller(make_publisher, db, {}, t={"incrementing": "id"})
    blocks = [{"match": "public.outbox*", "outbox": {}}, {"match": "public.*", "poll": {"incrementing": "id"}}]
    publisher.configure({"table": blocks}).catch_up()
    db.sql("create table outbox (id serial primary key, topic text, payload text)")
    db.sql("create table outbox_empty (like outbox including all)")
    for payload in "ab":
        db.sql("insert into outbox (topic, payload) values (%s, %s)", f"{db.name}.events", payload)
        publisher.catch_up()
    assert events(publisher) == ["b"]
    assert list(pending(publisher)) == ["outbox"] and "not polled yet" in pending(publisher)["outbox"]
