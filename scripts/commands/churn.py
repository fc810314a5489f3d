"""Makes, writes and drops tables under ever new names, with the release build, and now and then cuts the publisher's
connections to the database or to Kafka.
It fails unless memory, descriptors, /metrics and the checkpoint file stay flat.
"""

import argparse
import statistics
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import psutil

from testbed import Publisher, tools
from testbed.kafka_proxy import KafkaProxy
from testbed.mysql import MysqlDatabase, MysqlPublisher
from testbed.mysql_server import MysqlServer
from testbed.process import run_script
from testbed.proxy import Proxy
from testbed.shared import running_or_new

ROWS = 5
LIFE_SECONDS = 8
"""Long enough for the publisher to find a table and copy it."""
FEWEST_TABLES = 900
WARM_UP_TABLES = 250
"""By then the publisher has forgotten tables, and has lost its connections."""
TABLES_PER_CUT = 170
TABLES_PER_SAMPLE = 10
TOPICS_KEPT = 600
"""Older ones are deleted, to spare the broker."""


@dataclass(frozen=True)
class Gauge:
    name: str
    read: Callable[[Publisher], float]
    factor: float
    slack: float
    """The last third of the run may have so many times the median of the first third, and so much more."""


def metrics_lines(publisher: Publisher) -> float:
    with urllib.request.urlopen(f"{publisher.http_url}/metrics", timeout=60) as answer:
        return len(answer.readlines())


GAUGES = [
    Gauge("memory, MB", lambda it: psutil.Process(it.process.pid).memory_info().rss / 1e6, 1.1, 2),
    Gauge("descriptors", lambda it: psutil.Process(it.process.pid).num_fds(), 1, 8),
    Gauge("/metrics lines", metrics_lines, 1.4, 0),
    Gauge("checkpoint, KB", lambda it: (it.state_folder / "checkpoint.json").stat().st_size / 1e3, 1.4, 0),
]


def churn(publisher: Publisher, proxies: list[Proxy], tables: int, seconds: float) -> Iterator[int]:
    """Yields how many tables it has made, whenever a sample is due."""
    database, pause = publisher.database, seconds / tables
    alive = max(round(LIFE_SECONDS / pause), 2)
    rows = ", ".join(f"({key}, 'new')" for key in range(ROWS))
    for number in range(1, tables + 1):
        due = time.monotonic() + pause
        database.sql(f"create table t{number} (id int primary key, note text)")
        database.sql(f"insert into t{number} values {rows}")
        if number > alive // 2:
            database.sql(f"update t{number - alive // 2} set note = 'changed'")
        if number > alive:
            database.sql(f"drop table t{number - alive}")
        if not publisher.running:
            raise tools.BedError(f"the publisher has ended:\n{publisher.process.log[-4000:]}")
        if number % TABLES_PER_SAMPLE == 0:
            yield number
        if number % TABLES_PER_CUT == 0:
            proxies[number // TABLES_PER_CUT % len(proxies)].cut()
        if number % 50 == 0 and number > TOPICS_KEPT:
            old = {publisher.topic(f"t{it}") for it in range(1, number - TOPICS_KEPT)} & set(publisher.topics())
            publisher.kafka.delete_topics(*old)
        time.sleep(max(due - time.monotonic(), 0))


def medians(samples: list[list[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def show(label: str, cells: list[Any], form: str = ",.1f") -> None:
    print(f"{label:>20}" + "".join(f"{cell:>16{form}}" for cell in cells), flush=True)


def measure(publisher: Publisher, steps: Iterator[int], tables: int) -> bool:
    """Prints a row for each twelfth of the run, with the medians of its samples."""
    samples: list[list[float]] = []
    per_row = tables // TABLES_PER_SAMPLE // 12
    show("tables", [gauge.name for gauge in GAUGES], "")
    for made in steps:
        samples.append([gauge.read(publisher) for gauge in GAUGES])
        if len(samples) % per_row == 0:
            show(f"{made:,}", medians(samples[-per_row:]))
    warm = samples[WARM_UP_TABLES // TABLES_PER_SAMPLE :]
    first, last = medians(warm[: len(warm) // 3]), medians(warm[-(len(warm) // 3) :])
    flat = [now <= then * gauge.factor + gauge.slack for gauge, then, now in zip(GAUGES, first, last, strict=True)]
    show("first third, warm", first)
    show("last third", last)
    show("", ["flat" if is_flat else "GROWS" for is_flat in flat], "")
    return all(flat)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/churn", description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="how long it runs (default: 60)")
    parser.add_argument("--tables", type=int, help=f"in all (default: one a second, and at least {FEWEST_TABLES})")
    parser.add_argument("--source", choices=["postgres", "mysql", "poll"], default="postgres")
    options = parser.parse_args()
    tables = options.tables or max(round(options.minutes * 60), FEWEST_TABLES)
    if tables < FEWEST_TABLES or options.minutes <= 0:
        parser.error(f"growth shows only over some minutes and at least {FEWEST_TABLES} tables")

    binary = tools.build("release")
    postgres, kafka = running_or_new()
    settings: dict[str, Any] = {"reader.mode": "full"}
    if options.source == "poll":
        settings |= {"reader.method": "poll", "poll.every": "1s", "table": [{"match": "*.*", "poll": {}}]}
    with ExitStack() as stack:
        publisher: Publisher
        if options.source == "mysql":
            mysql = stack.enter_context(MysqlDatabase(stack.enter_context(MysqlServer())))
            publisher = stack.enter_context(MysqlPublisher(mysql, kafka, settings, binary=binary))
        else:
            database = stack.enter_context(postgres.create_database())
            publisher = stack.enter_context(Publisher(database, kafka, settings, binary=binary))
        to_kafka = stack.enter_context(KafkaProxy(kafka))
        to_database = stack.enter_context(Proxy(publisher.database.server.port))
        publisher.configure(
            {"connector.brokers": to_kafka.brokers, "reader.url": to_database.reroute(publisher.database.url)}
        )
        stack.callback(lambda: kafka.delete_topics(*publisher.topics()))
        stack.callback(publisher.close)
        publisher.database.sql("create table steady (id int primary key)")
        publisher.start()
        steps = churn(publisher, [to_kafka, to_database], tables, options.minutes * 60)
        is_flat = measure(publisher, steps, tables)
        publisher.wait_until(lambda: publisher.run("status", code=None).code == 0, "`status` to be OK")
        stats = publisher.run("stats", "--json").json()
        messages = stats["total"]["messages"]
        print(f"{messages:,} messages from {tables:,} tables, and {stats['failures']} faults outlived")
        if messages < tables * ROWS // 2:
            raise tools.BedError("most tables were not published, so the figures prove nothing: allow more minutes")
    return 0 if is_flat else 1


if __name__ == "__main__":
    run_script(main)
