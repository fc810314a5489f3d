"""A first load by polling, beside the snapshot of a publisher that reads the log."""

from benchmark import report, runs
from benchmark.postgres import Bench
from benchmark.runs import Runs, note
from benchmark.works import WORKS
from testbed.publisher import Settings

SNAPSHOT = "Snapshot beside the log"


def _polling(**poll: str) -> Settings:
    return {"reader.method": "poll", "audit.every": "never", "table": [{"match": "public.t0", "poll": poll}]}


WAYS: dict[str, Settings] = {
    SNAPSHOT: {},
    "First load, by `incrementing`": _polling(incrementing="id"),
    "First load, by `timestamp` and `incrementing`": _polling(timestamp="happened", incrementing="id"),
    "First load of a `query`": _polling(query="select * from t0 where id > 0", incrementing="id"),
    "Polls alone, from `since` on": _polling(timestamp="happened", incrementing="id", since="2000-01-01T00:00:00Z"),
}


def measure(bench: Bench, scale: float) -> str:
    work = WORKS["snapshot"].scaled(scale)
    note(f"Polling: {work.rows:,} rows")
    results: Runs = {}
    with bench.database(work) as database:
        database.sql("create index on t0 (happened, id); analyze")
        for turn in range(bench.runs):
            for number, (way, settings) in enumerate(WAYS.items()):
                with bench.publisher(database, f"{turn}_{number}", {"reader.mode": "full", **settings}) as publisher:
                    runs.record({way: runs.of_product([publisher], work.rows)}, work.rows, results)
    lines = [
        [
            way,
            report.spread(work.rows, taken),
            f"{report.rate(work.rows, taken) / report.rate(work.rows, results[SNAPSHOT]):.0%}",
            f"{max(run.peak_bytes for run in taken) / 1e6:.0f} MB",
        ]
        for way, taken in results.items()
    ]
    return report.table([f"{work.rows:,} rows", "Rows a second", "Of the snapshot's rate", "Peak memory"], lines)
