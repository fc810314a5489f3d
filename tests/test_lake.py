"""An Iceberg table equals its source, as DuckDB and pyiceberg read it."""

import datetime
import json
import random
import re

import pytest
from pyiceberg.expressions import EqualTo, GreaterThan

import test_mysql_values
import test_types
from lakes import LARGE
from testbed.lake.readers import duckdb_rows


@pytest.mark.parametrize("deletes", ["positions", "vectors"])
def test_a_mirror_follows_every_kind_of_change(db, make_lake, deletes):
    lake = make_lake({"target.deletes": deletes, "table": [{"match": "public.docs", "partition_by": ["dept"]}]})
    db.sql(f"""create table docs (id int primary key, dept text, n int, body text);
               insert into docs select n, 'd' || n % 3, 0, case when n < 6 then {LARGE} end
                   from generate_series(1, 300) n;
               create table pairs (a text, b int, v int[], primary key (a, b));
               insert into pairs values ('x', 1, '{{1,null}}'), ('y', 1, '{{}}'), ('x', 2, null);
               create table bare (a int, b text); alter table bare replica identity full;
               insert into bare values (1, null), (1, null), (2, 'b'), (2, 'b')""")
    lake.sync()
    db.sql("""update docs set n = 1 where id in (1, 10); update docs set n = 2 where id = 1;
              update docs set dept = '../x' where id in (2, 11); update docs set id = 1000 where id = 3;
              delete from docs where id = 12; insert into docs values (12, null, 5), (2000, '', 6);
              update pairs set v = '{3}' where b = 2; delete from pairs where a = 'y';
              delete from bare where ctid = (select min(ctid) from bare where a = 1);
              update bare set b = 'c' where ctid = (select min(ctid) from bare where a = 2);
              insert into bare values (3, 'd'), (3, 'd'); update bare set a = 4 where a = 3""")
    lake.sync()
    lake.assert_equal("docs", "pairs", "bare")
    table = lake.table("docs").load()
    assert table.format_version == {"positions": 2, "vectors": 3}[deletes]
    assert int(table.current_snapshot().summary["total-position-deletes"]) > 0
    assert json.loads(table.current_snapshot().summary["cdc.offsets"]).keys() == {
        f"{lake.source.topic('docs')}:{number}" for number in range(3)
    }
    assert len(table.scan(EqualTo("dept", "../x")).plan_files()) == 1
    assert len(table.scan(GreaterThan("id", 1500)).plan_files()) == 1
    assert {path.parent.name for path in lake.files("docs")} == {"data", "metadata"}

    db.sql("""update docs set n = 7 where id in (1, 2, 1000); delete from docs where id between 20 and 250;
              insert into pairs values ('z', 1); truncate pairs; insert into pairs values ('x', 1); truncate bare""")
    lake.sync()
    lake.assert_equal("docs", "pairs", "bare")
    assert (lake.verify("--json").json()["result"], lake.warnings()) == ("equal", [])


def test_columns_are_added_dropped_renamed_widened_and_retyped(db, make_lake):
    lake = make_lake({"table": [{"match": "public.t", "partition_by": ["bucket(4, id)", "month(day)"]}]})
    db.sql("""create table t (id int primary key, a int, b real, c numeric(5,2), d int, e text, day date);
              insert into t select n, n, 0.5, 1.25, n, 'e', date '1969-12-31' + n from generate_series(0, 40) n;
              create table bare (a int, b int); alter table bare replica identity full;
              insert into bare values (1, 1), (2, 2)""")
    lake.sync()
    first = lake.table("t").load().current_snapshot().snapshot_id
    db.sql("""update t set a = -1 where id = 1;
              alter table t alter id type bigint, alter b type double precision, alter c type numeric(22,2),
                  alter d type text, drop e, add f timestamptz;
              alter table t rename a to was_a; alter table t rename d to a; alter table t rename day to on_day;
              insert into t values (5000000000, 1, 0.1, 12345678901234567890.12, 'x', '2024-02-29', now());
              update t set was_a = 7 where id = 2; delete from t where id = 3;
              alter table bare drop b, add c int; delete from bare where a = 1; update bare set c = 3""")
    lake.sync()
    lake.assert_equal("t", "bare")
    table = lake.table("t").load()
    assert [(field.name, str(field.field_type)) for field in table.schema().fields] == [
        *[("id", "long"), ("was_a", "int"), ("b", "double"), ("c", "decimal(22, 2)"), ("a", "string")],
        *[("e", "string"), ("on_day", "date"), ("f", "timestamptz")],
    ]
    # pyiceberg computes the bucket and the month itself.
    for id in (2, 17, 5000000000):
        assert table.scan(EqualTo("id", id)).to_arrow()["id"].to_pylist() == [id]
    assert table.scan(EqualTo("on_day", datetime.date(1969, 12, 31))).to_arrow()["id"].to_pylist() == [0]
    assert table.scan(EqualTo("id", 1), snapshot_id=first).to_arrow()["a"].to_pylist() == [1]
    assert lake.warnings() == []

    db.sql("alter table t alter a type int using 0; insert into t (id) values (-1)")
    lake.configure({"table": [{"match": "public.t", "partition_by": ["was_a"]}]}).sync()
    assert lake.warnings() == [
        'public.t: the values of column "a" do not fit its new type, and have been left in "a_old1"'
    ]
    lake.verify(code=3)
    assert (lake.verify("--repair", "--json").json()["result"], lake.warnings()) == ("repaired", [])
    lake.assert_equal("t")
    assert [field.name for field in lake.table("t").load().spec().fields] == ["was_a__identity"]


