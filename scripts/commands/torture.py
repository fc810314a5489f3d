"""Injects faults at random while a seeded workload runs, and then compares the topics with a ledger that the database
has kept. The seed decides the statements and the faults; the timing between them is the machine's.

With --migrations, applies random DDL instead, mixed with writes, edits of the settings, stops and kills, and compares
the topics with the tables. Without audit.repair, `status` has to name each table that differs. With it, none may.

With --target, a target service writes the topics into a second database. Faults then hit that service and its database
too, and a reader of the copy must see only states that the source had. After migrations, the two must be equal.

With --poll, the publisher polls. No insert may be lost or repeated, and every row's last state must be published.

With --target lake, the target writes Iceberg tables or plain files, and faults hit its store, catalog and index. Each
snapshot must be a state that the source's table had, and the plain files must have each change once."""

import argparse
import os
import random
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from faults import sabotage
from faults.kinds import KINDS
from faults.lake import kinds as lake_kinds
from faults.lake import run as into_lake
from faults.lake.check import ENGINES
from faults.lake.layouts import LAYOUTS
from faults.mysql import open_mariadb, open_mysql
from faults.poll import run as polling
from faults.postgres import open_postgres
from faults.rig import Plan
from faults.run import Outcome, deal, torture
from faults.source import OpenSource
from faults.target import kinds as target_kinds
from faults.target import run as end_to_end
from migrations import run as migrations
from testbed import KafkaCluster, PostgresServer, shared, tools
from testbed.copies import COPIES, USUAL_MYSQL, open_copy
from testbed.mysql_server import MysqlServer
from testbed.process import run_script

SOURCES: dict[str, OpenSource] = {"postgres": open_postgres, "mariadb": open_mariadb, "mysql": open_mysql}

RUNS = {
    "kafka": Plan("kafka"),
    "file": Plan("file"),
    "kafka-chunks": Plan("kafka", snapshot="chunks"),
    "file-chunks": Plan("file", snapshot="chunks"),
    "consistent": Plan("kafka", snapshot="consistent"),
    "kafka-steps": Plan("kafka", backlog_step="64KiB"),
    "file-steps": Plan("file", snapshot="chunks", backlog_step="64KiB"),
    "at-least-once": Plan("kafka", delivery="at-least-once"),
    "kafka-partitions": Plan("kafka", partitions=12, batch_bytes=2000),
    "file-partitions": Plan("file", snapshot="chunks", partitions=12),
    "kafka-cluster": Plan("kafka", brokers=3, batch_bytes=2000),
    "file-cluster": Plan("file", brokers=3),
}

POLL_RUNS = ["kafka", "file"]

REPAIRS = {"off": [False], "on": [True], "both": [False, True]}

Outcomes = Mapping[str, Outcome | end_to_end.Outcome | into_lake.Outcome]


