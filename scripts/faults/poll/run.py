"""One torture run of a publisher that polls, from empty tables to the verdict."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from faults import kinds
from faults.check import read
from faults.poll.check import check
from faults.poll.workload import HEAVY, POLLS, PolledWriter, make_tables
from faults.rig import PATIENCE, Plan, PublisherRig
from faults.run import Outcome, inject
from faults.source import TABLES, Source, ledger, rows
from faults.workload import Workload
from testbed import Kafka

KINDS = {**kinds.KINDS, "crash-page-published": kinds.Kind(kinds.crash("chunk-published", 8), 6, lambda _: True)}

DELAY = "10s"
"""On MySQL. A writer's transaction is shorter, even if it waits for another's lock or the server is frozen."""


def torture(
    source: Source,
    kafka: Kafka,
    plan: Plan,
    faults: Sequence[str],
    seed: int,
    *,
    env: Mapping[str, str] | None = None,
    report: Callable[[str], None] = lambda line: print(line, flush=True),
    log: Path | None = None,
) -> Outcome:
    """Fails if the publisher ends, or does not recover. Its log is kept at `log`."""
    make_tables(source)
    with ExitStack() as stack:
        rig = PublisherRig(stack, source, kafka, plan, seed, env or {})
        stack.callback(lambda: log and log.write_text(rig.logs))
        for instance in (rig.publisher, rig.spare):
            named = {table: instance.topic(table).removeprefix(f"{instance.name}.") for table in POLLS}
            instance.configure({
                "reader": {"method": "poll", "mode": "full"},
                "poll": {"every": "200ms", "delay": DELAY if source.url.startswith("mysql") else None},
                "table": [{"match": named[table], "poll": poll} for table, poll in POLLS.items()],
            })  # fmt: skip
        with Workload(source, seed, PolledWriter) as workload:
            rig.start()
            rig.await_progress()
            began_by = workload.stamp()
            recoveries = inject(rig, workload, KINDS, faults, report)
        rig.publisher.stop()
        # The writers have ended. It takes an audit to find their deletes.
        last = {"snapshot": {"max_rows_per_second": None, "chunk_rows": None}, "poll.delay": "0s", "audit.every": "1ms"}
        rig.publisher.configure(last).catch_up(timeout=5 * PATIENCE)
        seen = list(read(kafka.scan(*rig.publisher.topics()), rig.publisher.registry_url()))
        entries, heavy = list(ledger(source)), dict(rows(source, f"archive where {HEAVY}"))
        tables = {table: list(rows(source, table)) for table in TABLES} | {"heavy": list(heavy.items())}
        entries += [it._replace(table="heavy") for it in entries if it.table == "archive" and it.id in heavy]
        return Outcome(check(entries, tables, seen, began_by=began_by), recoveries)
