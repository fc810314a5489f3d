"""A target that writes through ODBC: into PostgreSQL, MariaDB and SQLite, and as into a server without a dialect."""

import os
import subprocess

import pytest

from testbed.odbc import SqliteDatabase, odbc_url
from testbed.tools import binary

# It is longer than the pieces in which it is read, and its pairs of UTF-16 units straddle their ends.
LONG = "'a' || repeat('😀é', 20000)"
VALUES = f"""
    create table "vä l" (id bigint primary key, "t é""x" text, c char(3), b bytea, flag bool, r real, d float8,
        wide numeric(38, 10), narrow numeric(9, 2), free numeric, day date, t time, ts timestamp, tz timestamptz, u uuid,
        j jsonb, list int[]);
    insert into "vä l" values
        (9007199254740993, E'?{{d ''x''}}\\\\ \\r\\n\\n😀 ', 'a', '\\x0027ff', true, 1.1, 0.1::float8 + 0.2,
         1234567890123456789012345678.0123456789, -0.5, 1e-30, '0001-01-01', '23:59:59.999999',
         '9999-12-31 23:59:59.999999', '2024-03-31 02:30:00.00001+02', gen_random_uuid(), '{{"a": 1.50}}', '{{1,null}}'),
        (9007199254740992, '', '', '', false, 3.4e38, 1.7e308, 0, 9999999.99, 0, null, null, null, null, null, null, null),
        (1, {LONG}, null, convert_to({LONG}, 'utf8'), null, null, null, null, null, null, null, null, null, null, null,
         null, null),
        (2, 'X''00''', null, 'X''00''', null, null, null, null, null, null, null, null, null, null, null, null, null)
"""


@pytest.fixture
def odbc_target(request, make_target, make_db, publisher, tmp_path):
    def make(kind, settings=None):
        if kind == "sqlite":
            copy = SqliteDatabase(tmp_path, make_db().name)
        else:
            copy = request.getfixturevalue("make_mysql_db")() if kind == "mariadb" else make_db()
        url = odbc_url(copy) + (";cdcDialect=generic" if kind == "generic" else "")
        publisher.configure({"reader.mode": "full"})
        return make_target(publisher, copy, {"target.url": url, **(settings or {})})

    return make


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "sqlite", "generic"])
def test_values_changes_and_new_columns_arrive_unaltered(db, odbc_target, kind):
    target = odbc_target(kind)
    db.sql(VALUES)
    db.sql("""create table t (a text, b int, v text not null, n int, primary key (a, b));
              insert into t select chr(65 + n % 2 * 32), n / 2, 'old', n from generate_series(0, 2099) n;
              create table bag (v text, n int); alter table bag replica identity full;
              insert into bag values ('a', null), ('a', null), ('A', null), ('a ', null)""")
    target.sync()
    db.sql("""update "vä l" set flag = not flag, id = id + 10 where id <> 9007199254740992;
              update t set v = 'new' where a = 'a' and b < 9; update t set n = n where b = 20; delete from t where b = 9;
              alter table t rename v to w; alter table t alter w drop not null, alter n type bigint, add x text;
              insert into t values ('z', 1, null, 5000000000, 'x')""")
    if kind != "generic":
        db.sql("delete from bag where ctid = '(0,1)'; update bag set n = 1 where v = 'A'")
    target.sync()
    assert target.verify("--json").json()["result"] == "equal"
    # The product's own reading could share a fault with its writing.
    quote = "`" if kind == "mariadb" else '"'
    table, text = f"{quote}vä l{quote}", quote + 't é"x'.replace(quote, quote * 2) + quote
    assert target.rows(table, f"id, {text}, b, d") == db.sql('select id, "t é""x", b, d from "vä l" order by 1')
    assert str(target.rows(table, "wide", "id")[-1][0]) == "1234567890123456789012345678.0123456789"
    for name in ("t", "bag"):
        assert sorted(target.rows(name), key=repr) == sorted(db.sql(f"select * from {name}"), key=repr)
    assert target.rows("cdc_warnings") == []
    assert "cdc_writers" in target.run("teardown", "--yes").stdout


def test_a_value_that_is_stored_as_another_is_refused(db, odbc_target):
    target = odbc_target("sqlite", {"target.on_error": "dead-letter"})
    # SQLite turns what looks like a number into one, in a column of a type that it does not know.
    for database, kind in ((db, "text"), (target.copy, "string")):
        database.sql(f"create table t (id int primary key, v {kind}, u text unique); create table bag (v {kind})")
    db.sql("alter table bag replica identity full; alter table t drop constraint t_u_key")
    target.sync()
    db.sql("""insert into t values (1, 'fine', 'a'), (2, '00000007', 'b'), (3, '0.12345678901234567890123', 'c'), (4, '7', 'd');
              insert into bag values ('1e3'), ('fine')""")
    target.sync()
    assert (target.rows("t", "id"), target.rows("bag")) == ([(1,), (4,)], [("fine",)])
    causes = [cause for (cause,) in target.rows("cdc_rejected", "cause")]
    assert len(causes) == 3 and all('column "v" (string) has stored another value' in cause for cause in causes)
    assert "00000007" not in target.log and "0.1234567" not in target.log


@pytest.mark.parametrize("kind", ["postgres", "sqlite", "generic"])
def test_a_second_instance_repeats_nothing(db, odbc_target, make_target, kind):
    first = odbc_target(kind, {"target.mode": "history"})
    second = make_target(first.source, first.copy, {key: first.settings[key] for key in ("target",)})
    db.sql("create table t (id int primary key); insert into t values (1)")
    first.sync()
    first.start()
    second.start(wait=kind == "generic")
    if kind != "generic":
        second.wait_for_log("waiting as its standby")
        first.kill()
    db.sql("insert into t values (2)")
    first.source.catch_up()
    second.wait_until(lambda: len(second.rows("t")) > 1, "the second row")
    if kind == "generic":
        assert first.wait() == 1 and "another instance of this target has become the writer" in first.log
    second.stop()
    assert second.rows("t", "id") == [(1,), (2,)]


def test_what_is_missing_or_wrong_is_named_without_the_password(odbc_target, tmp_path):
    target = odbc_target("postgres")
    url, password = odbc_url(target.copy), target.copy.password

    def problem(url):
        result = target.configure({"target.url": url}).run("check", code=None)
        assert result.code != 0 and password not in result.stdout + result.stderr + target.run("config").stdout
        return result.stdout + result.stderr

    assert "cannot load the driver of target.url" in problem(url.replace("PostgreSQL Unicode", "None"))
    assert "password authentication failed" in problem(url + "x")
    assert "is no ODBC connection string" in problem(url.replace("}", ""))
    # The loader gives up at a file of that name that is no library, as it does on a machine without one.
    (tmp_path / "libodbc.so.2").write_text("")
    target.configure({"target.url": url})
    without = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}
    assert subprocess.run([binary(), "--version"], env=without, capture_output=True).returncode == 0
    checked = subprocess.run(target.command("check"), env=without, capture_output=True, text=True)
    assert "needs unixODBC" in checked.stdout + checked.stderr
