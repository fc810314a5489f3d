"""Reads each snapshot, or each plain file, while the lake is written. No read may fail."""

import io
import itertools
import threading
from collections import defaultdict

import duckdb
import fastavro
import pyarrow.parquet
from pyarrow.fs import FileSelector, LocalFileSystem
from pyiceberg.exceptions import NoSuchTableError

from faults.background import BackgroundReader
from faults.lake.layouts import Lake
from faults.lake.workload import COPIED
from faults.target.check import Sums, sums_in_sql
from testbed.lake.readers import duckdb_connect, duckdb_source

PAUSE = 0.1
SUMS = sums_in_sql("('0x' || substr(md5(body), 1, 7))::bigint")


class Reader(BackgroundReader):
    def __init__(self, lake: Lake) -> None:
        super().__init__()
        self._lake = lake
        self._duckdb: duckdb.DuckDBPyConnection | None = None
        self._store = lake.s3.files() if lake.s3 else LocalFileSystem()
        self.paused = threading.Lock()
        """Held while one of the lake's servers is away."""
        self.seen: dict[str, dict[int, Sums | None]] = defaultdict(dict)
        """Each snapshot of each Iceberg table, by its sequence number. None if it expired while it was read."""
        self.files: dict[str, int] = {}
        """The size of each plain file when it first appeared."""
        self.failures: list[str] = []

    def read_the_rest(self) -> None:
        for table in COPIED:
            self._read_new(table)

    def list_files(self, folder: str) -> dict[str, int]:
        """Those below a folder of the lake that Hadoop's readers do not pass over."""
        path = f"{self._lake.url.split('://')[1]}/{folder}"
        found = self._store.get_file_info(FileSelector(path, allow_not_found=True, recursive=True))
        return {file.path: file.size for file in found if file.is_file and not file.base_name.startswith((".", "_"))}

    def _read(self) -> None:
        for table in itertools.cycle(COPIED):
            if self._ended.wait(PAUSE):
                return
            with self.paused:
                self._read_new(table)

    def _read_new(self, table: str) -> None:
        (self._read_new_snapshots if self._lake.layout.is_iceberg else self._read_new_files)(table)

    def _read_new_snapshots(self, name: str) -> None:
        table, seen = self._lake.table(name), self.seen[name]
        try:
            snapshots = {snapshot.sequence_number or 0: snapshot.snapshot_id for snapshot in table.load().snapshots()}
        except (FileNotFoundError, NoSuchTableError) as failure:
            self.failures += [f"{name}: {failure}"] if seen else []
            return
        if max(snapshots, default=0) < max(seen, default=0):
            self.failures.append(f"{name} went back from snapshot {max(seen)} to {max(snapshots, default=0)}")
        changes = "" if self._lake.layout.is_mirror else "where _op != 'snapshot'"
        for number in sorted(snapshots.keys() - seen.keys()):
            self._duckdb = self._duckdb or duckdb_connect(table)
            query = f"select max(stamp), {SUMS} from {duckdb_source(table, snapshots[number])} {changes}"
            try:
                [(stamp, *sums)] = self._duckdb.execute(query).fetchall()
            except duckdb.Error as failure:
                seen[number] = None
                self.failures += [f"{name}: {failure}"] if table.load().snapshot_by_id(snapshots[number]) else []
            else:
                seen[number], self._stamp = Sums(*sums), max(self._stamp, stamp or 0)

    def _read_new_files(self, table: str) -> None:
        try:
            listed = self.list_files(f"public/{table}")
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
