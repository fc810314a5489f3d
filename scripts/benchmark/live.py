"""The highest rate of writes that a reader follows with under a second of lag."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from confluent_kafka import KafkaException, TopicPartition

from benchmark import report, runs
from benchmark.postgres import Bench, wait_for_stream
from benchmark.runs import DEBEZIUM, PRODUCT, note
from benchmark.works import Work
from testbed import Database, Kafka, Process, debezium, tools
from testbed.kafka import Offsets
from testbed.process import DEADLINE, scratch

MOST_LAG = 1.0
UNPACED = 1e9
PRECISION = 0.07
"""The search ends when a rate that held and one that failed are this close."""

WORK = Work("Live", 0, per_transaction=100, tables=2)
"""`t0` takes the rows. Every 20 ms, a transaction also ends with a row in `t1` whose key is the time."""

# Copying rows costs less than computing them, which leaves more of the cores to the reader.
SEED = f"create temp table seed (like t0); insert into seed select {WORK.values()} from generate_series(1, 100) n"
WRITER = """
    do $$ declare began float8 := extract(epoch from clock_timestamp()); at float8; marked float8 := 0; n int := 0;
    begin
        loop
            insert into t0
                select {last} + n + id, (n + id) % 10007, amount, now(), kind, note, settled, score from seed;
            n := n + 100;
            at := extract(epoch from clock_timestamp());
            if at > marked + 0.02 or at > began + {seconds} then
                insert into t1 (id) values (at * 1e6);
                marked := at;
            end if;
            commit;
            exit when at > began + {seconds};
            if began + n / {rate:.1f} > at + 0.002 then
                perform pg_sleep(began + n / {rate:.1f} - at);
            end if;
        end loop;
    end $$"""


@dataclass
class Trial:
    asked: float
    rate: float
    """What the writer reached."""
    lag: float
    """The longest, in seconds."""
    keys: range
    start: Offsets

    @property
    def held(self) -> bool:
        return self.lag < MOST_LAG

    @property
    def is_writer_bound(self) -> bool:
        return self.rate < 0.97 * self.asked


def trial(database: Database, kafka: Kafka, rate: float, seconds: int) -> Trial:
    """Stops the writer as soon as the lag is too long, and returns once the reader has caught up."""
    rows, marks = WORK.topics(database.name)
    start = kafka.end_offsets([rows, marks])
    consumer = kafka.consumer({"fetch.wait.max.ms": 100})
    consumer.assign([TopicPartition(marks, 0, start[marks, 0])])
    # A reader that was behind may be opening its stream again.
    database.sql("set synchronous_commit = on; insert into t1 (id) values (extract(epoch from now()) * 1e6)")
    if consumer.poll(DEADLINE) is None:
        raise tools.BedError(f"the reader has not published a row in {DEADLINE:g} s")
    last, marked = database.sql("select (select coalesce(max(id), 0) from t0), (select count(*) from t1)")[0]
    script = ["-c", SEED, "-c", WRITER.format(last=last, rate=rate, seconds=seconds)]
    psql = [str(database.server.program("psql")), "-Xq", "-v", "ON_ERROR_STOP=1", database.url]
    writer = Process([*psql, *script], scratch("live") / "log")
    times: list[float] = []
    lag, written, deadline = 0.0, None, time.monotonic() + seconds + DEADLINE
    while written is None or len(times) < written:
        if (record := consumer.poll(0.05)) is not None:
            if error := record.error():
                raise KafkaException(error)
            times.append(int((record.key() or b"")[6:-1]) / 1e6)
            lag = max(lag, time.time() - times[-1])
            if lag >= MOST_LAG:
                writer.signal(signal.SIGINT)
        elif time.monotonic() > deadline:
            raise tools.BedError(f"the reader has not caught up {DEADLINE:g} s after the writer's end")
        elif written is None and not writer.running:
            if lag < MOST_LAG:
                writer.finish()
            written = database.value("select count(*) from t1") - marked
    consumer.close()
    keys = range(last + 1, database.value("select max(id) from t0") + 1)
    found = Trial(rate, len(keys) / max(times[-1] - times[0], 0.02), lag, keys, start)
    # Rows that follow the last mark, or that it has overtaken, must not count for the next trial.
    runs.wait_for_messages(kafka, [rows], start, len(keys))
    note(f"  {found.rate:,.0f}/s: {lag:.2f} s behind")
    return found


def search(attempt: Callable[[float], Trial]) -> Trial:
    """The fastest trial that held. The first has a writer that never pauses, and the others halve the range."""
    best, low, high, rate = None, 0.0, UNPACED, UNPACED
    while high - low > PRECISION * high and high > 1000:
        if (tried := attempt(rate)).held:
            best, low = tried, rate
            if tried.is_writer_bound:
                break
        else:
            high = min(rate, tried.rate)
        rate = (low + high) / 2
    if not best:
        raise tools.BedError(f"the lag was above {MOST_LAG:g} s at every rate")
    return best


def highest(database: Database, kafka: Kafka, seconds: int) -> Trial:
    trial(database, kafka, 10_000, 1)  # The first rows of a table cost a look at the catalog and at the topic.
    best = search(lambda rate: trial(database, kafka, rate, seconds))
    runs.arrival(kafka, WORK.topics(database.name)[:1], best.keys, best.start, followed=True)
    return best


def measure(bench: Bench, seconds: int, connect: debezium.Connect | None) -> str:
    note(f"The live rate of {PRODUCT}")
    with bench.prepared(WORK, 0) as (database, _), bench.publisher_of_shared_topics(database, "live").start():
        found = {PRODUCT: highest(database, bench.kafka, seconds)}
    if connect:
        note(f"The live rate of {DEBEZIUM}")
        with bench.prepared(WORK, 0) as (database, _):
            connect.create("live", {**bench.connector(database, "live"), "snapshot.mode": "no_data"})
            wait_for_stream(database)
            found[DEBEZIUM] = highest(database, bench.kafka, seconds)
            connect.stop_connector("live")
            connect.delete("live")
    lines = [
        [name, f"{it.rate / 1000:,.0f}k", f"{it.lag * 1000:.0f} ms", "the writer" if it.is_writer_bound else "the lag"]
        for name, it in found.items()
    ]
    return report.table(["Live, with under 1 s of lag", "Rows a second", "Longest lag", "Bound by"], lines)