def test_history_and_raw_mode_add_a_row_for_each_change(db, make_lake):
    rules = {"match": "public.t", "mode": "history", "partition_by": ["day(_committed_at)"]}
    lake = make_lake({"table": [rules, {"match": "public.r", "mode": "raw"}]})
    db.sql("create table t (id int primary key, v text); create table r (id int primary key)")
    lake.sync()
    db.sql("insert into t values (1, 'a'); update t set v = 'b'; delete from t; truncate t; insert into r values (9)")
    lake.sync()
    changes = [change[1:] for change in lake.rows("t", "_position", "_op", "id", "v")]
    assert changes == [("insert", 1, "a"), ("update", 1, "b"), ("delete", 1, None), ("truncate", None, None)]
    assert {snapshot.summary.operation.value for snapshot in lake.table("t").load().snapshots()} == {"append"}
    assert lake.rows("r", "key") == [(b'{"id":9}',)]


def refused_values(db, lake, columns, schema="public"):
    """Gives each value a row. The lake must equal the source in all that it has not refused."""
    db.sql(f"create table t (id int primary key, {', '.join(f'v{n} {kind}' for n, (kind, _) in enumerate(columns))})")
    lake.sync()
    rows = [(number, kind, constant) for number, (kind, constants) in enumerate(columns) for constant in constants]
    db.sql("; ".join(f"insert into t (id, v{number}) values ({id}, {it})" for id, (number, _, it) in enumerate(rows)))
    lake.sync()
    refused = sorted(json.loads(key)["id"] for (key,) in lake.rows("cdc_rejected", "key", schema=lake.name))
    [report] = lake.verify("--json", "--max-keys", "999", code=3).json()["tables"]
    assert ([rows[key["id"]] for key in report["different"]["keys"]], report["extra"]["count"]) == ([], 0)
    assert sorted(key["id"] for key in report["missing"]["keys"]) == refused
    assert len(lake.rows("t", "id", schema=schema)) == len(rows) - len(refused)
    return [rows[id][1:] for id in refused]


def test_every_value_of_postgres_is_kept_or_refused(db, make_lake):
    lake = make_lake({"target.on_error": "dead-letter"})
    db.sql(test_types.DECLARATIONS)

    def constants(kind):
        literals = [it.literal if isinstance(it, test_types.Sample) else it for it in test_types.SAMPLES[kind]]
        return [f"{test_types.quoted(literal)}::{kind}" for literal in literals]

    columns = [(kind, constants(kind)) for kind in test_types.TYPES]
    columns += [(f"{kind}[]", [f"array[{', '.join(all)}, null]::{kind}[]"]) for kind, all in columns if "[" not in kind]
    refused = refused_values(db, lake, columns)
    beyond = ("infinity", "NaN", " BC", "10000-", "12000-", "9999-12-31 23:00-05", "294276", "5874897", "{{", "]={")
    assert [it for _, it in refused if not any(mark in it for mark in beyond)] == []
    assert not any(kind.startswith(("real", "double", "float")) for kind, _ in refused)
    assert lake.warnings() == [f"{lake.name}.cdc_rejected: it holds messages that have not been applied"]
    # The engines read the same values as `verify` did.
    typed = re.compile(
        r"(boolean|(small|big)?int(eger)?|uuid|bytea|date|timestamp(tz)?|text|numeric\((38|\d),\d+\))(\[])?"
    )
    names = ["id", *(f"v{number}" for number, (kind, _) in enumerate(columns) if typed.fullmatch(kind))]
    found = [id for (id,) in lake.rows("t", "id")]
    assert len(names) > 15
    expected = db.sql(f"select {', '.join(names)} from t where id = any(%s) order by id", found)
    table = lake.table("t")
    for own, other in zip(sorted(duckdb_rows(table, names), key=lambda row: row[0]), expected, strict=True):
        assert {name: (a, b) for name, a, b in zip(names, own, other, strict=True) if a != b} == {}


