"""Has each reader take turns at the same WAL, or the same table."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from benchmark import runs
from benchmark.runs import DEBEZIUM, LIMIT, PRODUCT, RECEIVER, Run, Runs, note
from benchmark.works import Work
from testbed import Database, Kafka, Postgres, Process, Publisher, debezium, tools, wait_until
from testbed.process import scratch
from testbed.publisher import Settings

POSTGRES = {"autovacuum": "off", "max_wal_size": "8GB", "shared_buffers": "512MB", "max_locks_per_transaction": 256}
KAFKA = {"log.message.timestamp.type": "LogAppendTime"}

Readers = dict[str, Callable[[], Run]]
"""By name, what runs each reader once."""


@dataclass
class Bench:
    postgres: Postgres
    kafka: Kafka
    binary: Path
    runs: int

    @contextmanager
    def database(self, work: Work) -> Iterator[Database]:
        with self.postgres.create_database() as database:
            database.sql("set synchronous_commit = off")
            for statement in work.before_the_slot():
                database.sql(statement)
            database.sql("vacuum analyze" if work.snapshot else "")
            if work.tables > 100:  # Autovacuum is off, and both readers ask the catalog about each table.
                catalog = database.sql("select tablename from pg_tables where schemaname = 'pg_catalog'")
                database.admin(f"vacuum analyze {', '.join(name for (name,) in catalog)}")
            database.admin("create publication bench for all tables")
            yield database

    def publisher(self, database: Database, tag: object, settings: Settings | None = None) -> Publisher:
        own = {"name": f"{database.name}_{tag}_", "reader.mode": "realtime", **(settings or {})}
        return Publisher(database, self.kafka, own, binary=self.binary)

    def load(self, database: Database, work: Work, publishers: Sequence[Publisher]) -> None:
        """Each publisher needs a slot and a checkpoint from before the rows were written."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda publisher: publisher.catch_up(timeout=900), publishers))
        database.sql("select pg_create_logical_replication_slot('bench', 'pgoutput')")
        database.sql(work.backlog())
        database.admin("checkpoint")

    def publisher_of_shared_topics(self, database: Database, tag: object) -> Publisher:
        return self.publisher(database, tag, {"connector.topic": "{database}.{schema}.{table}"})

    def connector(self, database: Database, name: str) -> dict[str, str]:
        own = {"topic.prefix": database.name, "publication.name": "bench", "publication.autocreate.mode": "disabled"}
        return {**debezium.postgres_connector(database, name), **debezium.TUNED, **own}

    @contextmanager
    def prepared(self, work: Work, count: int) -> Iterator[tuple[Database, list[Publisher]]]:
        """The work, and so many publishers that have all of it before them.

        All runs of both readers write to the same topics, since thousands take long to make and to delete. Only our
        snapshots have topics of their own: a first start would search the others' messages for its checkpoint.
        """
        with self.database(work) as database:
            runs.make_topics(self.kafka, topics := work.topics(database.name))
            publishers = [
                self.publisher(database, number, {"reader.mode": "full"})
                if work.snapshot
                else self.publisher_of_shared_topics(database, number)
                for number in range(count)
            ]
            if work.rows and not work.snapshot:
                self.load(database, work, publishers)
            yield database, publishers
        self.kafka.delete_topics(*topics)

    def readers(
        self, database: Database, work: Work, publisher: Publisher, connect: debezium.Connect | None
    ) -> Readers:
        shared = [] if work.snapshot else work.topics(database.name)
        readers: Readers = {PRODUCT: lambda: runs.of_product([publisher], work.rows, shared)}
        if connect:
            readers[DEBEZIUM] = lambda: self._of_debezium(connect, database, work, f"{publisher.name}debezium")
        return readers

    def compare(self, work: Work, connect: debezium.Connect | None) -> Runs:
        note(f"{work.title}: {work.rows:,} rows")
        results: Runs = {}
        with self.prepared(work, self.runs) as (database, publishers):
            for publisher in publishers:
                turn = {LIMIT: limit(database, work)}
                if not work.snapshot and not results:
                    turn[RECEIVER] = receive(database)
                rival = None if results and work.tables > 1000 else connect  # It takes minutes over so many.
                turn |= {name: read() for name, read in self.readers(database, work, publisher, rival).items()}
                runs.record(turn, work.rows, results)
        return results

    def warm_up(self, work: Work, connect: debezium.Connect | None) -> None:
        note("Warming up the broker, and Debezium: this run does not count")
        with self.prepared(work, 1) as (database, [publisher]):
            readers = self.readers(database, work, publisher, connect)
            runs.record({name: read() for name, read in readers.items()}, work.rows, {})

    def _of_debezium(self, connect: debezium.Connect, database: Database, work: Work, name: str) -> Run:
        config = {**self.connector(database, name), "snapshot.mode": "initial" if work.snapshot else "no_data"}
        with nullcontext() if work.snapshot else copy_of_slot(database, name):
            return runs.of_debezium(connect, name, config, work.topics(database.name), work.rows)


def wait_for_stream(database: Database) -> None:
    wait_until(
        lambda: database.admin("select from pg_stat_replication where state = 'streaming'"), "Debezium to stream"
    )


@contextmanager
def copy_of_slot(database: Database, name: str) -> Iterator[None]:
    database.sql("select pg_copy_logical_replication_slot('bench', %s)", name)
    yield
    wait_until(lambda: not database.sql("select from pg_replication_slots where active"), "the slot to be released")
    database.sql("select pg_drop_replication_slot(%s)", name)


def receive(database: Database) -> Run:
    end = database.value("select pg_current_wal_flush_lsn()::text")
    command = [str(database.server.program("pg_recvlogical")), "--dbname", database.url, "--slot=receiver", "--start"]
    command += [f"--endpos={end}", "--no-loop", "--file=/dev/null", "--fsync-interval=0"]
    command += ["--option=proto_version=1", "--option=publication_names=bench"]
    with copy_of_slot(database, "receiver"):
        return runs.to_the_end(lambda: Process(command, scratch("receiver") / "log"))


def limit(database: Database, work: Work) -> Run:
    """One server process turns every row into text, and sends none."""
    began = time.monotonic()
    if work.snapshot:
        database.admin("copy t0 to '/dev/null'")
        return Run(time.monotonic() - began)
    options = "'proto_version', '1', 'publication_names', 'bench'"
    decoded = database.value(
        f"select count(*) from pg_logical_slot_peek_binary_changes('bench', null, null, {options})"
    )
    if decoded < work.rows:
        raise tools.BedError(f"the server decoded {decoded} messages from {work.rows} rows")
    return Run(time.monotonic() - began)
