"""Existing rows are copied beside the stream."""

import os
import pty
import re
import select
import subprocess
import termios
import time
from collections import Counter
from contextlib import closing

import pytest

from replaying import assert_equal, assert_never_older, busy_table, operations, replay, writers
from testbed import check_case, wait_until
from testbed.process import clean_environment

METHODS = ["chunks", "consistent"]
FULL = {"reader.mode": None, "formatter.encoding": "json"}
REPEATING = "select from pg_stat_activity where datname = current_database() and query ~ '^BEGIN.*EXECUTE'"
"""The sessions that read a chunk by the description of the one before."""


def fill(db, table, rows):
    db.sql(f"create table {table} (id int primary key, v int)")
    db.sql(f"insert into {table} select g, g from generate_series(1, {rows}) g")


@pytest.mark.parametrize("method", METHODS)
def test_every_kind_of_table_is_copied_once_by_default(db, make_publisher, method):
    db.sql("""
        create table keyed (id int primary key, v text);  insert into keyed values (1, 'a'), (2, null);
        create table heir () inherits (keyed);  alter table heir add primary key (id);  insert into heir values (3, 'h');
        create table empty (id int primary key);
        create table keyless (v int);  alter table keyless replica identity full;  insert into keyless values (5), (5);
        create table parted (id int primary key, v text) partition by range (id);
        create table parted_1 partition of parted for values from (0) to (10);
        create table parted_2 (v text, id int not null);  alter table parted attach partition parted_2 default;
        insert into parted values (1, 'low'), (11, 'high')
    """)
    publisher = make_publisher({"reader.mode": None, "snapshot.method": method})
    publisher.catch_up()
    copied = publisher.new_messages()
    assert {(m.value["op"], m.value["transaction"]) for m in copied} == {("snapshot", None)}
    assert sorted((m.value["table"], *m.value["after"].values()) for m in copied) == [
        ("public.heir", 3, "h"),
        ("public.keyed", 1, "a"),
        ("public.keyed", 2, None),
        ("public.keyless", 5),
        ("public.keyless", 5),
        ("public.parted", 1, "low"),
        ("public.parted", 11, "high"),
    ]
    check_case(
        publisher,
        """
        sql>  insert into empty values (1)
        want> {"id":1}  {"op":"insert","after":{"id":1}}
        """,
    )
    assert db.slots() == [publisher.slot]


def test_keys_of_any_type_and_order_are_walked_without_a_gap_or_a_repeat(db, make_publisher):
    db.sql("create extension citext; create type mood as enum ('z', 'b', 'y', 'a', 'm'); create domain felt as mood")
    # Not every build of the server has ICU.
    collation = db.value("select max(collname::text) from pg_collation where collname in ('und-x-icu', 'ucs_basic')")
    words = "(array['a', 'B', 'ä', 'Z', 'it''s', '\\', ' ', ''])[g]"
    keys = {
        "text": words,
        f'text collate "{collation}"': words,
        "citext": words,
        "char(6)": "chr(96 + g)",
        "uuid": "md5(g::text)::uuid",
        "mood": "(enum_range(null::mood))[g % 5 + 1]",
        "felt": "(enum_range(null::mood))[g % 5 + 1]",
        "bytea": "sha256(g::text::bytea)",
        "float8": "case g when 1 then 'NaN' when 2 then '-Infinity' else 0.1::float8 * g end",
        "numeric": "g / 7.0 - 0.5",
        "money": "(g * 1000.5 - 3000)::money",
        "timestamptz": "case g when 1 then 'infinity' else '0003-01-01Z'::timestamptz - g * interval '200.5 days' end",
        "interval": "g * interval '1 month -29 days 1.5 seconds'",
        "int[]": "array[g % 2, g]",
        "bit(4)": "g::bit(4)",
    }
    for number, (kind, value) in enumerate(keys.items()):
        db.sql(f"create table t{number} (k {kind} primary key)")
        db.sql(f"insert into t{number} select {value} from generate_series(1, 8) g on conflict do nothing")
    db.sql("""
        create table "Odd ""name" ("select" int, v int, "b c" citext, primary key ("b c", "select"));
        insert into "Odd ""name" select g % 3, g, chr(65 + g / 3 + g / 3 % 2 * 32) from generate_series(0, 11) g;
        create table by_index (id int primary key, a int not null, b text not null);
        create unique index down on by_index (b desc, a) include (id);
        alter table by_index replica identity using index down;
        insert into by_index select g, g % 3, (g / 3)::text from generate_series(0, 11) g
    """)
    publisher = make_publisher({**FULL, "snapshot.chunk_rows": 2, "snapshot.threads": 4, "connector.topic": "{name}"})
    publisher.catch_up()
    messages = publisher.messages()
    tables = db.sql("select relname::text, oid::regclass::text from pg_class where relkind = 'r' and oid >= 16384")
    counts = {f"public.{name}": db.value(f"select count(*) from {quoted}") for name, quoted in tables}
    assert Counter(message.value["table"] for message in messages) == counts
    assert len({message.raw_key for message in messages}) == len(messages)


