"""A lake's memory with many keys or partitions, the cost of a commit, and a reader's time after many commits."""

import json
import random
import time
import urllib.request
from statistics import median

from benchmark.lake.tables import catch_up, new_lake, require_equal
from benchmark.postgres import Bench
from benchmark.report import table
from benchmark.runs import Run, note
from benchmark.target.backlogs import LONGEST
from benchmark.works import Work
from testbed import Publisher
from testbed.lake.readers import LakeTable, duckdb_connection
from testbed.lake.target import LakeTarget
from testbed.publisher import Settings

MANY_KEYS = Work("", 20_000_000, per_transaction=100_000, columns=2, snapshot=True)
TABLE = Work("", 1_000_000, snapshot=True)
PARTITIONS, COMMITS, BATCH = 5000, 1000, 100
AT_ONCE: Settings = {"target.commit_every": "1ms"}
SCAN = "select count(*), sum(account), sum(amount), max(happened), max(kind), max(note), sum(score) from t"


def _copied(work: Work, publisher: Publisher) -> Publisher:
    note(f"A table of {work.rows:,} rows")
    publisher.configure({"reader.mode": "full"}).catch_up(timeout=LONGEST)
    return publisher


def _commit(lake: LakeTarget, rows: int, count: int) -> list[float]:
    """Has the running target commit so many batches of scattered updates, one by one. Returns how long each took."""

    def updates() -> int:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{lake.http_url}/stats") as answer:
            return int(json.load(answer)["total"]["updates"])

    chance, times, before = random.Random(1), [], updates()
    for done in range(1, count + 1):
        keys = chance.sample(range(1, rows + 1), BATCH)
        lake.database.sql("update t0 set account = account + 1 where id = any(%s)", keys)
        began = time.monotonic()
        while updates() < before + done * BATCH:
            time.sleep(0.005)
        times.append(time.monotonic() - began)
    return times


def _line(name: str, run: Run, commit: str = "") -> list[str]:
    note(f"  {name}: {run.seconds:.0f} s, {run.peak_bytes / 1e6:.0f} MB {commit}")
    return [name, f"{run.seconds:.0f} s", f"{run.peak_bytes / 1e6:.0f} MB", commit]


def _keys(bench: Bench, work: Work) -> list[str]:
    with bench.database(work) as source, _copied(work, bench.publisher(source, "keys")) as publisher:
        with new_lake(publisher) as (lake, written):
            run = catch_up(lake)
            publisher.start()
            commits = _commit(lake.configure(AT_ONCE).start(), work.rows, 30)
            run.peak_bytes = max(run.peak_bytes, lake.process.peak_memory())
            lake.stop()
            require_equal(written, source)
        return _line(f"A mirror of {work.rows:,} keys", run, f"{median(commits) * 1000:.0f} ms")


def _partitions(publisher: Publisher, rows: int, count: int) -> list[list[str]]:
    lines = []
    for name, form in (("A mirror", "iceberg"), ("Parquet files", "parquet")):
        with new_lake(publisher, {"target.format": form, "target.partition_by": ["account"]}) as (lake, written):
            lines.append(_line(f"{name} of {rows:,} rows in {count:,} partitions", catch_up(lake)))
            require_equal(written, publisher.database)
    return lines


def memory(bench: Bench, scale: float) -> str:
    lines = [_keys(bench, MANY_KEYS.scaled(scale * share)) for share in (0.01, 1)]
    work, count = TABLE.scaled(scale), max(round(PARTITIONS * scale), 2)
    with bench.database(work) as source:
        source.sql(f"update t0 set account = id % {count}")
        with _copied(work, bench.publisher(source, "partitions")) as publisher:
            lines += _partitions(publisher, work.rows, count)
    return table(["", "First load", "Peak memory", f"Commit of {BATCH} updates"], lines)


def _scan(written: LakeTable) -> float:
    def once() -> float:
        with duckdb_connection(written) as reader:
            began = time.monotonic()
            reader.execute(SCAN).fetchall()
            return time.monotonic() - began

    return median(once() for _ in range(9))


def commits(bench: Bench, scale: float) -> str:
    work, count = TABLE.scaled(scale), max(round(COMMITS * scale), 2)
    with bench.database(work) as source, _copied(work, bench.publisher(source, "aged")) as publisher:
        with new_lake(publisher) as (lake, aged):
            catch_up(lake)
            publisher.start()
            times = _commit(lake.configure(AT_ONCE).start(), work.rows, count)
            lake.stop()
            require_equal(aged, source)
            after = _scan(aged)
        with _copied(work, bench.publisher(source, "fresh")) as again, new_lake(again) as (lake, fresh):
            catch_up(lake)
            anew = _scan(fresh)
    first, last = (median(part) * 1000 for part in (times[: count // 10 + 1], times[-count // 10 :]))
    return (
        f"After {count:,} commits of {BATCH} scattered updates to a mirror of {work.rows:,} rows, DuckDB scans it in "
        f"{after * 1000:.0f} ms, and a fresh copy in {anew * 1000:.0f} ms: **{after / anew:.2f}** times as long. "
        f"The first tenth of the commits took a median of {first:.0f} ms, and the last tenth {last:.0f} ms."
    )
