"""Measures the peak resident memory of a release build with default settings, and checks that every row arrives once
and in order."""

import argparse
import hashlib
import time
from collections.abc import Callable

from testbed import KafkaCluster, PostgresServer, Publisher, tools
from testbed.process import run_script
from testbed.shared import start_both

PATIENCE = 1800
INSERT = "insert into parcels select n, repeat(md5(n::text), 6) from generate_series(%s::int, %s::int) n"


def transaction(publisher: Publisher, _: KafkaCluster, options: argparse.Namespace) -> str:
    publisher.start()
    publisher.database.sql(INSERT, 1, options.rows)
    return f"One transaction of {options.rows:,} rows"


def frozen(publisher: Publisher, kafka: KafkaCluster, options: argparse.Namespace) -> str:
    publisher.start()
    rows = 0

    def write(seconds: int) -> None:
        nonlocal rows
        for _ in range(seconds * 10):
            due = time.monotonic() + 0.1
            publisher.database.sql(INSERT, rows + 1, rows := rows + options.rate // 10)
            time.sleep(max(due - time.monotonic(), 0))

    write(3)
    kafka.freeze()
    write(options.seconds)
    kafka.thaw()
    write(3)
    return f"Kafka frozen for {options.seconds} s under {options.rate:,} rows a second"


def value(publisher: Publisher, _: KafkaCluster, options: argparse.Namespace) -> str:
    size = options.megabytes * 1_000_000
    publisher.configure({"connector.topic_config": {"max.message.bytes": str(size + 1_000_000)}}).start()
    label = "select 1, string_agg(md5(n::text), '') from generate_series(1, %s::int / 32) n"
    publisher.database.sql(f"insert into parcels {label}", size)
    publisher.wait_confirmed(PATIENCE)
    [message] = publisher.messages()
    digest = hashlib.md5(message.value["after"]["label"].encode()).hexdigest()
    if digest != publisher.database.value("select md5(label) from parcels"):
        raise tools.BedError("the value was altered")
    return f"One value of {options.megabytes} MB"


CASES: dict[str, Callable[[Publisher, KafkaCluster, argparse.Namespace], str]] = {
    case.__name__: case for case in (transaction, frozen, value)
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/memory", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rows", type=int, default=5_000_000, help="in the transaction (default: 5000000)")
    parser.add_argument("--seconds", type=int, default=60, help="for which Kafka is frozen (default: 60)")
    parser.add_argument("--rate", type=int, default=20_000, help="rows a second meanwhile (default: 20000)")
    parser.add_argument("--megabytes", type=int, default=100, help="of the value (default: 100)")
    options = parser.parse_args()

    binary = tools.build("release")
    roomy = {"socket.request.max.bytes": 2 * options.megabytes * 1_000_000 + (100 << 20)}
    java = ("-Xmx2g", "-XX:+UseSerialGC")
    postgres, kafka = start_both(PostgresServer({"max_wal_size": "4GB"}), KafkaCluster(roomy, java_options=java))
    for name in options.only:
        with postgres.create_database() as database, Publisher(database, kafka, binary=binary) as publisher:
            database.sql("create table parcels (id int primary key, label text)")
            title = CASES[name](publisher, kafka, options)
            publisher.wait_confirmed(PATIENCE)
            peak, seen = publisher.process.peak_memory(), 0
            for seen, message in enumerate(kafka.scan(publisher.topic("parcels")), 1):
                if message.raw_key != b'{"id":%d}' % seen:
                    raise tools.BedError(f"message {seen} has the key {message.raw_key!r}")
            if seen != (rows := database.value("select count(*) from parcels")):
                raise tools.BedError(f"{seen:,} of {rows:,} rows arrived")
            print(f"{title}: {peak / 1e6:.0f} MB at the peak; all {rows:,} rows arrived once, in order", flush=True)
    return 0


if __name__ == "__main__":
    run_script(main)
