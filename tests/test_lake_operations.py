"""An Iceberg table through crashes, upkeep, other engines and the commands."""

import shutil
import tomllib
from pathlib import Path

import pyarrow
import pytest
from pyiceberg.exceptions import NoSuchTableError

from testbed.lake.catalog import RestCatalog
from testbed.lake.readers import duckdb_rows
from testbed.lake.s3 import S3Server

TABLES = """create table a (id int primary key, v int); insert into a select n, 0 from generate_series(1, 100) n;
            create table h (id int primary key, v int)"""
HISTORY = {"table": [{"match": "public.h", "mode": "history"}]}


def change(db, step):
    db.sql(f"update a set v = {step} where id % 7 = {step % 7}; insert into h values ({step}, 0)")


def reachable(table):
    """The names of all files that a snapshot has."""
    lists = [(snapshot.manifest_list, snapshot.manifests(table.io)) for snapshot in table.snapshots()]
    manifests = {it.manifest_path: it for _, manifests in lists for it in manifests}
    files = {entry.data_file.file_path for it in manifests.values() for entry in it.fetch_manifest_entry(table.io)}
    return {Path(path).name for path in [*files, *manifests, *(path for path, _ in lists)]}


def assert_no_orphans(lake, name):
    assert {path.name for path in lake.files(name, "*/cdc-*")} == reachable(lake.table(name).load())


def test_a_kill_at_each_step_of_a_commit_loses_and_repeats_nothing(db, make_lake):
    lake = make_lake({**HISTORY, "target.max_snapshots": 3})
    db.sql(TABLES)
    lake.sync()
    points = ["files-written", "before-commit:2", "before-hint", "after-commit", "before-state", "after-state"]
    for step, point in enumerate([*points, "compacted", "expired"]):
        change(db, step)
        lake.crash_at(f"lake-{point}")
        if step % 3 == 2:
            (lake.state_folder / "lake/index.redb").write_bytes(b"damaged" * 1000)
        lake.catch_up()
    change(db, 8)
    shutil.rmtree(lake.state_folder / "lake")
    lake.sync()
    lake.assert_equal("a")
    assert lake.rows("h", "id") == [(step,) for step in range(9)]
    for name in "ah":
        assert_no_orphans(lake, name)
    assert lake.warnings() == []


def test_upkeep_keeps_few_files_and_time_travel_shows_only_states_of_the_source(db, make_lake):
    lake = make_lake({"target.commit_every": "1ms", "target.max_snapshots": 10})
    db.sql("create table t (id int primary key, v int); insert into t select n, 0 from generate_series(1, 2000) n")
    lake.source.start()
    lake.start()
    for step in range(1, 31):
        db.sql(f"update t set v = v + {step} where id = {step}; update t set v = v - {step} where id = 2000")
        counted = lambda: lake.run("stats", "--json").json()["total"]["updates"] == 2 * step  # noqa: B023, E731
        lake.wait_until(counted, "the commit")
    assert lake.run("status").stdout.startswith("OK")
    lake.verify()
    lake.stop()
    lake.assert_equal("t")
    table = lake.table("t").load()
    assert len(table.snapshots()) <= 11 and len(lake.files("t", "metadata/v*.json")) <= 20
    summary = table.current_snapshot().summary
    assert int(summary["total-data-files"]) + int(summary["total-delete-files"]) <= 14
    assert len(table.current_snapshot().manifests(table.io)) <= 16
    for snapshot in table.snapshots():
        values = duckdb_rows(lake.table("t"), ["v"], snapshot.snapshot_id)
        assert (len(values), sum(v for (v,) in values)) == (2000, 0)
    assert_no_orphans(lake, "t")


def test_a_frozen_writer_that_wakes_up_writes_nothing(db, make_lake):
    first, second = (make_lake({**HISTORY, "target.commit_every": every}) for every in ("3s", "100ms"))
    db.sql(TABLES)
    first.sync()
    first.source.start()
    first.start()
    second.start(wait=False).wait_for_log("standby")
    change(db, 1)
    first.wait_until(lambda: first.run("stats", "--json").json()["lag"]["seconds"] > 0, "the change to be taken")
    first.freeze()
    second.wait_for_log("taking over")
    change(db, 2)
    second.verify("public.a")
    first.thaw()
    first.wait_for_log("standby")
    second.stop()
    change(db, 3)
    first.verify("public.a")
    first.stop()
    first.catch_up()
    first.assert_equal("a")
    assert first.rows("h", "id") == [(1,), (2,), (3,)]


