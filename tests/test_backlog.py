"""A deep backlog, which is read through SQL. The server is private, since other tests' WAL would add to it."""

import re

import pytest

STEP = "reading the backlog through SQL"
SETTINGS = {
    "formatter.encoding": "json",
    "formatter.commits": "per-table",
    "reader.mode": "realtime",
    "reader.backlog_step": "256KiB",
}
COPIES = "select from pg_replication_slots where temporary"
AGE = "select pg_sleep(0.3)"
"""A stream is behind when its transactions are older than 0.2 s."""


@pytest.fixture
def db(private_postgres):
    database = private_postgres().create_database()
    database.sql("create table parcels (id int primary key, note text)")
    return database


def insert(db, first, count):
    for start in range(first, first + count, 100):
        db.sql("insert into parcels select n, md5(n::text) from generate_series(%s::int, %s::int) n", start, start + 99)


def ids(publisher):
    return [it.key["id"] for it in publisher.messages(publisher.topic("parcels")) if it.value["op"] == "insert"]


@pytest.mark.parametrize("slices", [1, 2, 7])
def test_steps_give_the_messages_that_the_stream_gives_and_then_it_streams_again(db, make_publisher, slices):
    stepping = make_publisher({**SETTINGS, "reader.backlog_slices": slices}, db=db)
    streaming = make_publisher({**SETTINGS, "name": f"{db.name}_twin", "reader.backlog_by_sql": False}, db=db)
    for publisher in (stepping, streaming):
        publisher.catch_up()
    db.sql("insert into parcels values (0)")
    with db.connect() as slow:
        slow.execute("begin; insert into parcels values (-1)")
        insert(db, 1, 3000)
        slow.execute("update parcels set id = -2 where id = 7; commit")
    db.psql("copy parcels (id) from stdin;\n" + "".join(f"{n}\n" for n in range(5000, 6000)) + "\\.\n")
    db.sql("alter table parcels add sent date; update parcels set sent = '2020-02-03' where id < 2500")
    db.sql("begin; delete from parcels; rollback; truncate parcels")
    db.sql(AGE)

    assert STEP not in streaming.catch_up().stderr
    stepping.start().wait_confirmed()
    assert stepping.process.log.count(f"in {slices} slice(s)") >= 3
    assert "slower" not in stepping.process.log
    assert not db.admin(COPIES)

    def published(publisher):
        messages = publisher.messages(publisher.topic("parcels"))
        return [(it.position, it.key.get("id"), it.value) for it in messages]

    assert published(stepping) == published(streaming)
    assert len(ids(stepping)) == 4003
    stepping.wait_until(lambda: db.admin("select from pg_stat_replication"), "the walsender to take over")
    stepping.wait_until(lambda: stepping.run("stats", "--json").json()["lag"]["seconds"] == 0, "the lag to end")
    db.sql("insert into parcels values (1)")
    stepping.wait_confirmed()
    stepping.stop()
    assert ids(stepping)[4003:] == [1]


def test_a_backlog_of_many_tables_takes_no_statement_for_each(db, make_publisher):
    tables = [f"t{number}" for number in range(40)]
    db.sql(";".join(f"create table {table} (id int primary key)" for table in tables))
    publisher = make_publisher({**SETTINGS, "connector.topic": "{name}.all", "reader.backlog_step": "2MiB"}, db=db)
    publisher.catch_up()
    insert(db, 0, 6000)
    db.sql(";".join(f"insert into {table} values (1)" for table in tables))
    db.admin(f"alter database {db.name} set log_statement = 'all'; {AGE}")
    publisher.start(wait=False)
    # On a busy server the log grows between the start and the first step.
    write = "select pg_logical_emit_message(true, 'other', repeat('x', 50000))"
    publisher.wait_until(lambda: db.admin(write) and STEP in publisher.log, "the first step")
    publisher.wait_confirmed()
    assert 0 < db.server.log.count("SELECT base.name, base.modifier") < len(tables) / 2


def test_a_server_that_allows_no_temporary_file_streams_the_backlog(db, make_publisher):
    publisher = make_publisher(SETTINGS, db=db)
    publisher.catch_up()
    insert(db, 0, 3000)
    db.admin(f"alter role {db.name} set temp_file_limit = 0; alter role {db.name} set work_mem = '64kB'; {AGE}")
    assert "the backlog is streamed, which is slower" in publisher.catch_up().stderr
    assert ids(publisher) == list(range(3000))


def test_slices_leave_the_last_free_slots_to_others(db, make_publisher):
    publisher = make_publisher({**SETTINGS, "reader.backlog_slices": 5}, db=db)
    publisher.catch_up()
    insert(db, 0, 3000)
    db.admin(f"""
        select pg_create_physical_replication_slot('other' || n)
        from generate_series(5, current_setting('max_replication_slots')::int) n; {AGE}""")
    assert set(re.findall(r"in (\d) slice", publisher.catch_up().stderr)) == {"2"}
    assert ids(publisher) == list(range(3000))


def test_a_role_that_may_not_copy_the_slot_reads_whole_steps(db, make_publisher):
    publisher = make_publisher(SETTINGS, db=db)
    publisher.catch_up()
    insert(db, 0, 3000)
    db.admin(f"revoke execute on function pg_copy_logical_replication_slot(name, name, bool) from public; {AGE}")
    log = publisher.catch_up().stderr
    assert log.count("a copy of the slot failed") == 1
    assert "in 1 slice(s)" in log and "is streamed" not in log
    assert ids(publisher) == list(range(3000))


def test_a_slice_that_gives_nothing_in_time_is_ended_with_its_copy(db, make_publisher):
    publisher = make_publisher(SETTINGS, db=db)
    publisher.catch_up()
    insert(db, 0, 3000)
    db.admin(f"""
        alter function pg_replication_slot_advance rename to advance;
        create function pg_catalog.pg_replication_slot_advance(slot name, upto pg_lsn)
            returns table (slot_name name, end_lsn pg_lsn) language sql
            as $$ select pg_sleep(600) where slot ~ '^cdc_slice'; select * from advance(slot, upto) $$;
        {AGE}""")
    log = publisher.catch_up().stderr
    assert log.count("a copy of the slot failed") == 1 and "no answer" in log
    assert ids(publisher) == list(range(3000)) and not db.admin(COPIES)


def test_a_slice_that_nobody_reads_holds_no_slot(db, make_publisher):
    publisher = make_publisher({**SETTINGS, "reader.backlog_step": "4MiB", "memory_limit": "1MiB"}, db=db)
    publisher.catch_up()
    # Little WAL, and far more text than the sockets hold.
    insert(db, 0, 6000)
    for number in range(6000, 6600):
        db.sql("insert into parcels values (%s, repeat('x', 200000))", number)
    db.sql(AGE)
    publisher.start(wait=False)
    waiting = "select from pg_stat_activity where query ~ 'cdc_slice' and wait_event = 'ClientWrite'"
    publisher.wait_until(lambda: db.admin(waiting), "a copy to wait for its reader")
    assert not db.admin(COPIES)