def _options() -> argparse.Namespace:
    kinds = f"Kinds: {', '.join(KINDS)}. With --target: {', '.join(target_kinds.KINDS)}."
    kinds += f" With --target lake: {', '.join(lake_kinds.NAMES)}."
    parser = argparse.ArgumentParser(prog="scripts/torture", description=__doc__, epilog=kinds)
    parser.add_argument("--faults", type=int, default=80, help="how many, shared among the runs (default: 80)")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 31))
    parser.add_argument("--run", nargs="+", choices=RUNS, default=list(RUNS), help="only these runs")
    every = {*polling.KINDS, *target_kinds.KINDS, *lake_kinds.NAMES}
    parser.add_argument("--only", nargs="+", choices=every, default=[], metavar="KIND", help="only these faults")
    parser.add_argument("--kafka", default=tools.KAFKA_VERSION, metavar="VERSION", help="such as 2.8.2")
    parser.add_argument("--source", choices=SOURCES, default="postgres")
    parser.add_argument("--source-version", metavar="VERSION", help="such as 18, 17.4 or 8.0.21")
    parser.add_argument("--poll", action="store_true", help=f"poll the tables, in the runs {' and '.join(POLL_RUNS)}")
    parser.add_argument("--target", choices=[*COPIES, "lake"], help="copy the topics into a target of this kind")
    parser.add_argument("--lake", nargs="+", choices=LAYOUTS, default=list(LAYOUTS), help="only these lakes")
    parser.add_argument("--engine", nargs="+", choices=ENGINES, default=list(ENGINES), help="only these read a lake")
    parser.add_argument("--target-version", metavar="VERSION", help="such as 18 or 8.0.21")
    parser.add_argument("--migrations", type=int, metavar="N", help="apply so many migrations, in place of faults")
    parser.add_argument("--tables", type=int, default=50, help="how many are migrated in a round (default: 50)")
    parser.add_argument(
        "--grace",
        type=float,
        default=migrations.GRACE,
        metavar="SECONDS",
        help="for which a fault may last (default: 12)",
    )
    parser.add_argument("--repair", choices=REPAIRS, default="both", help="audit.repair (default: half with each)")
    parser.add_argument(
        "--break",
        dest="broken",
        choices=sabotage.BREAKAGES,
        help="test a copy of the product that has this defect, and succeed only if the checker catches it",
    )
    options = parser.parse_args()
    if breakage := sabotage.BREAKAGES.get(options.broken):
        options.run, options.only = [breakage.run], breakage.faults
        options.faults = min(options.faults, breakage.most_faults)
        options.target = (options.target or "postgres") if breakage.run == sabotage.TARGET else None
        if breakage.run in LAYOUTS:
            options.target, options.lake, options.engine = "lake", [breakage.run], ["duckdb"]
        options.poll = options.broken.startswith("poll-")
    if options.poll:
        options.run = [run for run in options.run if run in POLL_RUNS]
        if options.target or options.migrations:
            parser.error("--poll goes with neither --target nor --migrations")
    if options.target and options.migrations and options.source != "postgres":
        parser.error("--migrations with --target needs --source postgres")
    if options.target == "lake" and (options.migrations or options.source != "postgres"):
        parser.error("--target lake takes no --migrations or --source")
    return options


def _summarise(outcomes: Outcomes) -> None:
    recoveries = defaultdict(list)
    for outcome in outcomes.values():
        for name, seconds in outcome.recoveries:
            recoveries[name].append(seconds)
    print(f"\n{'fault':<32} times  longest wait for the next change")
    for name, times in sorted(recoveries.items()):
        print(f"{name:<32} {len(times):5}  {max(times):4.1f} s")
    print(f"{'all':<32} {sum(map(len, recoveries.values())):5}\n")
    for run, outcome in outcomes.items():
        print(f"{run}, {len(outcome.recoveries)} faults: {'ok' if outcome.verdict.is_exact else 'FAILED'}")
        print(f"  {outcome.verdict}")


def _migrate(options: argparse.Namespace, logs: Path) -> int:
    outcomes = {}
    with ExitStack() as stack:
        server: PostgresServer | MysqlServer
        if options.source == "postgres":
            server = stack.enter_context(PostgresServer(version=options.source_version))
        else:
            version = (options.source_version or USUAL_MYSQL) if options.source == "mysql" else None
            server = stack.enter_context(MysqlServer({"innodb_flush_method": "nosync"}, version=version))
        if (running := os.environ.get(shared.VARIABLE)) and options.kafka == tools.KAFKA_VERSION:
            kafka = shared.attach(Path(running))[1]
        else:
            kafka = stack.enter_context(KafkaCluster(version=options.kafka))
        copy = stack.enter_context(open_copy(options.target, options.target_version)) if options.target else None
        repairs = REPAIRS["on" if copy else options.repair]
        for number, repair in enumerate(repairs):
            name = f"{'with' if repair else 'without'}-repair"
            if count := len(range(number, options.migrations, len(repairs))):
                outcomes[name] = migrations.torture(
                    server,
                    kafka,
                    count,
                    options.seed + repair,
                    repair=repair,
                    tables=options.tables,
                    grace=options.grace,
                    logs=logs / name,
                    copy=copy,
                )
    print(f"\nSeed {options.seed}")
    for name, outcome in outcomes.items():
        print(f"{name}: {f'{len(outcome.failures)} FAILED' if outcome.failures else 'ok'}\n  {outcome}")
    return 1 if any(outcome.failures for outcome in outcomes.values()) else 0