def test_a_rest_catalog_on_s3_with_another_engine_beside_the_target(db, make_lake, cleanup):
    s3 = cleanup.enter_context(S3Server())
    catalog = cleanup.enter_context(RestCatalog(s3, credential="etl:s3cret&="))
    lake = make_lake({**s3.settings, **catalog.settings}, s3=s3, catalog=catalog)
    db.sql(TABLES)
    refused = lake.run("check", "--set", "target.catalog_credential=etl:wrong", code=1)
    assert "refuses to give a token" in refused.stdout and "wrong" not in refused.stdout + refused.stderr
    lake.run("check")
    lake.sync()
    lake.source.start()
    lake.start()

    # The rows are the same, but in another engine's file. Then the target's snapshots expire.
    table = lake.table("a").load()
    table.overwrite(table.scan().to_arrow())
    table.append(pyarrow.table({"id": [1, 500], "v": [-1, -1]}, pyarrow.schema([("id", "int32"), ("v", "int32")])))
    table.maintenance.expire_snapshots().by_ids([it.snapshot_id for it in table.snapshots()[:-1]]).commit()
    db.sql("alter table a add w text; alter table a rename v to x; update a set x = 1, w = 'w' where id < 3")
    [report] = lake.verify("public.a", "--json", code=3).json()["tables"]
    assert (report["extra"]["keys"], report["different"]["count"], report["missing"]["count"]) == ([{"id": 500}], 0, 0)
    lake.wait_until(lambda: "another program has" in lake.run("status", code=None).stdout, "the warning")
    lake.verify("--repair")
    lake.stop()
    lake.assert_equal("a")
    assert lake.warnings() == []

    table = lake.table("a").load()
    table.manage_snapshots().rollback_to_snapshot(table.snapshots()[0].snapshot_id).commit()
    lake.source.stop()
    db.sql("delete from a where id = 9")
    assert "table public.a has been rolled back" in lake.sync(code=1).stderr
    with pytest.raises(NoSuchTableError):
        lake.table("h").load()
    lake.run("checkpoint", "reset", "--from", "earliest", "--yes")
    lake.configure({"target.deletes": "vectors"}).catch_up()
    lake.assert_equal("a")


def test_the_commands_serve_a_lake(db, make_lake, tmp_path):
    lake = make_lake({**HISTORY, "target.commit_every": "1h"})
    db.sql(TABLES)
    lake.source.catch_up()
    assert "1 of them to be made" in lake.run("check").stdout
    wrong = lake.run("check", "--set", 'target.partition_by=["day(nothing)"]', code=None).stdout
    assert "partition_by has day(nothing), and table public.a has no such column" in wrong
    for setting, cause in [
        ("target.file_rows=5", "is a setting for plain files"),
        ('target.partition_by=["week(v)"]', "write a column, or hour(c)"),
        ("target.catalog_token=x", "needs target.catalog"),
    ]:
        assert cause in lake.run("config", "--set", setting, code=2).stderr
    effective = lake.run("config").stdout
    lake.config.write_text(effective)
    assert tomllib.loads(lake.run("config").stdout) == tomllib.loads(effective)
    lake.configure({})

    change(db, 1)
    lake.sync()
    assert "has written this lake as iceberg" in lake.catch_up("--set", "target.format=avro", code=1).stderr
    other = make_lake({"name": f"{lake.name}2"})
    assert f"target {lake.name} writes table public." in other.catch_up(code=1).stderr

    db.sql("insert into h values (7, 0)")
    lake.source.catch_up()
    [skipped] = [it for it in lake.source.messages(lake.source.topic("h")) if it.key == {"id": 7}]
    lake.run("checkpoint", "skip", skipped.position, "--yes")
    lake.catch_up()
    assert lake.rows("cdc_rejected", "key", schema=lake.name) == [(b'{"id":7}',)]

    # The tables have their own offsets, so nothing is applied twice.
    lake.run("teardown", "--yes")
    assert [path.parent.name for path in (tmp_path / "lake/_cdc" / lake.name).rglob("*") if path.is_file()] == [
        "warnings"
    ]
    db.sql("delete from a where id = 1")
    assert "cdc_rejected holds messages that have not been applied" in lake.sync().stderr
    lake.assert_equal("a")
    assert lake.rows("h", "id").count((1,)) == 1

    shutil.rmtree(lake.table("a").path)
    db.sql("delete from a where id = 2")
    assert "table public.a has gone from the target" in lake.sync(code=1).stderr
    lake.run("checkpoint", "reset", "--from", "earliest", "--yes")
    lake.catch_up()
    lake.assert_equal("a")
