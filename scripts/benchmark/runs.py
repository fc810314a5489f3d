"""Times one reader at one piece of work, and checks what it published."""

import resource
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil
from confluent_kafka import OFFSET_BEGINNING, KafkaException, TopicPartition

from testbed import Kafka, Process, Publisher, debezium, tools
from testbed.process import DEADLINE

PRODUCT, DEBEZIUM, RECEIVER, LIMIT = "cdcPublisher", "Debezium", "pg_recvlogical", "limit"
JAVA_OPTIONS = ("-Xms256m", "-Xmx2g")
"""Those of Connect's own start script."""


@dataclass
class Run:
    """CPU and memory are the reading program's own, without the servers'."""

    seconds: float
    cpu_seconds: float = 0
    peak_bytes: int = 0


Runs = dict[str, list[Run]]


def note(text: str) -> None:
    print(f"{time.strftime('%X')} {text}", file=sys.stderr, flush=True)


def record(turn: Mapping[str, Run], rows: int, results: Runs) -> None:
    note("  " + ", ".join(f"{name} {rows / run.seconds:,.0f}/s" for name, run in turn.items()))
    for name, run in turn.items():
        results.setdefault(name, []).append(run)


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return float(times.user + times.system)


def to_the_end(*spawners: Callable[[], Process]) -> Run:
    """Runs programs side by side."""

    def children_cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    cpu_before, began = children_cpu(), time.monotonic()
    peaks = {spawn(): 0 for spawn in spawners}
    # The peak that the kernel reports for an ended child includes its parent's, so it is read while the child runs.
    while any(process.running for process in peaks):
        peaks = {process: max(peak, process.peak_memory()) for process, peak in peaks.items()}
        time.sleep(0.02)
    seconds = time.monotonic() - began
    for process in peaks:
        process.finish()
    return Run(seconds, children_cpu() - cpu_before, sum(peaks.values()))


def arrival(kafka: Kafka, topics: Sequence[str], rows: int) -> float:
    """The seconds from the broker's taking the first message to its taking the last. Every row must be there, once."""
    ends = kafka.end_offsets(topics)
    consumer = kafka.consumer()
    consumer.assign([TopicPartition(*at, OFFSET_BEGINNING) for at, end in ends.items() if end])
    keys: list[bytes | None] = []
    times = set()
    heard = time.monotonic()
    # A last read with a longer wait would bring any message too many.
    while (records := consumer.consume(10_000, 0.1 if len(keys) < rows else 0.3)) or len(keys) < rows:
        for record in records:
            if error := record.error():
                raise KafkaException(error)
            keys.append(record.key() if len(record) else None)
            times.add(record.timestamp()[1])
        heard = time.monotonic() if records else heard
        if time.monotonic() - heard > DEADLINE:
            break
    consumer.close()
    wanted = {b'{"id":%d}' % number for number in range(1, rows + 1)}
    if len(keys) != rows or set(keys) != wanted:
        raise tools.BedError(
            f"{len(keys):,} messages for {rows:,} rows, of which {len(wanted - set(keys)):,} are missing"
        )
    return max(max(times) - min(times), 1) / 1000


def of_product(publishers: Sequence[Publisher], rows: int) -> Run:
    def starter(publisher: Publisher) -> Callable[[], Process]:
        return lambda: publisher.spawn("start", "--until-caught-up")

    run, kafka = to_the_end(*map(starter, publishers)), publishers[0].kafka
    topics = [topic for publisher in publishers for topic in publisher.topics()]
    run.seconds = arrival(kafka, topics, rows)
    kafka.delete_topics(*topics)
    return run


def of_debezium(
    connect: debezium.Connect, name: str, config: Mapping[str, str] | None, topics: Sequence[str], rows: int
) -> Run:
    """The worker runs already, and its memory is the most that is resident during this run.

    Without a `config`, the connector exists and is stopped.
    """
    kafka = connect.kafka
    kafka.create_topics(topics)
    Path(f"/proc/{connect.pid}/clear_refs").write_text("5")
    cpu_before, arrived, moved = cpu_seconds(connect.pid), 0, time.monotonic()
    if config:
        connect.create(name, config)
    else:
        connect.resume(name)
    while arrived < rows:
        time.sleep(0.25 if len(topics) == 1 else 1)
        before, arrived = arrived, sum(kafka.end_offsets(topics).values())
        moved = time.monotonic() if arrived > before else moved
        if time.monotonic() - moved > DEADLINE:
            connect.check(name)
            raise tools.BedError(f"Debezium has stalled at {arrived:,} of {rows:,} rows")
    cpu, peak = cpu_seconds(connect.pid) - cpu_before, connect.process.peak_memory()
    connect.stop_connector(name)
    connect.delete(name)
    run = Run(arrival(kafka, topics, rows), cpu, peak)
    kafka.delete_topics(*topics)
    return run
