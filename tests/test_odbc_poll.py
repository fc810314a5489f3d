"""Polling through ODBC: PostgreSQL, MariaDB and SQLite, and PostgreSQL as a server without a dialect."""

import hashlib

import pytest

from faults.kinds import crash_at
from testbed.odbc import SqliteDatabase, odbc_url

LONG = "a" + "😀é" * 20000
TYPES = {
    "postgres": "bytea, wide numeric(38, 10), d float8, at timestamp",
    "mariadb": "longblob, wide decimal(38, 10), d double, at datetime(6)",
    "sqlite": "blob, wide text, d double, at datetime",
}
FIELD = "__" + hashlib.sha256("é".encode()).hexdigest()[:8]
WIDE = "1234567890123456789012345678.0123456789"


@pytest.fixture
def source(request, make_db, make_publisher, tmp_path):
    """Makes a database, and a publisher that polls it through ODBC."""

    def make(kind, settings):
        if kind == "sqlite":
            db = SqliteDatabase(tmp_path, make_db().name)
        else:
            db = request.getfixturevalue("make_mysql_db")() if kind == "mariadb" else make_db()
        url = odbc_url(db) + (";cdcDialect=generic" if kind == "generic" else "")
        own = {
            "reader.url": url,
            "reader.method": "poll",
            "reader.mode": "full",
            "formatter.encoding": "json",
            "poll.delay": "0s",
        }
        return db, make_publisher({**own, "snapshot.chunk_rows": 100, **settings}, db=db)

    return make


def changes(publisher, table):
    topic = next(topic for topic in publisher.topics() if topic.endswith(f".{table}"))
    return [(it.value["op"], it.value["after"] or it.value["before"]) for it in publisher.messages(topic)]


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "sqlite", "generic"])
def test_values_come_unaltered_and_each_row_once(source, kind):
    blocks = [
        {"match": "*.vä", "topic": "{name}.values", "poll": {"incrementing": "id"}},
        {"match": "*.t", "poll": {"timestamp": "at"}},
        {"match": "q.odd", "poll": {"query": "select n, a from t where n % 100 = 1 -- odd", "incrementing": "n"}},
    ]
    db, publisher = source(kind, {"table": blocks, "poll.time_zone": "UTC"})
    text, charset = ("longtext", "character set utf8mb4") if kind == "mariadb" else ("text", "")
    db.sql(f"create table vä (id bigint primary key, é {text}, b {TYPES.get(kind, TYPES['postgres'])}) {charset}")
    rows = [
        (1, LONG, LONG.encode(), WIDE, 0.1 + 0.2, "2024-03-31 02:30:00.000001"),
        (2, "X'00' \r\n\n? ", b"X'00'", None, 5e-324, "0001-01-01 00:00:00"),
        (9007199254740992, "", b"", None, None, None),
    ]
    for row in rows:
        db.sql("insert into vä values (%s, %s, %s, %s, %s, %s)", *row)
    moment = "datetime" if kind == "mariadb" else "timestamp"
    db.sql(f"create table t (a varchar(9), n int, at {moment} not null, primary key (a, n))")
    # More rows of one time than a page holds, under a key whose text needs quoting.
    db.sql("insert into t values " + ", ".join(f"('{n % 3}''?', {n}, '2020-01-01 00:00:00')" for n in range(250)))
    publisher.catch_up()
    db.sql("insert into vä (id) values (9007199254740993)")
    db.sql("insert into t values " + ", ".join(f"('{n % 3}''?', {n}, '2021-01-01T00:00')" for n in range(250, 500)))
    db.sql("update t set at = '2022-01-01 00:00:00' where n = 7")
    publisher.catch_up()

    first, second, *others = [row for _, row in changes(publisher, "values")]
    assert (first[FIELD], first["wide"], first["d"], first["at"]) == (
        LONG,
        WIDE,
        0.1 + 0.2,
        "2024-03-31T02:30:00.000001",
    )
    assert second == {
        "id": 2, FIELD: "X'00' \r\n\n? ", "b": "WCcwMCc=", "wide": None, "d": 5e-324, "at": "0001-01-01T00:00:00.000000",
    }  # fmt: skip
    assert [(it["id"], it[FIELD], it["b"]) for it in others] == [(2**53, "", ""), (2**53 + 1, None, None)]
    assert sorted(row["n"] for _, row in changes(publisher, "t")) == sorted([*range(500), 7])
    assert [row["n"] for _, row in changes(publisher, "odd")] == [1, 101, 201, 301, 401]

    db.sql("delete from t where n = 9")
    publisher.run("verify", "--repair")
    assert [(op, row["n"]) for op, row in changes(publisher, "t")[501:]] == [("delete", 9)]


def test_sqlite_s_misfits_stop_the_poll_and_finer_times_are_kept(source):
    db, publisher = source(
        "sqlite", {"reader.method": None, "table": [{"match": "main.t", "poll": {"incrementing": "id"}}]}
    )
    db.sql("create table t (id integer primary key, n int, note text, at datetime)")
    db.sql("insert into t values (1, 1, %s, '2024-01-01 00:00:00.1234567')", "a\0b")
    publisher.catch_up()
    [message] = publisher.messages()
    assert (message.value["after"]["note"], message.value["exact"]) == (
        "a\0b", {"after.at": "2024-01-01 00:00:00.1234567"},
    )  # fmt: skip
    db.sql("insert into t values (2, 'secret', null, null)")
    error = publisher.catch_up(code=1).stderr
    assert 'column "n" of main.t has a value that its type int cannot hold' in error and "secret" not in error
    missing = db.path.with_name("none.db")
    publisher.configure({"reader.url": f"odbc:Driver=SQLite3;Database={missing}"}).run("check", code=1)
    assert not missing.exists()


@pytest.mark.parametrize("kind", ["sqlite", "generic"])
def test_crashes_among_rows_of_one_time_and_the_commands_around_a_poll(source, kind):
    blocks = [{"match": f"*.{table}", "poll": {"timestamp": "at"}} for table in ("keyed", "twins")]
    db, publisher = source(kind, {"table": blocks, "poll.every": "200ms", "poll.time_zone": "UTC"})
    db.sql("create table keyed (id int primary key, at timestamp); create table twins (id int, at timestamp not null)")

    def fill(numbers, at):
        for table, share in (("keyed", 1), ("twins", 3)):
            db.sql(f"insert into {table} values " + ", ".join(f"({n // share}, '{at}{n % share}')" for n in numbers))

    fill(range(300), "2020-01-01 00:00:00.00001")
    assert "NULL" in publisher.run("check", code=None).stdout
    crash_at(publisher, "chunk-published", 2)
    fill(range(300, 900), "2020-01-01 00:00:00.00002")
    for chunk in (5, 4):
        crash_at(publisher, "chunk-published", chunk)
    publisher.start()
    db.sql("create table late (id int primary key); insert into late values (1)")
    publisher.wait_until(lambda: any(it.endswith(".late") for it in publisher.topics()), "the new table")
    publisher.run("stop", "--drain")
    for table in ("keyed", "twins"):
        published = sorted(row["id"] for _, row in changes(publisher, table))
        assert published == [n for (n,) in db.sql(f"select id from {table} order by 1")], table
    assert "ODBC" in publisher.run("checkpoint", "show", "--json").json()["source"]["system"]
    publisher.run("teardown", "--yes")
    assert "no log can be read" in publisher.configure({"reader.method": "log"}).run("check", code=2).stderr
