"""A backlog and a snapshot as in production: TLS, `fsync`, three replicas, and a network around the reader."""

import shutil
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

import psycopg

from benchmark import report, runs
from benchmark.postgres import KAFKA, POSTGRES, Bench, Readers
from benchmark.runs import DEBEZIUM, JAVA_OPTIONS, PRODUCT, Runs, note
from benchmark.works import WORKS
from testbed import Database, KafkaCluster, PostgresServer, Process, Publisher, debezium, delay_line, free_port, tools
from testbed.certificates import Certificate
from testbed.database import Connection
from testbed.ports import is_listening
from testbed.process import scratch
from testbed.publisher import Settings
from testbed.shared import start_both

ROUND_TRIPS = (2, 20)
"""In milliseconds."""

WARM_UPS = 3
"""Runs of the publisher, while Java compiles the brokers' TLS and replication. Debezium has one, which is longer."""

NETWORK_WORKS = [replace(WORKS["backlog"], title="Backlog", rows=600_000), WORKS["snapshot"]]

FOR_A_NETWORK = {
    "snapshot.fetch.size": "50000",
    "producer.override.acks": "all",
    # Connect's own choice is one request at a time. With idempotence, five keep their order too.
    "producer.override.enable.idempotence": "true",
    "producer.override.max.in.flight.requests.per.connection": "5",
    "producer.override.linger.ms": "20",
    "producer.override.max.request.size": str(4 << 20),
    # The kernel then sizes the buffers, as it does for the JDBC driver.
    "producer.override.send.buffer.bytes": "-1",
    "producer.override.receive.buffer.bytes": "-1",
}

BROKERS = {
    **KAFKA,
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,REPLICAS:SSL,READERS:SSL",
    "inter.broker.listener.name": "REPLICAS",
    "ssl.keystore.type": "PEM",
    "ssl.truststore.type": "PEM",
    "socket.send.buffer.bytes": -1,
    "socket.receive.buffer.bytes": -1,
    "broker.session.timeout.ms": 18_000,
    "broker.heartbeat.interval.ms": 2000,
}


@dataclass
class DistantBench(Bench):
    """Its readers go through the proxy. Whatever else uses the servers goes to them directly."""

    authority: Path
    database_port: int
    brokers: list[str]
    routes: Mapping[int, int]
    """The server's port for each of the proxy's."""

    def url(self, database: Database) -> str:
        distant = database.url.replace(f":{self.postgres.port}/", f":{self.database_port}/")
        return f"{distant}?sslmode=verify-full&sslrootcert={self.authority}"

    def publisher(self, database: Database, tag: object, settings: Settings | None = None) -> Publisher:
        distant = {
            "reader.url": self.url(database),
            "connector.brokers": self.brokers,
            "connector.properties": {"security.protocol": "SSL", "ssl.ca.location": str(self.authority)},
        }
        return super().publisher(database, tag, {**distant, **(settings or {})})

    def connector(self, database: Database, name: str) -> dict[str, str]:
        tls = {"database.sslmode": "verify-full", "database.sslrootcert": str(self.authority)}
        return {**super().connector(database, name), "database.port": str(self.database_port), **tls, **FOR_A_NETWORK}

    def worker(self) -> debezium.Connect:
        tls = {"security.protocol": "SSL", "ssl.truststore.type": "PEM", "ssl.truststore.location": self.authority}
        clients = {f"{client}{name}": tls[name] for client in ("", "producer.", "consumer.", "admin.") for name in tls}
        settings = {"bootstrap.servers": ",".join(self.brokers), **clients}
        return debezium.Connect(self.kafka, settings, java_options=JAVA_OPTIONS)


@contextmanager
def servers(binary: Path, count: int) -> Iterator[DistantBench]:
    authority = Certificate.make("authority")
    own = Certificate.make("server", authority)
    postgres = PostgresServer({**POSTGRES, "fsync": "on", "ssl": "on"})
    for name, file in {"ssl_cert_file": own.file, "ssl_key_file": own.key_file}.items():
        postgres.settings[name] = copy = shutil.copy(file, postgres.folder)
        shutil.chown(copy, postgres.folder.stat().st_uid)
    stores = {"ssl.keystore.location": own.with_key(), "ssl.truststore.location": authority.file}
    kafka = KafkaCluster({**BROKERS, **stores}, size=3, java_options=["-Xms1g", "-Xmx1g"])
    routes = {}
    for node in kafka.nodes:
        replicas, readers, proxied = free_port(), free_port(), free_port()
        routes[proxied] = readers
        direct = f"{node.settings['listeners']},REPLICAS://127.0.0.1:{replicas}"
        node.settings["listeners"] = f"{direct},READERS://127.0.0.1:{readers}"
        node.settings["advertised.listeners"] = f"{direct},READERS://127.0.0.1:{proxied}"
    brokers, port = [f"127.0.0.1:{proxied}" for proxied in routes], free_port()
    with closing(postgres), closing(kafka):
        start_both(postgres, kafka)
        yield DistantBench(
            postgres, kafka, binary, count, authority.file, port, brokers, {**routes, port: postgres.port}
        )


