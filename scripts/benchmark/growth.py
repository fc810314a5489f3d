"""What a message costs as the work grows, what an idle publisher costs, and what three publishers gain."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from benchmark import runs
from benchmark.postgres import Bench
from benchmark.runs import Run, cpu_seconds, note
from benchmark.works import Work
from testbed.publisher import Settings


@dataclass(frozen=True)
class Case:
    work: Work
    publishers: Sequence[Settings] = ({},)


def _three() -> list[Settings]:
    return [{"reader.tables": [f"public.t{number}"]} for number in range(3)]


CASES = [
    Case(Work("100,000 rows", 100_000)),
    Case(Work("500 tables of 200 rows", 100_000, tables=500)),
    Case(Work("10 partitions", 1_000_000), [{"connector.partitions": 10}]),
    Case(Work("100 partitions", 1_000_000), [{"connector.partitions": 100}]),
    Case(Work("3 tables, one publisher", 600_000, tables=3)),
    Case(Work("3 tables, a publisher each", 600_000, tables=3), _three()),
]


def measure(bench: Bench, scale: float) -> dict[str, tuple[int, Run]]:
    """One run of each case, by title, with its rows."""
    results = {}
    for case in CASES:
        work = case.work.scaled(scale)
        with bench.database(work) as database:
            publishers = [bench.publisher(database, number, own) for number, own in enumerate(case.publishers)]
            bench.load(database, work, publishers)
            run = runs.of_product(publishers, work.rows)
        note(f"{work.title}: {work.rows / run.seconds:,.0f}/s, {run.cpu_seconds / work.rows * 1e6:.1f} CPU µs a row")
        results[work.title] = (work.rows, run)
    return results


def idle(bench: Bench, seconds: int) -> float:
    """The share of one core."""
    with bench.database(Work("Idle", 0, tables=10)) as database, bench.publisher(database, "idle").start() as publisher:
        publisher.wait_confirmed()
        before = cpu_seconds(publisher.process.pid)
        time.sleep(seconds)
        share = (cpu_seconds(publisher.process.pid) - before) / seconds
    note(f"Idle: {share:.2%} of a core")
    return share
