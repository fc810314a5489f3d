"""Reads the lake again and again while it is written, as an analyst would. No read may fail."""

import io
import itertools
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import duckdb
import fastavro
import pyarrow.parquet
from pyarrow.fs import FileSelector, LocalFileSystem

from faults.lake.layouts import Lake
from faults.target.check import Sums, sums_in_sql
from faults.target.workload import TABLES
from testbed.lake.readers import duckdb_connect, duckdb_source

PAUSE = 0.15
SUMS = sums_in_sql("('0x' || substr(md5(body), 1, 7))::bigint")


class Reader:
    def __init__(self, lake: Lake) -> None:
        self._lake = lake
        self._ended = threading.Event()
        self._pool = ThreadPoolExecutor(1)
        self._stamp = 0
        self._duckdb: duckdb.DuckDBPyConnection | None = None
        self._store = lake.s3.files() if lake.s3 else LocalFileSystem()
        self.paused = threading.Lock()
        """Held while one of the lake's servers is away."""
        self.seen: dict[str, list[Sums]] = defaultdict(list)
        """Each new state of each Iceberg table."""
        self.files: dict[str, int] = {}
        """The size of each plain file when it first appeared."""
        self.failures: list[str] = []

    def __enter__(self) -> Self:
        self._reading = self._pool.submit(self._read)
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._pool.shutdown()
        self._reading.result()

    def has_seen_past(self, stamp: int) -> bool:
        """Raises what the reading has died of."""
        if self._reading.done():
            self._reading.result()
        return self._stamp > stamp

    def list_files(self, table: str) -> dict[str, int]:
        """Those that Hadoop's readers do not pass over."""
        folder = self._lake.table(table).location.split("://")[1]
        found = self._store.get_file_info(FileSelector(folder, allow_not_found=True, recursive=True))
        return {file.path: file.size for file in found if file.is_file and not file.base_name.startswith((".", "_"))}

    def _read(self) -> None:
        for table in itertools.cycle(TABLES):
            if self._ended.wait(PAUSE):
                return
            with self.paused:
                (self._read_table if self._lake.layout.is_iceberg else self._read_new_files)(table)

    def _read_table(self, name: str) -> None:
        table = self._lake.table(name)
        try:
            self._duckdb = self._duckdb or duckdb_connect(table)
            [(stamp, *sums)] = self._duckdb.execute(f"select max(stamp), {SUMS} from {duckdb_source(table)}").fetchall()
        except duckdb.Error as failure:
            # Until it has been read once, the table may not exist.
            self.failures += [f"{name}: {failure}"] if self.seen[name] else []
            return
        if self.seen[name][-1:] != [state := Sums(*sums)]:
            self.seen[name].append(state)
        self._stamp = max(self._stamp, stamp or 0)

    def _read_new_files(self, table: str) -> None:
        try:
            listed = self.list_files(table)
        except FileNotFoundError:
            # A temporary file has gone between the listing and the look at its size.
            return
        for path in listed.keys() - self.files.keys():
            self.files[path] = listed[path]
            try:
                with self._store.open_input_file(path) as file:
                    content = io.BytesIO(file.read())
                if self._lake.layout.format == "avro":
                    stamps = [dict(row)["stamp"] for row in fastavro.reader(content)]  # type: ignore[arg-type]
                else:
                    stamps = pyarrow.parquet.ParquetFile(content).read(["stamp"])[0].to_pylist()
            except (OSError, ValueError, EOFError) as failure:
                self.failures.append(f"{path}: {failure}")
            else:
                self._stamp = max([self._stamp, *filter(None, stamps)])