class Network:
    """The proxy. Its connections end when its round trip is changed."""

    def __init__(self, bench: DistantBench) -> None:
        self._routes = bench.routes
        self.process = self._spawn(0)

    def set_round_trip(self, milliseconds: int) -> None:
        self.close()
        self.process = self._spawn(milliseconds)

    def close(self) -> None:
        self.process.close()

    def _spawn(self, milliseconds: int) -> Process:
        routes = [f"{own}:{server}" for own, server in self._routes.items()]
        command = [sys.executable, "-I", delay_line.__file__, str(milliseconds), *routes]
        process = Process(command, scratch("proxy") / "log")
        process.wait_until(lambda: all(map(is_listening, self._routes)), "the proxy to listen")
        return process


@dataclass
class Measured:
    rows: int
    runs: Runs = field(default_factory=dict)
    round_trips: list[float] = field(default_factory=list)
    """While the readers ran."""
    proxy_cpu: dict[str, list[float]] = field(default_factory=dict)


def ping(session: Connection) -> float:
    """The milliseconds that an empty query takes."""
    began = time.monotonic()
    session.execute("")
    return (time.monotonic() - began) * 1000


def check_round_trip(session: Connection, wanted: int) -> None:
    """The shortest is the proxy's own. The others also wait for a core."""
    shortest = min(ping(session) for _ in range(50))
    if not wanted <= shortest <= wanted * 1.05 + 0.7:
        raise tools.BedError(
            f"the proxy gives a round trip of {shortest:.1f} ms in place of {wanted}\n  fix: use an idle machine"
        )


@contextmanager
def pinging(session: Connection, into: list[float]) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        into.append(ping(session))
        while not done.wait(0.2):
            into.append(ping(session))

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def measure(bench: DistantBench, scale: float, with_debezium: bool) -> str:
    results: dict[str, Measured] = {}
    with closing(Network(bench)) as network, ExitStack() as stack:
        connect = stack.enter_context(bench.worker()) if with_debezium else None
        for work in (work.scaled(scale) for work in NETWORK_WORKS):
            warm_ups = 0 if results else WARM_UPS
            with bench.prepared(work, warm_ups + bench.runs * len(ROUND_TRIPS)) as (database, publishers):
                for number in range(warm_ups):
                    note("Warming up three brokers, and Debezium: this run does not count")
                    turn = bench.readers(database, work, publishers.pop(), None if number else connect)
                    runs.record({name: read() for name, read in turn.items()}, work.rows, {})
                for round_trip in ROUND_TRIPS:
                    note(title := f"{work.title}, {round_trip} ms")
                    network.set_round_trip(round_trip)
                    turns = [bench.readers(database, work, publishers.pop(), connect) for _ in range(bench.runs)]
                    with psycopg.connect(bench.url(database), autocommit=True) as session:
                        check_round_trip(session, round_trip)
                        results[title] = take(turns, work.rows, network, session)
    return tables(results)


def take(turns: list[Readers], rows: int, network: Network, session: Connection) -> Measured:
    measured = Measured(rows)
    for readers in turns:
        turn = {}
        for name, read in readers.items():
            before = runs.cpu_seconds(network.process.pid)
            with pinging(session, measured.round_trips):
                turn[name] = read()
            measured.proxy_cpu.setdefault(name, []).append(runs.cpu_seconds(network.process.pid) - before)
        runs.record(turn, rows, measured.runs)
    return measured


def tables(results: Mapping[str, Measured]) -> str:
    def cpu(it: Measured, reader: str) -> str:
        return f"{median(it.proxy_cpu[reader]) / it.rows * 1e6:.1f}" if reader in it.proxy_cpu else ""

    compared = {title: (it.rows, it.runs) for title, it in results.items()}
    head = ["The proxy", "Median round trip", f"Its CPU seconds a million rows of {PRODUCT}", f"Of {DEBEZIUM}"]
    lines = [
        [title, f"{median(it.round_trips):.1f} ms", cpu(it, PRODUCT), cpu(it, DEBEZIUM)]
        for title, it in results.items()
    ]
    return "\n\n".join([report.rates(compared), report.costs(compared), report.table(head, lines)])