@pytest.mark.parametrize("method", METHODS)
def test_snapshot_mode_copies_and_exits_with_no_slot(db, make_publisher, method):
    fill(db, "keyed", 30)
    db.sql("create table keyless (v int); insert into keyless values (1), (1)")
    publisher = make_publisher({**FULL, "reader.mode": "snapshot", "snapshot.method": method})
    publisher.run("start")
    publisher.run("start")
    assert operations(publisher.messages()) == ["snapshot"] * 32
    assert (db.slots(), db.sql("select 1 from pg_publication")) == ([], [])

    db.sql("delete from keyed where id > 2")
    assert "at the next start" in publisher.run("snapshot", "public.keyed").stdout
    publisher.run("start")
    assert_equal(publisher, "keyed")


@pytest.mark.parametrize("method", METHODS)
def test_the_filter_and_columns_of_anothers_publication_hold_for_the_copy(db, make_publisher, method):
    db.sql("create table t (id int primary key, secret text, v int); insert into t values (1, 's', 1), (2, 's', 2)")
    filters = db.server.version >= 15
    db.sql(f"create publication theirs for table t {'(id, v) where (id > 1)' if filters else ''}")
    publisher = make_publisher({**FULL, "reader.publication": "theirs", "snapshot.method": method})
    publisher.catch_up()
    whole = [{"id": n, "secret": "s", "v": n} for n in (1, 2)]
    assert [m.value["after"] for m in publisher.messages()] == ([{"id": 2, "v": 2}] if filters else whole)


@pytest.mark.parametrize("store", ["kafka", "file"])
def test_a_killed_copy_resumes_and_publishes_each_row_once(db, make_publisher, store):
    fill(db, "t", 600)
    for timeout in ("statement_timeout", "idle_in_transaction_session_timeout"):
        db.sql(f"alter database {db.name} set {timeout} = '2s'")
    limits = {"snapshot.chunk_rows": 5, "snapshot.max_rows_per_second": 20}
    publisher = make_publisher({**FULL, **limits, "checkpoint.store": store})
    for point in ("after-commit:4", "chunk-published:3", "before-commit:3", "after-commit:3"):
        publisher.env["CDC_CRASH_AT"] = point
        assert "crash point" in publisher.catch_up(code=-9).stderr
    assert 0 < len(publisher.messages(settle=False)) < 600
    db.sql("delete from t where id = 1")
    publisher.env.clear()
    publisher.configure({"snapshot": None}).catch_up()
    messages = assert_equal(publisher, "t")
    assert [m.key["id"] for m in messages if m.value["op"] == "snapshot"] == list(range(1, 601))
    assert Counter(operations(messages)) == {"snapshot": 600, "delete": 1}


def test_a_killed_consistent_copy_starts_again_after_a_truncate(db, make_publisher):
    fill(db, "t", 300)
    publisher = make_publisher({**FULL, "snapshot.method": "consistent", "snapshot.max_rows_per_second": 8})
    publisher.start(wait=False).wait_for_messages(1)
    publisher.kill()
    db.sql("delete from t where id = 1")
    publisher.configure({"snapshot.max_rows_per_second": None}).catch_up()
    assert operations(assert_equal(publisher, "t"))[-301:] == ["delete", "truncate"] + ["snapshot"] * 299


