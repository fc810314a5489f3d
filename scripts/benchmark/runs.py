"""Times one reader at one piece of work, and checks what it published."""

import functools
import resource
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil
from confluent_kafka import KafkaException, Message, Producer, TopicPartition

from testbed import Kafka, Process, Publisher, debezium, tools
from testbed.kafka import Offsets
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


def make_topics(kafka: Kafka, topics: Sequence[str]) -> None:
    """Writes to each, so that the first reader does not wait while the broker makes and opens their files."""
    kafka.create_topics(topics)
    producer = Producer(kafka.client_settings())
    for topic in topics:
        producer.produce(topic, b"first", partition=0)
    if producer.flush(5 * DEADLINE):
        raise tools.BedError("the broker has not taken a message for each new topic")


def arrival(kafka: Kafka, topics: Sequence[str], wanted: range, start: Offsets, followed: bool = False) -> float:
    """The seconds from the broker's taking the first message after `start` to its taking the last.

    The row of every wanted key must be there, once. Other messages may come after them only if they are `followed`.
    """
    ends = {at: end for at, end in kafka.end_offsets(topics).items() if end > start.get(at, 0)}
    consumer = kafka.consumer()
    consumer.assign([TopicPartition(*at, start.get(at, 0)) for at in ends])
    keys: list[object] = []
    times: set[tuple[int, int]] = set()
    heard, rows = time.monotonic(), len(wanted)
    # A last read with a longer wait would bring any message too many.
    while (records := consumer.consume(10_000, 0.1 if len(keys) < rows else 0.3)) or len(keys) < rows:
        if error := next(filter(None, map(Message.error, records)), None):
            raise KafkaException(error)
        keys += map(Message.key, records) if all(map(len, records)) else [None] * len(records)
        times.update(map(Message.timestamp, records))
        heard = time.monotonic() if records else heard
        if followed and len(keys) >= rows:
            del keys[rows:]
            break
        if time.monotonic() - heard > DEADLINE:
            break
    consumer.close()
    missing = _keys(wanted).difference(keys)
    if len(keys) != rows or missing:
        raise tools.BedError(f"{len(keys):,} messages for {rows:,} rows, of which {len(missing):,} are missing")
    return max(max(times)[1] - min(times)[1], 1) / 1000


@functools.lru_cache(1)
def _keys(numbers: range) -> frozenset[bytes]:
    return frozenset(b'{"id":%d}' % number for number in numbers)


def wait_for_messages(kafka: Kafka, topics: Sequence[str], start: Offsets, count: int) -> None:
    """Looks seldom while the end is far: a look at thousands of topics takes CPU from the reader."""
    base = sum(start.get((topic, 0), 0) for topic in topics)
    arrived, moved, least = 0, time.monotonic(), 0.1 + len(topics) / 2000
    while (total := sum(kafka.end_offsets(topics).values()) - base) < count:
        now, pause = time.monotonic(), least
        if total > arrived:
            pause = (count - total) / (total - arrived) * (now - moved) / 3 if arrived else least
            arrived, moved = total, now
        elif now - moved > DEADLINE * (1 + len(topics) / 1000):
            raise TimeoutError(f"the reader has stalled at {arrived:,} of {count:,} rows")
        time.sleep(min(max(pause, least), 5 * least))


def of_product(publishers: Sequence[Publisher], rows: int, shared: Sequence[str] = ()) -> Run:
    """Topics that are `shared` with other runs are read from their present ends. The publishers' own are deleted."""

    def starter(publisher: Publisher) -> Callable[[], Process]:
        return lambda: publisher.spawn("start", "--until-caught-up")

    kafka = publishers[0].kafka
    start = kafka.end_offsets(shared)
    run = to_the_end(*map(starter, publishers))
    own = [topic for publisher in publishers for topic in publisher.topics()]
    run.seconds = arrival(kafka, shared or own, range(1, rows + 1), start)
    kafka.delete_topics(*own)
    return run


def of_debezium(
    connect: debezium.Connect, name: str, config: Mapping[str, str] | None, topics: Sequence[str], rows: int
) -> Run:
    """The topics exist and the worker runs already. Its memory is the most that is resident during this run.

    Without a `config`, the connector exists and is stopped.
    """
    start = connect.kafka.end_offsets(topics)
    Path(f"/proc/{connect.pid}/clear_refs").write_text("5")
    cpu_before = cpu_seconds(connect.pid)
    if config:
        connect.create(name, config)
    else:
        connect.resume(name)
    try:
        wait_for_messages(connect.kafka, topics, start, rows)
    except TimeoutError:
        connect.check(name)
        raise
    cpu, peak = cpu_seconds(connect.pid) - cpu_before, connect.process.peak_memory()
    connect.stop_connector(name)
    connect.delete(name)
    return Run(arrival(connect.kafka, topics, range(1, rows + 1), start), cpu, peak)
