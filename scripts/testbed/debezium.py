"""Real Debezium, in a Kafka Connect worker of one's own."""

import json
import secrets
import shutil
import signal
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from testbed import tools
from testbed.database import Database
from testbed.kafka import Kafka
from testbed.kafka_cluster import QUICK_START
from testbed.ports import free_port
from testbed.process import DEADLINE, Process, scratch
from testbed.tools import BedError

VERSION = "3.7.1.Final"
JDBC_SINK_VERSION = "3.5.0.Final"
JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"
FILE_SINK = "org.apache.kafka.connect.file.FileStreamSinkConnector"

Source = Literal["postgres", "mysql", "mariadb"]

TUNED: Mapping[str, str] = {
    "max.batch.size": "8192",
    "max.queue.size": "32768",
    "poll.interval.ms": "5",
    "producer.override.batch.size": str(512 << 10),
    "producer.override.compression.type": "lz4",
    "key.converter.schemas.enable": "false",
    "value.converter.schemas.enable": "false",
}
"""A connector's settings for top speed."""


def class_path(source: Source | None = "postgres", version: str = tools.KAFKA_VERSION) -> str:
    """Connect, its file sink and Debezium's connector. Connect leads, so that its own Kafka libraries are used."""
    connect = tools.jars(
        f"connect-{version}",
        "org.slf4j:slf4j-simple:1.7.36",
        f"org.apache.kafka:connect-runtime:{version}",
        f"org.apache.kafka:connect-json:{version}",
        "org.apache.kafka:connect-file:3.9.1",
    )
    parts = [str(Path(connect).with_name("slf4j-simple-1.7.36.jar")), connect]
    if source:
        parts.append(tools.jars(f"debezium-{source}-{VERSION}", f"io.debezium:debezium-connector-{source}:{VERSION}"))
    return ":".join(parts)


def jdbc_sink_plugins() -> Path:
    """A `plugin.path` with Debezium's JDBC sink. Its Jackson and Kafka libraries would clash with Connect's."""
    name = f"debezium-jdbc-{JDBC_SINK_VERSION}"
    jars = Path(tools.jars(name, f"io.debezium:debezium-connector-jdbc:{JDBC_SINK_VERSION}")).parent
    plugin = scratch("plugins") / name
    plugin.mkdir()
    for jar in jars.glob("*.jar"):
        if not jar.name.startswith(("jackson-core", "jackson-databind", "jackson-annotations", "kafka-", "connect-")):
            shutil.copy(jar, plugin)
    return plugin.parent


def postgres_connector(database: Database, name: str = "") -> dict[str, str]:
    """The settings of a connector whose topic prefix, slot and publication are `name`, or else the database's name."""
    name = name or database.name
    return {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": "127.0.0.1",
        "database.port": str(database.server.port),
        "database.user": database.name,
        "database.password": database.password,
        "database.dbname": database.name,
        "plugin.name": "pgoutput",
        "topic.prefix": name,
        "slot.name": name,
        "publication.name": name,
        "publication.autocreate.mode": "filtered",
        "key.converter": JSON_CONVERTER,
        "value.converter": JSON_CONVERTER,
    }


class Connect:
    """A distributed worker. Made stopped; `start`, or a `with` block, runs it.

    `settings` are the worker's, such as `exactly.once.source.support`. To measure speed, pass `java_options` too: the
    default ones favour a quick start.
    """

    process: Process

    def __init__(
        self,
        kafka: Kafka,
        settings: Mapping[str, object] | None = None,
        *,
        source: Source | None = "postgres",
        java_options: Sequence[str] = QUICK_START,
        version: str = tools.KAFKA_VERSION,
    ) -> None:
        self.kafka = kafka
        self.folder = scratch("connect")
        self.url = f"http://127.0.0.1:{free_port()}"
        self._java = [tools.java(), *java_options, "-Duser.timezone=UTC", "-cp", class_path(source, version)]
        self._group = f"connect-{secrets.token_hex(4)}"
        self.offsets_topic = f"{self._group}-offset"
        self.settings: dict[str, object] = {
            "bootstrap.servers": ",".join(kafka.brokers),
            "group.id": self._group,
            "listeners": self.url,
            "plugin.discovery": "service_load",
            "key.converter": JSON_CONVERTER,
            "value.converter": JSON_CONVERTER,
            "offset.flush.interval.ms": 1000,
            "offset.storage.partitions": 1,
            "status.storage.partitions": 1,
            "scheduled.rebalance.max.delay.ms": 0,
        }
        for store in ("config", "offset", "status"):
            self.settings[f"{store}.storage.topic"] = f"{self._group}-{store}"
            self.settings[f"{store}.storage.replication.factor"] = -1
        self.settings.update(settings or {})

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def running(self) -> bool:
        return hasattr(self, "process") and self.process.running

    def start(self) -> Self:
        file = self.folder / "worker.properties"
        file.write_text("".join(f"{name}={value}\n" for name, value in self.settings.items()))
        main = "org.apache.kafka.connect.cli.ConnectDistributed"
        self.process = Process([*self._java, main, file], self.folder / "log")
        self.process.wait_until(lambda: self._get("/health"), "Connect to start", 5 * DEADLINE)
        return self

    def stop(self) -> None:
        """A controlled shutdown, in which the connectors store their offsets."""
        if self.running:
            self.process.signal(signal.SIGTERM)
            self.process.wait()

    def create(self, name: str, config: Mapping[str, str]) -> None:
        """Makes a connector, or changes its settings, and waits until its task runs."""
        self.request("PUT", f"/connectors/{name}/config", dict(config))
        self._wait_for_task(name)

    def stop_connector(self, name: str) -> None:
        """Stops it and keeps its offsets, as before a take-over."""
        self.request("PUT", f"/connectors/{name}/stop")

        def stopped() -> bool:
            status = self._status(name)
            return bool(status) and status["connector"]["state"] == "STOPPED" and not status["tasks"]

        self.process.wait_until(stopped, f"the connector {name} to stop")

    def resume(self, name: str) -> None:
        self.request("PUT", f"/connectors/{name}/resume")
        self._wait_for_task(name)

    def delete(self, name: str) -> None:
        self.request("DELETE", f"/connectors/{name}")

    def check(self, name: str) -> None:
        """Fails, with Java's trace, if the connector or its task has."""
        self._status(name)

    def offsets(self, name: str) -> Any:
        return self.request("GET", f"/connectors/{name}/offsets")

    def request(self, method: str, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, {"Content-Type": "application/json"}, method=method)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(request, timeout=2 * DEADLINE) as answer:
                return json.loads(answer.read() or "null")
        except urllib.error.HTTPError as refusal:
            raise BedError(f"Connect answered {method} {path} with {refusal.read().decode()}") from None

    def close(self) -> None:
        if self.running:
            self.process.kill()
        self.kafka.delete_topics(*self.kafka.topics(self._group))
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _get(self, path: str) -> Any:
        """The answer, or None while there is none to be had."""
        try:
            return self.request("GET", path)
        except (BedError, OSError):
            return None

    def _status(self, name: str) -> Any:
        status = self._get(f"/connectors/{name}/status")
        for part in [status["connector"], *status["tasks"]] if status else []:
            if part["state"] == "FAILED":
                raise BedError(f"the connector {name} failed:\n{part.get('trace', '')[:6000]}")
        return status

    def _wait_for_task(self, name: str) -> None:
        def runs() -> bool:
            status = self._status(name)
            return bool(status) and any(task["state"] == "RUNNING" for task in status["tasks"])

        self.process.wait_until(runs, f"the connector {name} to run", 2 * DEADLINE)