@pytest.mark.parametrize("method", METHODS)
def test_tables_that_are_written_during_their_copy_end_up_equal(private_postgres, kafka, make_publisher, method):
    db = private_postgres().create_database()
    busy_table(db, "first", 400)
    busy_table(db, "second", 400)
    db.sql("alter table second rename to unlisted")
    limits = {"snapshot.chunk_rows": 40, "snapshot.max_rows_per_second": 400, "snapshot.method": method}
    publisher = make_publisher({**FULL, **limits, "reader.exclude": ["public.unlisted"]}, db=db)

    def copied(table):
        copies = publisher.run("stats", "--json").json()["snapshots"]
        return any(copy["table"] == f"public.{table}" and copy["finished"] for copy in copies)

    with writers(db, "first", 400), db.connect() as early:
        early.execute("begin; insert into first values (-1, 0, 'early')")
        publisher.start(wait=False).wait_for_log("making replication slot")
        early.execute("commit")
        publisher.wait_until(lambda: copied("first"), "the first copy")
        db.sql("alter table unlisted rename to second")
        early.execute("begin; insert into second values (-1, 0, 'from before it was published')")
        with writers(db, "second", 400):
            published = "select 1 from pg_publication_tables where tablename = 'second'"
            publisher.wait_until(lambda: db.sql(published), "the second table to be added")
            publisher.wait_confirmed()
            early.execute("commit")
            publisher.wait_until(lambda: copied("second"), "the second copy")
    publisher.run("stop", "--drain")
    for table in ("first", "second"):
        assert_never_older(assert_equal(publisher, table))
    if method == "consistent":
        messages = publisher.messages(publisher.topic("first"))
        for at, message in enumerate(messages):
            if message.value["op"] == "insert":
                assert message.raw_key not in replay(m for m in messages[:at] if m.raw_key == message.raw_key)
    kafka.delete_topics(*(topic for topic in kafka.topics() if db.name in topic))


def test_a_commit_that_is_streamed_before_it_is_visible_is_not_undone_by_the_copy(
    private_postgres, kafka, make_publisher
):
    db = private_postgres({"synchronous_standby_names": "absent", "synchronous_commit": "local"}).create_database()
    fill(db, "t", 3)
    fill(db, "other", 1)
    publisher = make_publisher({"formatter.encoding": "json"}, db=db).start()
    with closing(db.connect()) as held:
        held.pgconn.send_query(b"set synchronous_commit = on; update t set v = 99 where id = 2")
        publisher.wait_for_messages(1)
        assert db.value("select v from t where id = 2") == 2
        publisher.run("snapshot", "public.t", "public.other")
        publisher.wait_for_messages(1, publisher.topic("other"))
        db.admin("select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'SyncRep'")
    publisher.run("stop", "--drain")
    assert_equal(publisher, "t")
    kafka.delete_topics(*(topic for topic in kafka.topics() if db.name in topic))


def test_a_large_value_that_an_update_left_out_is_read_again_where_it_is_needed(db, make_publisher):
    for table in ("plain", "compacted"):
        db.sql(f"""
            create table {table} (id int primary key, n int, t text not null, a int[]);
            alter table {table} alter t set storage external, alter a set storage external;
            insert into {table} select 1, 0, repeat('x', 20000), array_agg(g) from generate_series(1, 5000) g
        """)
    publisher = make_publisher({**FULL, "table": [{"match": "public.compacted", "compact": True}]})
    publisher.catch_up()
    for change in ("n = 1", "id = 2"):
        db.sql(f"update plain set {change}; update compacted set {change}")
        publisher.catch_up()
    plain, compacted = assert_equal(publisher, "plain"), assert_equal(publisher, "compacted")
    assert operations(plain) == ["snapshot", "update", "delete", "insert", "snapshot"]
    assert plain[1].value["absent"] == ["after.t", "after.a"]
    kept = [message for message in compacted if message.value]
    assert operations(kept) == ["snapshot", "update", "snapshot", "delete", "insert", "snapshot"]


@pytest.mark.parametrize("method", METHODS)
def test_row_level_security_stops_the_copy_instead_of_emptying_it(db, make_publisher, method):
    fill(db, "t", 1)
    db.sql("alter table t enable row level security, force row level security")
    publisher = make_publisher({**FULL, "snapshot.method": method})
    said = publisher.catch_up(code=1).stderr
    assert "public.t" in said
    assert "BYPASSRLS" in said
    db.admin(f"alter role {db.name} bypassrls")
    publisher.catch_up()
    assert len(replay(assert_equal(publisher, "t"))) == 1


@pytest.mark.parametrize("method", METHODS)
def test_tables_that_are_rewritten_during_the_copy_arrive_whole(db, make_publisher, method):
    for table in ("a", "b", "c"):
        fill(db, table, 200)
        db.sql(f"delete from {table} where id % 2 = 0")
    limits = {"snapshot.threads": 1, "snapshot.max_rows_per_second": 100, "snapshot.method": method}
    publisher = make_publisher({**FULL, **limits})
    publisher.start("--until-caught-up", wait=False).wait_for_messages(1)
    for statement in ("alter table b alter v type bigint", "vacuum full c", "vacuum full a", "alter table a drop v"):
        db.sql(statement)
    assert publisher.wait() == 0
    assert [row["id"] for row in replay(publisher.messages(publisher.topic("a"))).values()] == list(range(1, 200, 2))
    assert_equal(publisher, "b")
    assert_equal(publisher, "c")


