"""The time from a commit to a `read_committed` consumer, at a steady 1,000 transactions a second."""

import re
import statistics
import time

from confluent_kafka import OFFSET_END, KafkaException, TopicPartition

from benchmark.postgres import Bench, wait_for_stream
from benchmark.runs import DEBEZIUM, JAVA_OPTIONS, PRODUCT, note
from benchmark.works import Work
from testbed import Database, Kafka, Process, debezium, tools
from testbed.process import DEADLINE, scratch

RATE = 1000
WORK = Work("Latency", 0)

FOR_LATENCY = {
    "exactly.once.support": "required",
    "transaction.boundary": "poll",
    "poll.interval.ms": "1",
    "producer.override.linger.ms": "0",
    "producer.override.retry.backoff.ms": "5",
    "snapshot.mode": "no_data",
}

Percentiles = tuple[float, float]
"""The median and the 99th, in milliseconds."""


def start_load(database: Database, seconds: int) -> Process:
    """A row's key is the time of its insert, which is the last thing before its commit."""
    folder = scratch("latency")
    now = "(extract(epoch from clock_timestamp()) * 1e6)::bigint"
    (folder / "script").write_text(f"insert into t0 select {WORK.values()} from (select {now} n offset 0) made;")
    options = [
        "--no-vacuum",
        "--protocol=prepared",
        f"--rate={RATE}",
        f"--time={seconds}",
        f"--file={folder / 'script'}",
    ]
    return Process([database.server.program("pgbench"), *options, database.url], folder / "log")


def window(database: Database, kafka: Kafka, topic: str, seconds: int) -> Percentiles:
    consumer = kafka.consumer({"fetch.wait.max.ms": 100})
    consumer.assign([TopicPartition(topic, 0, kafka.end_offsets([topic]).get((topic, 0), OFFSET_END))])
    consumer.poll(1)
    load = start_load(database, seconds)
    delays: list[float] = []
    written, deadline = None, time.monotonic() + seconds + DEADLINE
    while written is None or len(delays) < written:
        if (record := consumer.poll(0.1)) is not None:
            if error := record.error():
                raise KafkaException(error)
            delays.append(time.time() * 1000 - int((record.key() or b"")[6:-1]) / 1000)
        elif time.monotonic() > deadline:
            raise tools.BedError(f"only {len(delays)} of {written} rows arrived")
        elif written is None and not load.running:
            written = int(re.findall(r"actually processed: (\d+)", load.finish())[0])
    consumer.close()
    return statistics.median(delays), statistics.quantiles(delays, n=100)[98]


def windows(bench: Bench, database: Database, topic: str, seconds: int) -> list[Percentiles]:
    """The first and longer window warms up the broker, and Debezium."""
    window(database, bench.kafka, topic, 6 * seconds)
    found = [window(database, bench.kafka, topic, seconds) for _ in range(bench.runs)]
    note("  " + ", ".join(f"{median:.1f} and {tail:.1f} ms" for median, tail in found))
    return found


def measure(bench: Bench, seconds: int, with_debezium: bool) -> dict[str, list[Percentiles]]:
    note("Latency")
    with bench.database(WORK) as database, bench.publisher(database, "latency").start() as publisher:
        results = {PRODUCT: windows(bench, database, publisher.topic("t0"), seconds)}
    if with_debezium:
        worker = debezium.Connect(bench.kafka, {"exactly.once.source.support": "enabled"}, java_options=JAVA_OPTIONS)
        with bench.database(WORK) as database, worker as connect:
            topic = f"{database.name}.public.t0"
            bench.kafka.create_topic(topic)
            connect.create("latency", {**debezium.postgres_connector(database), **debezium.TUNED, **FOR_LATENCY})
            wait_for_stream(database)
            results[DEBEZIUM] = windows(bench, database, topic, seconds)
    return results
