"""Appends beside Iceberg's Connect sink, and a mirror under random updates."""

from contextlib import ExitStack, nullcontext
from statistics import median

from benchmark import runs
from benchmark.lake import sink
from benchmark.lake.tables import catch_up, new_lake, require_equal
from benchmark.postgres import Bench
from benchmark.report import rate, spread, table
from benchmark.runs import Run, Runs, note
from benchmark.target.backlogs import LONGEST, Changes
from benchmark.target.followers import PARTITIONS
from benchmark.works import Work
from testbed import Database, Publisher, debezium
from testbed.publisher import Settings

INSERTS = Work("Inserts", 2_000_000)
CHANGES = Changes("Updates and deletes", 1_000_000)
HISTORY: Settings = {"target.mode": "history"}
APPENDS, SINK = "Appends in `history` mode", "Iceberg's Connect sink"
UPDATES = "A mirror under random updates and deletes"


def _publisher(bench: Bench, source: Database, tag: str, settings: Settings) -> Publisher:
    return bench.publisher(source, tag, {"connector.partitions": PARTITIONS, **settings})


def _fill(publisher: Publisher, settings: Settings) -> Run:
    with new_lake(publisher, settings) as (lake, written):
        run = catch_up(lake)
        require_equal(written, publisher.database)
        return run


def _inserts(bench: Bench, work: Work, connect: debezium.Connect | None, count: int) -> Runs:
    note(f"{work.title} into a lake: {work.rows:,} rows")
    results: Runs = {}
    with bench.database(work) as source:
        avro, json = _publisher(bench, source, "avro", {}), _publisher(bench, source, "json", sink.ITS_TOPIC)
        bench.load(source, work, [avro, json])
        for publisher in (avro, json):
            publisher.catch_up(timeout=LONGEST)
        for _ in range(count):
            turn = {
                APPENDS: _fill(avro, HISTORY),
                "The same, from the sink's topic": _fill(json, HISTORY),
                "The same, as plain Parquet files": _fill(avro, {"target.format": "parquet"}),
                "Inserts into a mirror": _fill(avro, {}),
            }
            runs.record(turn | ({SINK: sink.append(connect, json, work.rows)} if connect else {}), work.rows, results)
        bench.kafka.delete_topics(avro.topic("t0"), json.topic("t0"))
    return results


def _updates(bench: Bench, work: Work) -> Runs:
    note(f"{work.title} in a lake: {work.rows:,} rows")
    results: Runs = {}
    with bench.database(work) as source, ExitStack() as stack:
        publisher = _publisher(bench, source, "avro", {"reader.mode": "full"})
        publisher.catch_up(timeout=LONGEST)
        lakes = [stack.enter_context(new_lake(publisher)) for _ in range(bench.runs)]
        for lake, _ in lakes:
            catch_up(lake)
        source.sql(work.backlog())
        publisher.catch_up(timeout=LONGEST)
        for lake, written in lakes:
            runs.record({UPDATES: catch_up(lake)}, work.rows, results)
            require_equal(written, source)
        bench.kafka.delete_topics(publisher.topic("t0"))
    return results


def measure(bench: Bench, scale: float, with_sink: bool) -> str:
    inserts, changes = INSERTS.scaled(scale), CHANGES.scaled(scale)
    with sink.worker(bench.kafka) if with_sink else nullcontext() as connect:
        if connect:
            note("Warming up the broker, and the sink: this run does not count")
            _inserts(bench, inserts.scaled(0.2), connect, 1)
        found = {name: (inserts.rows, it) for name, it in _inserts(bench, inserts, connect, bench.runs).items()}
    found[UPDATES] = (changes.rows, _updates(bench, changes)[UPDATES])
    lines = [
        [
            name,
            f"{rows:,}",
            spread(rows, each),
            f"{rate(rows, each) / rate(*found[APPENDS]):.2f}",
            f"{median(run.cpu_seconds for run in each) / rows * 1e6:.1f}",
            f"{max(run.peak_bytes for run in each) / 1e6:,.0f} MB",
        ]
        for name, (rows, each) in found.items()
    ]
    return table(["", "Rows", "Rows a second", "Of the first", "CPU seconds a million rows", "Peak memory"], lines)
