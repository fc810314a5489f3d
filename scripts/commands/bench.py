"""Measures how fast a backlog goes into Kafka, beside pg_recvlogical writing it to /dev/null, and beside the limit:
decoding inside the server with nothing sent. All read the same WAL, and take turns."""

import argparse
import os
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from confluent_kafka import Producer

from testbed import Database, Kafka, KafkaCluster, Postgres, PostgresServer, Process, Publisher, tools, wait_until
from testbed.process import DEADLINE, run_script, scratch
from testbed.shared import start_both

TABLE = """
    create table events (
        id bigint primary key, account int, amount numeric(12,2), happened timestamptz,
        kind text, note text, settled boolean, score double precision
    );
    create publication bench for table events
"""

LOAD = """
    do $$ begin
        for base in 1..{rows} by {size} loop
            insert into events
            select n, n % 10007, (n % 100003) / 100.0, clock_timestamp(), 'kind-' || n % 7,
                md5(n::text), n % 2 = 0, n / 7.0
            from generate_series(base, least(base + {size} - 1, {rows})) n;
            commit;
        end loop;
    end $$
"""

PRODUCT, RECEIVER, LIMIT = "cdcPublisher", "`pg_recvlogical` to `/dev/null`", "Decoding in the server (the limit)"


@dataclass
class Run:
    """CPU and memory are the reading program's own, without the servers'."""

    seconds: float
    cpu_seconds: float | None = None
    peak_bytes: int | None = None


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def measure(spawn: Callable[[], Process]) -> Run:
    def children_cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    cpu_before, began, peak = children_cpu(), time.monotonic(), 0
    process = spawn()
    # The peak that the kernel reports for an ended child includes its parent's, so it is read while the child runs.
    while process.running:
        peak = max(peak, process.peak_memory())
        time.sleep(0.01)
    seconds = time.monotonic() - began
    process.finish()
    return Run(seconds, children_cpu() - cpu_before, peak or None)


def publish(publisher: Publisher, rows: int) -> Run:
    run = measure(lambda: publisher.spawn("start", "--until-caught-up"))
    for number, message in zip_longest(range(1, rows + 1), publisher.kafka.scan(publisher.topic("events"))):
        if not (number and message and message.raw_value and message.raw_key == b'{"id":%d}' % number):
            raise tools.BedError(f"the topic should have row {number} where it has {message}")
    publisher.kafka.delete_topics(*publisher.topics())
    return run


def receive(database: Database, end: str) -> Run:
    database.sql("select pg_copy_logical_replication_slot('bench', 'receiver')")
    command = [str(database.server.program("pg_recvlogical")), "--dbname", database.url, "--slot=receiver", "--start"]
    command += [f"--endpos={end}", "--no-loop", "--file=/dev/null", "--fsync-interval=0"]
    command += ["--option=proto_version=1", "--option=publication_names=bench"]
    log = scratch("receiver") / "log"
    run = measure(lambda: Process(command, log))
    wait_until(lambda: not database.sql("select from pg_replication_slots where active"), "the slot to be released")
    database.sql("select pg_drop_replication_slot('receiver')")
    return run


def decode(database: Database, end: str, rows: int) -> Run:
    began = time.monotonic()
    decoded = database.value(
        "select count(*) from pg_logical_slot_peek_binary_changes("
        "'bench', %s::pg_lsn, null, 'proto_version', '1', 'publication_names', 'bench')",
        end,
    )
    if decoded < rows:
        raise tools.BedError(f"the server decoded {decoded} messages from {rows} rows")
    return Run(time.monotonic() - began)


def warm_up(kafka: Kafka, seconds: float) -> None:
    """Gives the broker's compiler the kind of work that is about to be measured."""
    kafka.create_topic("warm-up")
    producer = Producer({**kafka.client_settings(), "transactional.id": "warm-up", "compression.type": "lz4"})
    producer.init_transactions(DEADLINE)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        producer.begin_transaction()
        for number in range(5000):
            producer.produce("warm-up", b"%0120d" % number, b"%d" % number, headers=[("a", b"1"), ("b", b"2")])
        producer.commit_transaction(DEADLINE)
    kafka.delete_topics("warm-up")


