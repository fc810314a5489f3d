"""One run into a lake, from empty tables to the verdict."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from faults.lake import kinds
from faults.lake.check import Verdict, check
from faults.lake.layouts import Lake, Layout
from faults.lake.reader import Reader
from faults.lake.rig import LakeRig
from faults.lake.workload import COPIED, paced_by
from faults.rig import PATIENCE, Plan, PublisherRig
from faults.run import OVERLAP
from faults.source import Source, ledger, rows
from faults.target.workload import ADDED, PREMADE
from faults.workload import Workload
from testbed import Kafka


@dataclass
class Outcome:
    verdict: Verdict
    recoveries: list[tuple[str, float]]
    """Each fault, with the longest wait for a change to arrive that it caused, or 0 if none was waited for."""


def torture(
    source: Source,
    kafka: Kafka,
    layout: Layout,
    faults: Sequence[str],
    seed: int,
    engines: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    report: Callable[[str], None] = lambda line: print(line, flush=True),
    log: Path | None = None,
) -> Outcome:
    """Fails if a service ends, or does not recover. The target's log is kept at `log`."""
    for table, columns in {**ADDED, **PREMADE}.items():
        source.add_table(table, columns)
    with ExitStack() as stack:
        lake = Lake(stack, layout)
        upstream = PublisherRig(stack, source, kafka, Plan(), seed, {})
        # It begins before the tables are filled, so that the lake has every line of the ledger.
        upstream.publisher.catch_up()
        reader = Reader(lake)
        workload = Workload(source, seed, paced_by(reader.has_seen_past))
        rig = LakeRig(stack, upstream, lake, reader, seed, workload.stamp)
        for instance in (rig.publisher, rig.spare):
            instance.env.update(env or {})
        stack.callback(lambda: log and log.write_text(rig.logs))
        recoveries = []
        with reader:
            with workload:
                upstream.start()
                rig.start()
                rig.await_progress()
                for number, name in enumerate(faults, 1):
                    report(f"{time.strftime('%H:%M:%S', time.gmtime())} {number:4} {name}")
                    workload.check()
                    rig.waits.clear()
                    kinds.for_layout(layout)[name].inject(upstream if name in kinds.UPSTREAM else rig)
                    if rig.chance.random() > OVERLAP or number == len(faults):
                        rig.await_progress()
                    recoveries.append((name, max(rig.waits, default=0)))
                    rig.pause(0.5)
            for service in (upstream.publisher, rig.publisher):
                service.wait_for_log(upstream.at_work if service is upstream.publisher else rig.at_work, PATIENCE)
                service.stop()
                service.catch_up(timeout=PATIENCE)
        at_source = {table: list(rows(source, table)) for table in COPIED}
        return Outcome(check(list(ledger(source)), at_source, lake, reader, engines), recoveries)