def test_a_chunk_has_the_columns_of_its_own_time_and_not_those_of_the_chunk_before(db, make_publisher):
    cases = {
        "added": ("add w int default 7", {"v": 300, "w": 7}),
        "dropped": ("drop v", {}),
        "swapped": ("rename v to x; alter table swapped add v int", {"x": 300, "v": None}),
        "retyped": ("alter v type text", {"v": "300"}),
    }
    for table in cases:
        fill(db, table, 300)
    limits = {"snapshot.threads": 4, "snapshot.chunk_rows": 10, "snapshot.max_rows_per_second": 200}
    publisher = make_publisher({**FULL, **limits, "reader.mode": "snapshot"}).start(wait=False)
    publisher.wait_until(lambda: len(db.admin(REPEATING)) == 4, "each table's third chunk")
    db.sql("; ".join(f"alter table {table} {change}" for table, (change, _) in cases.items()))
    assert publisher.wait() == 0
    for table, (_, columns) in cases.items():
        rows = [message.value["after"] for message in publisher.messages(publisher.topic(table))]
        assert [row["id"] for row in rows] == list(range(1, 301))
        assert rows[-1] == {"id": 300, **columns}


def test_a_hidden_column_that_takes_anothers_name_and_place_between_chunks_stays_hidden(db, make_publisher):
    db.sql("create table t (id int primary key, a text, pin text)")
    db.sql("insert into t select g, 'plain', 'secret' from generate_series(1, 300) g")
    limits = {"snapshot.chunk_rows": 10, "snapshot.max_rows_per_second": 50, "reader.mode": "snapshot"}
    publisher = make_publisher({**FULL, **limits, "table": [{"match": "public.t", "exclude_columns": ["pin"]}]})
    publisher.start(wait=False).wait_until(lambda: db.admin(REPEATING), "the third chunk")
    db.sql("alter table t drop a; alter table t rename pin to a; alter table t add pin text")
    assert publisher.wait() != 0
    assert {message.value["after"]["a"] for message in publisher.messages(publisher.topic("t"))} == {"plain"}


def test_rows_that_outgrow_a_chunks_bytes_all_arrive(db, make_publisher):
    db.sql("""
        create table t (id int primary key, body text);
        insert into t select g, repeat('x', case when g between 1100 and 1130 then 200000 else 1 end)
        from generate_series(1, 1200) g
    """)
    publisher = make_publisher({**FULL, "memory_limit": "1MiB"})
    publisher.catch_up()
    assert len(assert_equal(publisher, "t")) == 1200


def test_the_rate_is_limited_and_progress_is_shown(db, make_publisher):
    fill(db, "t", 300)
    db.sql("analyze t")
    began = time.monotonic()
    publisher = make_publisher({**FULL, "snapshot.max_rows_per_second": 100}).start()
    publisher.wait_for_log(r"copying public\.t: \d+ of about 300 rows")
    publisher.wait_for_log(r"copied public\.t: 300 rows")
    assert time.monotonic() - began > 2.5
    [copy] = publisher.run("stats", "--json").json()["snapshots"]
    assert (copy["table"], copy["rows"], copy["finished"]) == ("public.t", 300, True)


def test_a_terminal_shows_a_bar_for_each_table(db, make_publisher, cleanup):
    for table in ("a", "b"):
        fill(db, table, 5000)
    db.sql("analyze a, b")
    publisher = make_publisher({**FULL, "snapshot.max_rows_per_second": 40})
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    environment = {**clean_environment(), "TERM": "xterm"}
    process = cleanup.enter_context(subprocess.Popen(publisher.command("start"), stderr=terminal, env=environment))
    for close in (lambda: os.close(screen), lambda: os.close(terminal), process.kill):
        cleanup.callback(close)
    shown = bytearray()

    def has_bars():
        shown.extend(os.read(screen, 65536) if select.select([screen], [], [], 0)[0] else b"")
        bar = r"public\.{} .*─.* of about 5,000 rows, [\d.]+/s, .* left"
        return all(re.search(bar.format(table), shown.decode(errors="replace")) for table in "ab")

    wait_until(has_bars, "both bars")