def test_every_value_of_mysql_is_kept_or_refused(mysql_db, make_publisher, make_lake):
    source = make_publisher({"reader.mode": "full"}, db=mysql_db)
    lake = make_lake({"target.on_error": "dead-letter"}, source=source)
    mysql_db.sql("set sql_mode = ''")
    kinds = test_mysql_values.types(random.Random(5), mysql_db.server)
    columns = [(kind, [make() for _ in range(4)]) for kind, make in kinds] + [("date", ["'0000-00-00'"])]
    assert [it for it in refused_values(mysql_db, lake, columns, mysql_db.name) if "-00" not in it[1]] == []


def test_a_value_that_iceberg_cannot_hold_stops_after_the_transactions_before_it(db, make_lake):
    lake = make_lake({"target.commit_every": "1h"})
    db.sql("create table t (id int primary key, until date)")
    lake.sync()
    db.sql("insert into t values (1, '2024-01-01')")
    db.sql("insert into t values (2, '2024-01-02'), (3, 'infinity')")
    stop = lake.sync(code=1).stderr
    assert 'column "until" (date) cannot hold a value' in stop and "`text_columns`" in stop
    assert lake.rows("t", "id") == [(1,)]
    lake.configure({"table": [{"match": "public.t", "text_columns": ["until"]}]}).sync()
    assert lake.rows("t") == [(1, "2024-01-01"), (2, "2024-01-02"), (3, "infinity")]
    lake.verify()


def test_a_transaction_larger_than_memory_is_one_snapshot(db, make_lake):
    lake = make_lake({"memory_limit": "1MiB", "target.partition_by": ["bucket(3, id)"]})
    db.sql(f"create table t (id int primary key, v int, body text); insert into t values (0, 0, {LARGE})")
    lake.sync()
    db.sql("""insert into t select n, 0 from generate_series(1, 20000) n; update t set v = 1 where id % 2 = 0;
              update t set v = 2 where id < 10; delete from t where id % 5 = 1""")
    lake.sync()
    lake.assert_equal("t")
    kinds = [snapshot.summary.operation.value for snapshot in lake.table("t").load().snapshots()]
    assert [kind for kind in kinds if kind != "replace"] == ["append", "overwrite"]


def test_a_partitions_column_can_be_retyped_or_replaced_and_no_column_gets_its_name(db, make_lake):
    lake = make_lake({"table": [{"match": "public.t", "partition_by": ["p", "day(at)"]}]})
    db.sql("create table t (id int primary key, p text, at date); insert into t values (1, 'a', '2020-01-01')")
    lake.sync()
    db.sql("""alter table t rename p to was_p; alter table t add p text, add at_day text, alter at type timestamp;
              insert into t values (2, 'b', '2020-01-02 12:00', 'c', 'Thursday')""")
    assert "no index" not in lake.sync().stderr
    lake.assert_equal("t")
    table = lake.table("t").load()
    partitions = {(field.field_id, field.name) for spec in table.specs().values() for field in spec.fields}
    names = [*(name for _, name in partitions), *table.schema().column_names]
    assert (len(partitions), len(set(names)), lake.warnings()) == (4, len(names), [])
    assert table.scan(EqualTo("at", "2020-01-01T00:00:00")).to_arrow()["id"].to_pylist() == [1]
    db.sql("alter table t add p__identity int; insert into t (id) values (3)")
    assert 'column "p__identity" of table public.t has the name of a partition' in lake.sync(code=1).stderr


@pytest.mark.parametrize("is_lake", [True, False], ids=["lake", "database"])
def test_a_mirror_that_gets_another_table_says_what_that_lacks(db, publisher, make_lake, make_target, make_db, is_lake):
    target = make_lake() if is_lake else make_target(publisher, make_db())
    db.sql("create table t (id int primary key); insert into t values (1)")
    target.sync()
    for id, (table, former) in enumerate([("u", "t"), ("t", "u")], 2):
        db.sql(f"insert into t values ({id})")
        log = target.configure({"table": [{"match": "public.t", "target_table": f"public.{table}"}]}).sync().stderr
        assert f"public.{table}: earlier changes of its source went to table public.{former}" in log
