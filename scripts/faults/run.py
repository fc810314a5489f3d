"""One torture run, from empty tables to the verdict."""

import random
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from faults import check
from faults.kinds import KINDS, Kind
from faults.rig import PATIENCE, Plan, PublisherRig
from faults.source import TABLES, Source, commits, ledger, rows
from faults.workload import Workload
from testbed import Kafka

OVERLAP = 0.15
"""The share of faults that the next one follows without waiting for the publisher to recover."""


@dataclass
class Outcome:
    verdict: check.Verdict
    recoveries: list[tuple[str, float]]
    """Each fault, with the longest wait for a committed message that it caused, or 0 if none was waited for."""


def deal(plan: Plan, count: int, seed: int, only: Collection[str] = (), among: Mapping[str, Kind] = KINDS) -> list[str]:
    """Draws from shuffled decks, so that a long run has every kind in its proportion."""
    chance = random.Random(seed)
    kinds = {name: kind for name, kind in among.items() if kind.suits(plan) and (name in only or not only)}
    deck = [name for name, kind in kinds.items() for _ in range(kind.weight)]
    dealt: list[str] = []
    while deck and len(dealt) < count:
        dealt += chance.sample(deck, len(deck))
    return dealt[:count]


def inject(
    rig: PublisherRig,
    workload: Workload,
    kinds: Mapping[str, Kind],
    faults: Sequence[str],
    report: Callable[[str], None],
) -> list[tuple[str, float]]:
    """Returns the `recoveries` of an `Outcome`."""
    recoveries = []
    for number, name in enumerate(faults, 1):
        report(f"{time.strftime('%H:%M:%S', time.gmtime())} {number:4} {name}")
        workload.check()
        rig.waits.clear()
        kinds[name].inject(rig)
        if rig.chance.random() > OVERLAP or number == len(faults):
            rig.await_progress()
        recoveries.append((name, max(rig.waits, default=0)))
        rig.pause(0.3, 0.05)
    return recoveries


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
    with ExitStack() as stack:
        rig = PublisherRig(stack, source, kafka, plan, seed, env or {})
        stack.callback(lambda: log and log.write_text(rig.logs))
        with Workload(source, seed) as workload:
            rig.start()
            rig.await_progress()
            began_by = commits(source)
            workload.thin_out_events()
            recoveries = inject(rig, workload, KINDS, faults, report)
        rig.publisher.stop()
        rig.publisher.catch_up("--set", "snapshot.max_rows_per_second=1000000", timeout=PATIENCE)
        seen = list(check.read(kafka.scan(*rig.publisher.topics()), rig.publisher.registry_url()))
        if plan.delivery == "at-least-once":
            seen = list(check.without_repeats(seen))
        tables = {table: rows(source, table) for table in TABLES}
        verdict = check.check(list(ledger(source)), tables, seen, began_by=began_by, copied=bool(plan.snapshot))
        return Outcome(verdict, recoveries)
