"""Reads a lake's table with four engines. Each returns tuples in no order, of the named columns or else of all."""

import atexit
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import duckdb
from pyiceberg.catalog import load_catalog
from pyiceberg.io import load_file_io
from pyiceberg.table import StaticTable, Table

from testbed.lake.catalog import RestCatalog
from testbed.lake.engines import ClickHouse, Spark, rows_of
from testbed.lake.s3 import KEY_ID, OFFLINE, REGION, SECRET, S3Server

Rows = list[tuple[Any, ...]]

os.environ.update(OFFLINE)


@dataclass(frozen=True)
class LakeTable:
    """`location` is the URL of its folder, `{lake}/{schema}/{table}`, whose last two parts name it in a catalog."""

    location: str
    format: str = "iceberg"
    s3: S3Server | None = None
    catalog: RestCatalog | None = None

    @property
    def name(self) -> tuple[str, ...]:
        return tuple(self.location.split("/")[-2:])

    @property
    def store(self) -> S3Server | None:
        return self.s3 or (self.catalog.s3 if self.catalog else None)

    @property
    def path(self) -> str:
        """The location, with no scheme if it is a local folder."""
        return self.location.removeprefix("file://")

    def load(self) -> Table:
        """pyiceberg's view of it. Without a catalog, that is the version which `version-hint.text` names."""
        if self.catalog:
            return load_catalog("lake", **self.catalog.client_properties()).load_table(self.name)
        properties = self.store.iceberg_properties() if self.store else {}
        with load_file_io(properties).new_input(f"{self.location}/metadata/version-hint.text").open() as hint:
            version = hint.read().decode().strip()
        return StaticTable.from_metadata(f"{self.location}/metadata/v{version}.metadata.json", properties)


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _names(names: Sequence[str], quote: str = '"', between: str = ", ") -> str:
    return between.join(quote + name.replace(quote, 2 * quote) + quote for name in names) or "*"


@functools.cache
def _duckdb_extensions() -> list[Path]:
    folders = [Path(str(files(f"duckdb_extension_{name}"))) for name in ("httpfs", "avro", "iceberg")]
    return [next(folder.rglob("*.duckdb_extension")) for folder in folders]


def duckdb_connect(table: LakeTable) -> duckdb.DuckDBPyConnection:
    """A new database in memory, which can reach the lake that has this table."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 2})
    for extension in _duckdb_extensions():
        connection.execute(f"load {_text(str(extension))}")
    connection.execute("set TimeZone = 'UTC'; set enable_external_file_cache = false; set enable_progress_bar = false")
    if table.store:
        connection.execute(
            f"create secret (type s3, key_id '{KEY_ID}', secret '{SECRET}', region '{REGION}', "
            f"endpoint '127.0.0.1:{table.store.port}', use_ssl false, url_style 'path')"
        )
    if table.catalog:
        login = f"token {_text(table.catalog.token)}" if table.catalog.token else "authorization_type 'none'"
        options = f"type iceberg, endpoint '{table.catalog.url}', access_delegation_mode 'none', {login}"
        connection.execute(f"attach '' as lake ({options})")
    return connection


def duckdb_source(table: LakeTable, snapshot: int | None = None) -> str:
    """What stands for the table after `from`."""
    if table.format != "iceberg":
        # A file has all its columns, so the names of its folders are not read.
        pattern = _text(f"{table.path}/**/*.{table.format}")
        by_name = ", union_by_name = true" if table.format == "parquet" else ""
        return f"read_{table.format}({pattern}{by_name}, hive_partitioning = false)"
    if table.catalog:
        return f"lake.{_names(table.name, between='.')}" + (f" at (version => {snapshot})" if snapshot else "")
    return f"iceberg_scan({_text(table.path)}{f', snapshot_from_id = {snapshot}' if snapshot else ''})"


def duckdb_connection(table: LakeTable, snapshot: int | None = None) -> duckdb.DuckDBPyConnection:
    """A new database in memory, in which the view `t` is the table."""
    return duckdb_connect(table).execute(f"create view t as select * from {duckdb_source(table, snapshot)}")


def duckdb_rows(table: LakeTable, columns: Sequence[str] = (), snapshot: int | None = None) -> Rows:
    with duckdb_connection(table, snapshot) as connection:
        return connection.execute(f"select {_names(columns)} from t").fetchall()


def pyiceberg_rows(table: LakeTable, columns: Sequence[str] = (), snapshot: int | None = None) -> Rows:
    """Only for Iceberg."""
    found = table.load().scan(snapshot_id=snapshot).to_arrow()
    return rows_of(found.select(columns) if columns else found)


@functools.cache
def clickhouse() -> ClickHouse:
    """It runs until this program ends."""
    engine = ClickHouse().__enter__()
    atexit.register(engine.__exit__)
    return engine


def clickhouse_rows(table: LakeTable, columns: Sequence[str] = (), snapshot: int | None = None) -> Rows:
    """A table of a catalog is read at the metadata file that the catalog names."""
    place, keys, settings = table.path, "", ""
    if table.store:
        place, keys = f"{table.store.endpoint}/{table.location.split('://')[1]}", f", '{KEY_ID}', '{SECRET}'"
    if table.format == "iceberg":
        current = f"metadata/{Path(table.load().metadata_location).name}" if table.catalog else None
        at = f", settings iceberg_metadata_file_path = {_text(current)}" if current else ""
        source = f"iceberg{'S3' if table.store else 'Local'}({_text(place + '/')}{keys}{at})"
        settings = f"settings iceberg_snapshot_id = {snapshot}" if snapshot else ""
    else:
        pattern = _text(f"{place}/{'**' if table.store else '**/*'}.{table.format}")
        source = f"{'s3' if table.store else 'file'}({pattern}{keys}, '{table.format.title()}')"
        settings = "settings schema_inference_mode = 'union', use_hive_partitioning = 0, "
        settings += "input_format_avro_allow_missing_fields = 1"
    return clickhouse().sql(f"select {_names(columns)} from {source} {settings}")


@functools.cache
def spark() -> Spark:
    """It runs until this program ends."""
    engine = Spark().__enter__()
    atexit.register(engine.__exit__)
    return engine


def spark_name(table: LakeTable) -> str:
    """What the table is called in the queries of `spark()`."""
    if table.store:
        spark().use_s3(table.store)
    if table.format == "iceberg":
        catalog = spark().catalog(table.catalog or table.location.rsplit("/", 2)[0])
        return _names([catalog, *table.name], "`", ".")
    options = f"path {_text(table.location)}, mergeSchema 'true', recursiveFileLookup 'true'"
    spark().sql(f"create or replace temporary view files using {table.format} options ({options})")
    return "files"


def spark_rows(table: LakeTable, columns: Sequence[str] = (), snapshot: int | None = None) -> Rows:
    at = f"version as of {snapshot}" if snapshot else ""
    return spark().sql(f"select {_names(columns, '`')} from {spark_name(table)} {at}")