def _break_publisher(options: argparse.Namespace, env: Mapping[str, str], logs: Path) -> Outcomes:
    outcomes = {}
    kinds, one_run = (polling.KINDS, polling.torture) if options.poll else (KINDS, torture)
    for size in sorted({RUNS[run].brokers for run in options.run}):
        with KafkaCluster(size=size, version=options.kafka) as kafka:
            for number, run in enumerate(options.run):
                plan, seed = RUNS[run], options.seed + number
                faults = deal(plan, len(range(number, options.faults, len(options.run))), seed, options.only, kinds)
                if plan.brokers != size or not faults:
                    continue
                print(f"{run}:", flush=True)
                with SOURCES[options.source](options.source_version) as source:
                    outcomes[run] = one_run(source, kafka, plan, faults, seed, env=env, log=logs / f"{run}.log")
                print(outcomes[run].verdict, flush=True)
    return outcomes


def _break_both(options: argparse.Namespace, env: Mapping[str, str], logs: Path) -> Outcomes:
    if not (faults := deal(Plan(), options.faults, options.seed, options.only, target_kinds.KINDS)):
        return {}
    with (
        KafkaCluster(version=options.kafka) as kafka,
        SOURCES[options.source](options.source_version) as source,
        open_copy(options.target, options.target_version) as copy,
    ):
        outcome = end_to_end.torture(source, kafka, copy, faults, options.seed, env=env, logs=logs)
    return {f"{options.source} into {options.target}": outcome}


def _break_lakes(options: argparse.Namespace, env: Mapping[str, str], logs: Path) -> Outcomes:
    outcomes = {}
    with KafkaCluster(version=options.kafka) as kafka:
        for number, name in enumerate(options.lake):
            layout, seed = LAYOUTS[name], options.seed + number
            count = len(range(number, options.faults, len(options.lake)))
            if faults := deal(Plan(), count, seed, options.only, lake_kinds.for_layout(layout)):
                print(f"{name}:", flush=True)
                with open_postgres(options.source_version) as source:
                    outcomes[name] = into_lake.torture(
                        source, kafka, layout, faults, seed, options.engine, env=env, log=logs / f"{name}.log"
                    )
                print(outcomes[name].verdict, flush=True)
    return outcomes


def main() -> int:
    options = _options()
    env = {}
    if options.broken:
        os.environ["TESTBED_BINARY"] = str(sabotage.build())
        env = {sabotage.VARIABLE: options.broken}
    tools.build()
    logs = Path(tempfile.mkdtemp(prefix="cdc-torture-"))
    print(f"Seed {options.seed}. The services' logs are kept in {logs}", flush=True)
    if options.migrations:
        return _migrate(options, logs)
    outcomes = {None: _break_publisher, "lake": _break_lakes}.get(options.target, _break_both)(options, env, logs)
    if not outcomes:
        raise tools.BedError("none of these faults suits any of these runs\n  fix: change --only, --run or --faults")
    _summarise(outcomes)
    if options.broken:
        caught = any(sabotage.BREAKAGES[options.broken].shows_in(outcome.verdict) for outcome in outcomes.values())
        print(f"The defect was {'caught' if caught else 'NOT caught'}.")
        return 0 if caught else 1
    return 0 if all(outcome.verdict.is_exact for outcome in outcomes.values()) else 1


if __name__ == "__main__":
    run_script(main)
