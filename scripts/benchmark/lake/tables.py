"""A lake in a new folder, and the proof that its table `t0` equals the source's."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from benchmark import runs
from benchmark.runs import Run
from testbed import Database, Publisher, tools
from testbed.lake.readers import LakeTable, duckdb_connection
from testbed.lake.target import LakeTarget
from testbed.process import scratch
from testbed.publisher import Settings

CHECKSUM = "select count(*), sum(id::bigint % 1000003 * account) from {}"


@contextmanager
def new_lake(publisher: Publisher, settings: Settings | None = None) -> Iterator[tuple[LakeTarget, LakeTable]]:
    folder, own = scratch("lake"), settings or {}
    with LakeTarget(publisher, {"target.url": f"file://{folder}", "target.table": "public.t0", **own}) as lake:
        lake.binary = publisher.binary
        yield lake, LakeTable(f"file://{folder}/public/t0", str(own.get("target.format", "iceberg")))
    shutil.rmtree(folder)


def require_equal(table: LakeTable, source: Database) -> None:
    with duckdb_connection(table) as reader:
        if reader.execute(CHECKSUM.format("t")).fetchall() != source.sql(CHECKSUM.format("t0")):
            raise tools.BedError(f"{table.location} differs from the source")


def catch_up(lake: LakeTarget) -> Run:
    """With the start, the last commit and the upkeep after it."""
    return runs.to_the_end(lambda: lake.spawn("start", "--until-caught-up"))
