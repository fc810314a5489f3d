"""Polling loses and repeats no row: not one that commits late, not among equal times, and not when the clocks change."""

import datetime
from collections import Counter

from faults.kinds import crash_at
from polled import NOW, is_mysql, moment, news, poller
from replaying import in_threads, wait_for_problem
from sources import BOTH


def test_postgres_waits_for_open_and_prepared_transactions(private_postgres, make_publisher):
    db = private_postgres({"max_prepared_transactions": 2, "wal_level": "replica"}).create_database()
    for table in ("ids", "times", "calm"):
        db.sql(f"create table {table} (id serial primary key, at {moment(db)})")
    polls = {"ids": {"incrementing": "id"}, "times": {"timestamp": "at"}, "calm": {"only_changes": True}}
    publisher = poller(make_publisher, db, {"status.warn_lag": "1s"}, **polls).start()
    with db.connect() as writer, db.connect() as reader:
        # Neither has a transaction id yet.
        writer.execute("begin; select nextval('ids_id_seq')")
        reader.execute("begin; select 1")
        db.sql("insert into ids default values; insert into times values (2); insert into calm values (1)")
        wait_for_problem(publisher, "have waited", "for the transaction of process")
        assert list(news(publisher)) == ["calm"]
        writer.execute("insert into ids values (1); prepare transaction 'late'")
        reader.execute("insert into times values (1); commit")
    wait_for_problem(publisher, "have waited", "the prepared 'late'")
    publisher.kill()
    publisher.start()
    wait_for_problem(publisher, "have waited", "the prepared 'late'")
    db.sql("commit prepared 'late'")
    publisher.run("stop", "--drain")
    assert news(publisher, "id") == {"ids": ["insert 1", "insert 2"], "times": ["insert 1", "insert 2"]}


def test_mysql_waits_for_the_delay_and_the_audit_publishes_what_is_later(mysql_db, make_publisher):
    mysql_db.sql("create table t (id int primary key auto_increment); create table calm (id int primary key)")
    polls = {"t": {"incrementing": "id"}, "calm": {"only_changes": True}}
    publisher = poller(make_publisher, mysql_db, {"poll.delay": "1h"}, **polls).start()
    with mysql_db.connect() as late:
        late.cursor().execute("begin")
        late.cursor().execute("insert into t values ()")
        mysql_db.sql("insert into t values (); insert into calm values (1)")
        publisher.wait_until(lambda: publisher.messages(settle=False), "a poll")
        publisher.stop()
        assert list(news(publisher)) == ["calm"]
        publisher.configure({"poll.delay": "100ms"}).catch_up()
        late.commit()
    publisher.catch_up("--set", "audit.every=1ms")
    assert news(publisher, "id") == {"t": ["insert 2", "snapshot 1"]}


@BOTH
def test_crashes_among_rows_of_one_timestamp(request, source, make_publisher):
    db, rows = request.getfixturevalue(source), 600
    db.sql(f"""
        create table keyed (id int primary key, at {moment(db)});
        create table named (id varchar(9) primary key, at {moment(db)});
        create table twins (id int, at {moment(db)});
        create view viewed as select * from keyed
    """)
    tables = ["keyed", "named", "twins", "viewed"]
    settings = {"snapshot.chunk_rows": 50, "connector.partitions": 2}
    publisher = poller(make_publisher, db, settings, **{table: {"timestamp": "at"} for table in tables})

    def fill(numbers, at):
        for table, key in [("keyed", str), ("named", str), ("twins", lambda number: number // 3)]:
            db.sql(f"insert into {table} values {', '.join(f'({key(number)}, {at})' for number in numbers)}")

    fill(range(rows), "'2020-01-01 00:00:00.000001'")
    crash_at(publisher, "chunk-published", 5)
    # The snapshots go on beside the polls of these.
    fill(range(rows, 2 * rows), "'2020-01-01 00:00:00.000002'")
    for chunk in (7, 20, 20, 20):
        crash_at(publisher, "chunk-published", chunk)
    publisher.catch_up()
    for table in tables:
        published = Counter(str(it.value["after"]["id"]) for it in publisher.messages(publisher.topic(table)))
        assert published == Counter(str(key) for (key,) in db.sql(f"select id from {table}")), table


def test_wall_clock_times_that_come_twice(db, make_publisher):
    """Daylight time is three seconds here, in a zone far from UTC, and ends while rows are written."""
    db.sql("create table t (id serial primary key, at timestamp not null default localtimestamp)")
    end = db.value("select date_trunc('second', now() at time zone 'utc')") + datetime.timedelta(seconds=4)
    local = end + datetime.timedelta(hours=5, seconds=3)
    # PostgreSQL refuses an offset with seconds at 2000-01-01 00:00 UTC, so daylight time begins a second after that.
    zone = f"AAA-5BBB-5:00:03,0/05:00:01,{local.timetuple().tm_yday - 1}/{local:%H:%M:%S}"
    db.sql(f"alter database {db.name} set timezone = '{zone}'; set timezone = '{zone}'")
    publisher = poller(make_publisher, db, {"poll.every": "100ms"}, t={"timestamp": "at", "incrementing": "id"})
    publisher.start(wait=False)
    while db.value("insert into t default values returning now() at time zone 'utc' < %s + interval '1s'", end):
        db.sql("select pg_sleep(0.02)")
    assert db.sql("select from t a, t b where a.id < b.id and a.at > b.at"), "the clock has not gone back"
    publisher.run("stop", "--drain")
    assert sorted(it.value["after"]["id"] for it in publisher.messages()) == [
        n for (n,) in db.sql("select id from t order by 1")
    ]


@BOTH
def test_a_row_that_never_rests_is_published_and_verified_and_no_state_of_it_twice(request, source, make_publisher):
    db = request.getfixturevalue(source)
    db.sql(f"create table t (id int primary key, n int, at {moment(db)}); insert into t values (1, 0, '2020-01-01')")
    publisher = poller(make_publisher, db, {"poll.delay": "1s"}, t={"timestamp": "at"}).start()

    def write(_, done):
        with db.connect() as session:
            while not done.wait(0.01):
                session.cursor().execute(f"update t set n = n + 1, at = {NOW}")

    with in_threads(write, 1):
        publisher.wait_until(lambda: len(publisher.messages(settle=False)) > 2, "updates")
        publisher.run("verify")
    publisher.run("stop", "--drain")
    states = [it.value["after"]["n"] for it in publisher.messages()]
    assert states == sorted(set(states))
    assert states[-1] == db.value("select n from t")


@BOTH
def test_a_start_in_the_past_by_two_columns_of_another_zone(request, source, make_publisher):
    db = request.getfixturevalue(source)
    kind = "datetime(6)" if is_mysql(db) else "timestamp"
    db.sql(f"create table t (id int primary key, modified {kind}, created {kind} not null)")
    now = datetime.datetime.now(datetime.timezone(datetime.timedelta(hours=9))).replace(tzinfo=None)
    rows = [
        (1, None, "2020-01-01 09:00:00"),
        (2, None, "2020-01-01 09:00:00.000001"),
        (3, now - datetime.timedelta(minutes=1), "2019-01-01"),
        (4, now + datetime.timedelta(hours=1), "2019-01-01"),
    ]
    for row in rows:
        db.sql("insert into t values (%s, %s, %s)", *row)
    poll = {"timestamp": ["modified", "created"], "since": "2020-01-01T00:00:00Z"}
    publisher = poller(make_publisher, db, {"poll.time_zone": "+09:00"}, t=poll)
    publisher.catch_up()
    assert news(publisher, "id") == {"t": ["insert 2", "insert 3"]}
