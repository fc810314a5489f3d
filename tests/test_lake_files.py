"""Plain Parquet and Avro files have each change once, in Hive-style folders."""

import datetime
import io
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import duckdb
import fastavro
import pytest

from testbed.lake.s3 import S3Server


def folders(lake, name):
    root = Path(lake.table(name).path)
    return {str(path.parent.relative_to(root)) for path in lake.files(name)}


@pytest.mark.parametrize("format", ["parquet", "avro"])
def test_a_kill_at_each_step_leaves_each_change_once_in_whole_files(db, make_lake, cleanup, format):
    s3 = cleanup.enter_context(S3Server()) if format == "parquet" else None
    settings = {"target.format": format, "target.partition_by": ["part"], **(s3.settings if s3 else {})}
    lake = make_lake(settings, s3=s3)
    db.sql("create table t (id serial primary key, part int)")
    lake.sync()
    for point in ["files-written", "before-state", "after-state", "moved:2"]:
        db.sql("insert into t (part) select n % 3 from generate_series(1, 30) n")
        lake.crash_at(f"lake-{point}")
    lake.catch_up()
    assert sorted(lake.rows("t", "id", "_op")) == [(id, "insert") for id in range(1, 121)]
    if not s3:
        assert list(Path(lake.url.removeprefix("file://")).glob("_cdc/*/staging/*")) == []


def test_a_partition_value_stays_a_value_and_days_begin_in_the_zone(db, make_lake):
    blocks = [{"match": "public.days", "partition_by": ["day(at)", "format('y=%Y/%H', at)", "_partition"]}]
    settings = {"target.partition_by": ["dept"], "target.time_zone": "America/New_York", "table": blocks}
    lake = make_lake({"target.format": "parquet", **settings})
    lake.source.configure({"connector.partitions": 1})
    values = ["../x", "..", "a/b=c%2F", "ü é", "NULL", "__HIVE_DEFAULT_PARTITION__", "a\nb", None]
    db.sql("create table t (id serial primary key, dept text); create table days (id int primary key, at timestamptz)")
    db.sql("insert into t (dept) select unnest(%s::text[])", values)
    db.sql("insert into days values (1, '2024-03-10 04:59Z'), (2, '2024-03-10 07:00Z'), (3, null)")
    lake.sync()
    assert len(folders(lake, "t")) == len(values) and all(it.count("/") == 0 for it in folders(lake, "t"))
    by_folder = f"read_parquet('{lake.table('t').path}/*/*.parquet', hive_partitioning = true)"
    assert [dept for (dept,) in duckdb.sql(f"select dept from {by_folder} order by id").fetchall()] == values
    none = "__HIVE_DEFAULT_PARTITION__"
    assert folders(lake, "days") == {
        "at_day=2024-03-09/y=2024/23/partition=0",
        "at_day=2024-03-10/y=2024/03/partition=0",
        f"at_day={none}/y={none}/{none}/partition=0",
    }
    db.sql("alter table days add at_day text; insert into days values (4)")
    assert 'column "at_day" of table public.days has the name of a partition' in lake.sync(code=1).stderr
    lake.configure({"table": [{**blocks[0], "rename": {"at_day": "weekday"}}]})
    db.sql("insert into t (dept) values (repeat('/', 90))")
    assert "it is too long for a folder's name" in lake.sync(code=1).stderr


def test_avro_files_close_by_rows_or_by_time_and_follow_the_compatibility(db, make_lake):
    sink = {"target.file_names": "hdfs-sink", "target.file_rows": 2, "target.history_columns": False}
    lake = make_lake({"target.format": "avro", "target.compatibility": "backward", **sink})
    lake.source.configure({"connector.partitions": 1, "connector.delivery": "at-least-once"})
    db.sql("create table t (id int primary key, n numeric(9,2), u uuid, at timestamptz, tags text[])")
    lake.sync()
    lake.source.start()
    lake.start()
    row = "-1.5, '00000000-0000-0000-0000-000000000007', '2024-01-01Z', '{a,null}'"
    db.sql(f"insert into t select n, {row} from generate_series(1, 3) n")
    lake.wait_until(lambda: len(lake.files("t")) == 2, "the files of an idle topic")
    lake.stop()
    lake.source.stop()
    start = f"{lake.source.topic('t')}+0+"
    names = [path.name.removeprefix(start) for path in lake.files("t")]
    assert names == ["0000000000+0000000001.avro", "0000000002+0000000002.avro"]
    at = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
    with lake.files("t")[1].open("rb") as file:
        expected = {"id": 3, "n": Decimal("-1.50"), "u": UUID(int=7), "at": at, "tags": ["a", None]}
        assert list(fastavro.reader(file)) == [expected]

    db.sql("alter table t alter id type bigint, add w int, drop u; insert into t (id, w) values (5000000000, 1)")
    lake.source.catch_up()
    assert 'compatibility = "full" forbids' in lake.catch_up("--set", "target.compatibility=full", code=1).stderr
    lake.catch_up()
    db.sql("alter table t rename w to x; insert into t (id) values (6)")
    assert 'target.compatibility = "backward" forbids this in table public.t: renamed' in lake.sync(code=1).stderr
    lake.catch_up("--set", "target.compatibility=none")
    records = [record for path in lake.files("t") for record in fastavro.reader(io.BytesIO(path.read_bytes()))]
    assert [record["id"] for record in records] == [1, 2, 3, 5000000000, 6]
    db.sql("delete from t where id = 1")
    assert "it removes rows, and target.history_columns is off" in lake.sync(code=1).stderr


def test_a_file_is_never_replaced_when_its_offsets_come_again(db, make_lake):
    lake = make_lake({"target.format": "parquet", "target.file_names": "s3-sink"})
    db.sql("create table t (id int primary key); insert into t values (1)")
    lake.sync()
    lake.run("checkpoint", "reset", "--from", "earliest", "--yes")
    lake.catch_up()
    assert lake.rows("t", "id") == [(1,), (1,)]