def backlog(postgres: Postgres, kafka: Kafka, binary: Path, rows: int, size: int, runs: int) -> dict[str, list[Run]]:
    with postgres.create_database() as database:
        database.sql(TABLE)
        database.sql("select pg_create_logical_replication_slot('bench', 'pgoutput')")
        # Each run needs a slot and a checkpoint from before the rows were written.
        publishers = [Publisher(database, kafka, {"name": f"{database.name}_{n}_"}, binary=binary) for n in range(runs)]
        for publisher in publishers:
            publisher.catch_up()
        note(f"Writing {rows:,} rows, {size:,} a transaction")
        database.sql("set synchronous_commit = off")
        database.sql(LOAD.format(rows=rows, size=size))
        database.admin("checkpoint")
        end = database.value("select pg_current_wal_flush_lsn()::text")

        results: dict[str, list[Run]] = {PRODUCT: [], RECEIVER: [], LIMIT: []}
        for number, publisher in enumerate(publishers, 1):
            results[LIMIT].append(decode(database, end, rows))
            results[RECEIVER].append(receive(database, end))
            results[PRODUCT].append(publish(publisher, rows))
            note(f"  run {number}: " + ", ".join(f"{name} {done[-1].seconds:.2f} s" for name, done in results.items()))
        return results


def table(results: dict[str, list[Run]], rows: int) -> str:
    def median(values: Sequence[float | None], form: str, unit: float = 1) -> str:
        known = [value / unit for value in values if value is not None]
        return form.format(statistics.median(known)) if known else ""

    rates = {name: [rows / run.seconds for run in runs] for name, runs in results.items()}
    typical = {name: statistics.median(values) for name, values in rates.items()}
    lines = [
        "| Reader | Rows a second | Range | Against `pg_recvlogical` | Of the limit | CPU seconds | Peak memory |",
        "|---|--:|--:|--:|--:|--:|--:|",
    ]
    for name, runs in results.items():
        cells = [
            name,
            f"{typical[name]:,.0f}",
            f"{min(rates[name]):,.0f} to {max(rates[name]):,.0f}",
            f"{typical[name] / typical[RECEIVER]:.2f}",
            f"{typical[name] / typical[LIMIT]:.0%}",
            median([run.cpu_seconds for run in runs], "{:.2f}"),
            median([run.peak_bytes for run in runs], "{:.0f} MB", 1e6),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--rows", type=positive, default=1_000_000, help="in the backlog (default: 1000000)")
    parser.add_argument("--runs", type=positive, default=3, help="of each reader (default: 3)")
    parser.add_argument(
        "--per-transaction", type=positive, nargs="+", default=[1000, 1], metavar="ROWS", help="(default: 1000 1)"
    )
    parser.add_argument("--warm-up", type=float, default=60, metavar="SECONDS", help="of the broker (default: 60)")
    options = parser.parse_args()

    binary = tools.build("release")
    postgres, kafka = start_both(
        PostgresServer({"autovacuum": "off", "max_wal_size": "8GB"}), KafkaCluster(java_options=["-Xms1g", "-Xmx1g"])
    )
    note(f"Warming the broker for {options.warm_up:g} s")
    warm_up(kafka, options.warm_up)
    report = [
        f"{options.rows:,} rows of 8 columns; medians of {options.runs} runs. PostgreSQL {postgres.version}, "
        f"Kafka {tools.KAFKA_VERSION} and the reader share {os.cpu_count()} {platform.machine()} cores."
    ]
    for size in options.per_transaction:
        results = backlog(postgres, kafka, binary, options.rows, size, options.runs)
        report += [f"### {size:,} {'row' if size == 1 else 'rows'} a transaction", table(results, options.rows)]
    print("\n\n".join(report))
    return 0


if __name__ == "__main__":
    run_script(main)
