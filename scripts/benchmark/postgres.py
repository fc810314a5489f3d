"""Has each reader take turns at the same WAL, or the same table."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmark import runs
from benchmark.runs import DEBEZIUM, LIMIT, PRODUCT, RECEIVER, Run, Runs, note
from benchmark.works import Work
from testbed import Database, Kafka, Postgres, Process, Publisher, debezium, tools, wait_until
from testbed.process import scratch
from testbed.publisher import Settings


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
            database.admin("create publication bench for all tables")
            yield database

    def publisher(self, database: Database, tag: object, settings: Settings | None = None) -> Publisher:
        own = {"name": f"{database.name}_{tag}_", "reader.mode": "realtime", **(settings or {})}
        return Publisher(database, self.kafka, own, binary=self.binary)

    def load(self, database: Database, work: Work, publishers: Sequence[Publisher]) -> None:
        """Each publisher needs a slot and a checkpoint from before the rows were written."""
        for publisher in publishers:
            publisher.catch_up(timeout=900)
        database.sql("select pg_create_logical_replication_slot('bench', 'pgoutput')")
        database.sql(work.backlog())
        database.admin("checkpoint")

    def compare(self, work: Work, connect: debezium.Connect | None, count: int = 0) -> Runs:
        note(f"{work.title}: {work.rows:,} rows")
        results: Runs = {}
        with self.database(work) as database:
            mode = {"reader.mode": "full" if work.snapshot else "realtime"}
            publishers = [self.publisher(database, number, mode) for number in range(count or self.runs)]
            if not work.snapshot:
                self.load(database, work, publishers)
            for publisher in publishers:
                turn = {LIMIT: limit(database, work)}
                if not work.snapshot:
                    turn[RECEIVER] = receive(database)
                turn[PRODUCT] = runs.of_product([publisher], work.rows)
                if connect:
                    turn[DEBEZIUM] = of_debezium(connect, database, work, f"{publisher.name}debezium")
                runs.record(turn, work.rows, results)
        return results


@contextmanager
def copy_of_slot(database: Database, name: str) -> Iterator[None]:
    database.sql("select pg_copy_logical_replication_slot('bench', %s)", name)
    yield
    wait_until(lambda: not database.sql("select from pg_replication_slots where active"), "the slot to be released")
    database.sql("select pg_drop_replication_slot(%s)", name)


def of_debezium(connect: debezium.Connect, database: Database, work: Work, name: str) -> Run:
    config = {
        **debezium.postgres_connector(database, name),
        "publication.name": "bench",
        "publication.autocreate.mode": "disabled",
    }
    topics = [f"{name}.public.t{number}" for number in range(work.tables)]
    if work.snapshot:
        return runs.of_debezium(connect, name, {**config, "snapshot.mode": "initial"}, topics, work.rows)
    with copy_of_slot(database, name):
        return runs.of_debezium(connect, name, {**config, "snapshot.mode": "no_data"}, topics, work.rows)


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
