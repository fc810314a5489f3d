"""HDFS, the Hive metastore and Kerberos, from end to end. `scripts/hadoop` runs these; they are too slow for CI."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from faults.kinds import crash_at
from faults.lake.kinds import CRASH_POINTS
from faults.lake.layouts import Layout
from testbed import tools
from testbed.kdc import REALM, Kdc
from testbed.lake import Hdfs, LakeTable, Metastore, S3Server, duckdb_rows, spark_rows
from testbed.lake.engines import Spark
from testbed.lake.target import LakeTarget
from testbed.process import Process

CITIES = ["../x", "São Paulo", "a=b/c%20:d", None]


@pytest.fixture
def make_lake(db, publisher, cleanup):
    publisher.configure({"reader.mode": "full"})

    def make(*servers, **settings):
        target = cleanup.enter_context(LakeTarget(publisher, {}))
        for server in servers:
            target.configure(server.settings).env.update(server.env)
        own = {"url": f"{servers[0].url}/{db.name}", **settings}
        return target.configure({"target": own})

    return make


def url_of(target):
    return target.settings["target"]["url"]


def run_rust_test(name, target, env):
    """The Rust tests that need a server."""
    variables = {**env, "STORE_UNDER_TEST": json.dumps(target.settings["target"])}
    tools.run_cargo("test", "--lib", "--", "--ignored", name, **variables)


def test_s3_keeps_the_contract_of_a_store(publisher):
    with S3Server() as s3, LakeTarget(publisher, s3.settings) as target:
        run_rust_test("a_server_keeps_the_contract", target, target.env)


class TestWithoutKerberos:
    @pytest.fixture(scope="class")
    @classmethod
    def hdfs(cls):
        with Hdfs() as server:
            yield server

    @pytest.fixture(scope="class")
    @classmethod
    def hive(cls, hdfs):
        with Metastore(hdfs=hdfs, version="4.0.0") as server:
            yield server

    def test_the_contracts_are_kept(self, hdfs, hive, make_lake):
        run_rust_test("a_server_keeps_the_contract", make_lake(hdfs), {})
        run_rust_test("a_metastore_follows_a_table", make_lake(hdfs, hive), {})

    @pytest.mark.parametrize("format", ["iceberg", "parquet"])
    def test_crashes_and_a_restart_of_hdfs_lose_nothing(self, db, publisher, hdfs, make_lake, format):
        db.sql("create table parcels (id serial primary key)")
        target = make_lake(hdfs, format=format, commit_every="200ms", max_snapshots=3 if format == "iceberg" else None)
        target.sync()
        points = [point for point, (_, suits) in CRASH_POINTS.items() if suits(Layout(format))]
        publisher.start()
        writing = f"while :; do psql -qc 'insert into parcels default values' '{db.url}'; sleep 0.1; done"
        with Process(["sh", "-c", writing], target.folder / "writer.log") as writer:
            for point in points:
                crash_at(target, point)
            target.configure({"target.hdfs.timeout": "15s"}).start()
            hdfs.kill()
            try:
                target.wait_for_log("HDFS|hdfs://")
            finally:
                hdfs.start()
            writer.kill()
        publisher.stop()
        target.stop()
        target.sync()
        found = spark_rows(LakeTable(f"{url_of(target)}/public/parcels", format), ["id"])
        assert sorted(found) == db.sql("select id from parcels order by id")
        assert len(found) > len(points) > 1

    def test_a_file_that_a_dead_writer_holds_open_blocks_nothing(self, db, hdfs, make_lake):
        db.sql("create table parcels (id int primary key); insert into parcels values (1)")
        target = make_lake(hdfs)
        target.sync()
        table = f"{url_of(target)}/public/parcels"
        hint = f"{table}/metadata/version-hint.text"
        hdfs.leave_open(hint)
        db.sql("insert into parcels values (2)")
        assert "WARN" not in target.sync().stderr
        assert sorted(spark_rows(LakeTable(table))) == [(1,), (2,)]

    def test_a_folder_of_another_user_is_a_stop(self, hdfs, make_lake):
        target = make_lake(hdfs, url=f"{hdfs.root}/closed", hdfs={"user": "visitor"})
        assert "HDFS denies access" in target.catch_up(code=1).stderr

    @pytest.mark.parametrize("format", ["parquet", "avro"])
    def test_spark_reads_the_files_through_the_metastore(self, db, hdfs, hive, make_lake, format):
        db.sql("""
            create table orders (
                id int primary key, city text, gone text, "Total" numeric(9, 2), day date, at timestamptz, tags text[], raw bytea
            )
        """)
        values = (
            "g",
            Decimal("-12.50"),
            date(2024, 2, 29),
            datetime(2024, 2, 3, 4, 5, 6, 789000, UTC),
            ["a"],
            b"\0\xff",
        )
        for number, city in enumerate(CITIES):
            db.sql("insert into orders values (%s, %s, %s, %s, %s, %s, %s, %s)", number, city, *values)
        name = f"{db.name}.orders"
        target = make_lake(hdfs, hive, format=format, partition_by=["city"], table=f"{db.name}.{{table}}")
        target.sync()
        db.sql(
            "alter table orders drop gone, add weight int; insert into orders (id, city, weight) values (9, 'Ulm', 5)"
        )
        target.sync()

        naive = (*values[:3], values[3].replace(tzinfo=None), *values[4:])
        wanted = [*((number, city, *naive, None) for number, city in enumerate(CITIES)), (9, "Ulm", *[None] * 6, 5)]
        with Spark(hive.url) as engine:
            at = "timestamp_micros(at)" if format == "avro" else "at"
            city = "nullif(city, '__HIVE_DEFAULT_PARTITION__')" if format == "avro" else "city"
            query = f"select id, {city}, gone, total, day, {at}, tags, raw, weight from {name} order by id"
            assert engine.sql(query) == wanted
            assert engine.sql(f"select id from {name} where city = '../x'") == [(0,)]

            engine.sql(f"drop table {name}")
            db.sql("insert into orders (id, city) values (10, 'Ulm')")
            target.sync()
            assert engine.sql(f"select count(*) from {name}") == [(len(wanted) + 1,)]
        assert hive.tables()[name]["type"] == "EXTERNAL_TABLE"

        elsewhere = target.configure({"name": f"{db.name}_other", "target.url": f"{url_of(target)}2"})
        assert "which is not this lake's table" in elsewhere.catch_up(code=1).stderr

    def test_what_is_committed_while_the_metastore_is_away_is_added_later(self, db, publisher, hdfs, hive, make_lake):
        db.sql("create table orders (id int primary key); insert into orders values (1)")
        settings = {
            "format": "parquet",
            "partition_by": ["id"],
            "table": f"{db.name}.{{table}}",
            "commit_every": "200ms",
        }
        target = make_lake(hdfs, hive, **settings)
        target.sync()
        target.start()
        hive.kill()
        db.sql("insert into orders values (2)")
        publisher.catch_up()
        target.wait_for_log("cannot reach the metastore")
        target.kill()
        hive.start()
        target.catch_up()
        partitions = hive.tables()[f"{db.name}.orders"]["partitions"]
        assert sorted(partition["values"] for partition in partitions) == [["1"], ["2"]]


class TestWithKerberos:
    @pytest.fixture(scope="class")
    @classmethod
    def kdc(cls):
        with Kdc() as server:
            yield server

    @pytest.fixture(scope="class")
    @classmethod
    def hdfs(cls, kdc):
        with Hdfs(kdc) as server:
            yield server

    def test_the_contract_is_kept(self, hdfs, make_lake):
        run_rust_test("a_server_keeps_the_contract", make_lake(hdfs), hdfs.env)

    @pytest.mark.parametrize("protection", ["authentication", "integrity", "privacy"])
    def test_a_keytab_or_a_ticket_logs_in(self, db, kdc, hdfs, make_lake, protection, tmp_path):
        db.sql("create table orders (id int primary key); insert into orders values (1)")
        # Hadoop has one setting for the protection of both.
        store = [hdfs] if protection == "privacy" else []
        with Metastore(kdc, *store, protection=protection) as hive:
            url = f"{hdfs.url}/{db.name}" if store else f"file://{tmp_path}"
            target = make_lake(*store, hive, url=url, format="parquet", partition_by=["id"])
            target.sync()

            login = target.settings["target"]["kerberos"]
            target.env["KRB5CCNAME"] = str(tmp_path / "tickets")
            Process(["kinit", "-kt", login["keytab"], login["principal"]], tmp_path / "log", env=target.env).finish()
            target.configure({"target.kerberos.principal": None, "target.kerberos.keytab": None})
            db.sql("insert into orders values (2)")
            target.sync()
            partitions = hive.tables()["public.orders"]["partitions"]
            assert sorted(partition["values"] for partition in partitions) == [["1"], ["2"]]

            db.sql("insert into orders values (3)")
            target.configure({"target.kerberos.hive_principal": f"nobody/_HOST@{REALM}"})
            assert "not found in Kerberos database" in target.sync(code=1).stderr
        folder = hdfs.download(f"{db.name}/public/orders") if store else tmp_path / "public/orders"
        assert {(1,), (2,)} <= set(duckdb_rows(LakeTable(f"file://{folder}", "parquet"), ["id"]))

    def test_tickets_are_renewed_from_the_keytab(self, db, publisher, kdc, hdfs, make_lake):
        principal = f"brief@{REALM}"
        keytab = kdc.keytab(principal)
        kdc.limit_tickets(principal, seconds=5)
        db.sql("create table parcels (id int primary key); insert into parcels values (1)")
        login = {"principal": principal, "keytab": str(keytab)}
        target = make_lake(hdfs, format="parquet", commit_every="200ms", kerberos=login)
        target.sync()
        target.start()
        # That takes longer than a ticket lasts, and each connection then needs a new login.
        hdfs.restart()
        db.sql("insert into parcels values (2)")
        publisher.catch_up()
        target.wait_until(lambda: target.run("stats", "--json").json()["total"]["inserts"], "a commit")
        target.stop()
        target.sync()
        table = LakeTable(f"file://{hdfs.download(f'{db.name}/public/parcels')}", "parquet")
        assert sorted(duckdb_rows(table, ["id"])) == [(1,), (2,)]

    def test_a_kdc_that_is_away_is_waited_for(self, kdc, hdfs, make_lake):
        target = make_lake(hdfs, hdfs={"timeout": "10s"})
        kdc.process.kill()
        try:
            target.start(wait=False).wait_for_log("retrying")
        finally:
            kdc.start()
        target.wait_for_log("applying topics")
        target.stop()

    def test_a_failed_login_is_a_stop_that_names_its_cure(self, kdc, hdfs, make_lake, tmp_path):
        outdated = kdc.keytab(f"other@{REALM}")
        kdc.keytab(f"other@{REALM}")
        for settings, code, words in [
            ({"kerberos": {"principal": f"other@{REALM}", "keytab": str(outdated)}}, 1, "no Kerberos ticket"),
            ({"kerberos": {"principal": f"other@{REALM}"}}, 1, "no Kerberos ticket"),
            ({"kerberos": None}, 1, "Kerberos"),
            ({"kerberos": None, "hdfs": None}, 1, "Kerberos"),
            ({"kerberos": {"keytab": str(tmp_path / "absent")}}, 2, "cannot read"),
        ]:
            stderr = make_lake(hdfs, **settings).catch_up(code=code).stderr
            assert words in stderr and "fix:" in stderr, stderr
