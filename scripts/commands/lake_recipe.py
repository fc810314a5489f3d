"""The part of `scripts/recipes` in which Spark and ClickHouse read a lake, and Spark rewrites its tables."""

from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime
from typing import Any

from testbed import Database, Kafka, Postgres, Publisher
from testbed.lake import LakeTable, RestCatalog, S3Server, clickhouse_rows, duckdb_rows, pyiceberg_rows, spark_rows
from testbed.lake.readers import spark, spark_name
from testbed.lake.target import LakeTarget
from testbed.process import scratch

TABLE = """
    create table orders (
        id int primary key, city text, count int, total numeric(9, 2), paid bool, weight float8,
        day date, placed timestamptz, due timestamp, tags text[], note text, gone text
    );
    insert into orders select
        n, (array['Ulm', '../x', 'São Paulo', null])[n % 4 + 1], n, n / -8.0, n % 2 = 0, n / 3.0, date '1969-12-25' + n,
        timestamptz '1969-12-31 23:59:59.5+00' + n * interval '7 hours 1 microsecond', '2024-03-01 00:00:00.5',
        array['a', n::text], repeat(md5(n::text), n), 'g'
    from generate_series(0, 199) as n;
    insert into orders (id) values (-1);
"""
MIGRATION = """
    alter table orders rename note to remark;
    alter table orders alter count type bigint, drop gone, add coupon int;
    insert into orders (id, count, coupon) values (1000, 5000000000, 10);
"""
WRITES = """
    update orders set count = count + 1 where id % 3 = {0} % 3;
    update orders set city = 'Bonn' where id % 17 = {0};
    delete from orders where id % 23 = {0};
    insert into orders (id, city) values (2000 + {0}, 'Ulm');
"""
UPKEEP = {
    "a compaction": "rewrite_data_files(table => '{}', options => map('rewrite-all', 'true'))",
    "merged deletes": "rewrite_position_delete_files(table => '{}', options => map('rewrite-all', 'true'))",
    "merged manifests": "rewrite_manifests('{}')",
    "a sort and an expiry": "rewrite_data_files(table => '{0}', strategy => 'sort', sort_order => 'id desc', "
    "options => map('rewrite-all', 'true')); expire_snapshots('{0}', timestamp '2200-01-01')",
}
READERS = {"Spark": spark_rows, "ClickHouse": clickhouse_rows, "DuckDB": duckdb_rows, "pyiceberg": pyiceberg_rows}
# Of these engines, only Spark knows Avro's type for a timestamp without a zone.
DUE_AS_TEXT = {"match": "*.orders", "text_columns": ["due"]}
# DuckDB gives an Avro decimal as bytes.
UNREADABLE = {("pyiceberg", "parquet"), ("pyiceberg", "avro"), ("DuckDB", "avro")}


def _plain(rows: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """All times are in UTC, whether or not an engine says so. ClickHouse has no NULL for an array."""

    def plain(value: Any) -> Any:
        if isinstance(value, str) and value.startswith("2024-"):
            return datetime.fromisoformat(value)
        return value.replace(tzinfo=None) if isinstance(value, datetime) else None if value == [] else value

    return sorted(tuple(map(plain, row)) for row in rows)


def _differences(database: Database, table: LakeTable, when: str) -> Iterator[str]:
    query = "select attname from pg_attribute where attrelid = 'orders'::regclass and attnum > 0 and not attisdropped"
    columns = [name for (name,) in database.sql(f"{query} order by attnum")]
    database.sql("set timezone = 'UTC'")
    wanted = _plain(database.sql("select * from orders"))
    for engine, rows in READERS.items():
        if (engine, table.format) not in UNREADABLE:
            found = _plain(rows(table, columns))
            if found != wanted:
                example = next(
                    pair for pair in zip([*found, None], [*wanted, None], strict=False) if pair[0] != pair[1]
                )
                yield f"{when}, {engine} has {len(found)} rows for {len(wanted)}: {example[0]} for {example[1]}"


def _follow(database: Database, target: LakeTarget, table: LakeTable) -> Iterator[str]:
    database.psql(TABLE)
    target.sync()
    yield from _differences(database, table, "at first")
    if table.format != "iceberg":
        return
    database.psql(WRITES.format(0) + MIGRATION)
    target.sync()
    yield from _differences(database, table, "after a migration")

    catalog, name = spark_name(table).split(".", 1)
    for number, (what, calls) in enumerate(UPKEEP.items(), 1):
        # The target runs meanwhile, so what it knows of the table is out of date at its next commit.
        target.start()
        for call in calls.format(name).split("; "):
            spark().sql(f"call {catalog}.system.{call}")
        database.psql(WRITES.format(number))
        target.source.catch_up()
        target.wait_until(lambda n=number: (2000 + n,) in duckdb_rows(table, ["id"]), "a commit")  # type: ignore[misc]
        target.stop()
        yield from _differences(database, table, f"after {what} by Spark")

    # The source then gets the same key, which has to replace Spark's row.
    spark().sql(f"insert into {spark_name(table)} (id, city) values (3000, 'Spark')")
    database.psql("insert into orders (id, city) values (3000, 'Bonn');" + WRITES.format(9))
    target.sync()
    yield from _differences(database, table, "after an insert by Spark")


def run(postgres: Postgres, kafka: Kafka) -> bool:
    """True if every engine has read what the source has, each time."""
    is_equal = True
    with S3Server() as s3, RestCatalog(s3, token="recipe") as catalog:
        by_city = {"target.partition_by": ["city"]}
        lakes: dict[str, dict[str, Any]] = {
            "Iceberg in a folder": {"target.partition_by": ["city", "month(placed)"]},
            "Iceberg on S3, with vectors": {**s3.settings, "target.deletes": "vectors", **by_city},
            "Iceberg in a REST catalog": {**catalog.settings, "target.partition_by": ["bucket(4, id)"]},
            "Parquet files on S3": {**s3.settings, "target.format": "parquet", **by_city},
            "Avro files in a folder": {"target.format": "avro", "table": [DUE_AS_TEXT], **by_city},
        }
        for title, settings in lakes.items():
            with ExitStack() as stack:
                database = stack.enter_context(postgres.create_database())
                publisher = stack.enter_context(Publisher(database, kafka, {"reader.mode": "full"}))
                url = settings.get("target.url") or f"file://{scratch('lake')}"
                own = {"target.url": url, "target.table": f"{database.name}.{{table}}", "target.commit_every": "200ms"}
                target = stack.enter_context(LakeTarget(publisher, {**settings, **own}))
                table = LakeTable(
                    f"{url}/{database.name}/orders",
                    settings.get("target.format", "iceberg"),
                    s3 if url == s3.url else None,
                    catalog if "target.catalog" in settings else None,
                )
                differences = list(_follow(database, target, table))
                print(f"{'FAILED' if differences else 'ok':6} {title}", *differences, sep="\n  ", flush=True)
                is_equal &= not differences
    return is_equal
