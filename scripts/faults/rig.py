"""A publisher between a database and Kafka, with a proxy on each side, and a consumer that watches it work."""

import random
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from confluent_kafka import OFFSET_END, TopicPartition

from faults.source import KEYED, KEYLESS, QUIET, Server, Source
from testbed import Kafka, KafkaCluster, Publisher
from testbed.kafka_proxy import KafkaProxy
from testbed.proxy import Proxy

PATIENCE = 120.0
"""Seconds in which the publisher has to get over any fault."""


@dataclass(frozen=True)
class Plan:
    store: str = "kafka"
    snapshot: str | None = None
    """The method, or None for the stream alone."""
    brokers: int = 1
    delivery: str = "guaranteed"
    backlog_step: str = "256MiB"
    """A small one has PostgreSQL's backlog read through SQL after most faults."""
    partitions: int = 3
    """Of each topic. With many, messages wait outside Kafka's client, and are sent by partition."""
    batch_bytes: int | None = None
    """A small size puts several batches of a partition under way at once."""

    def settings(self) -> dict[str, Any]:
        return {
            "checkpoint.store": self.store,
            "connector.delivery": self.delivery,
            "connector.partitions": self.partitions,
            **({"connector.properties": {"batch.size": str(self.batch_bytes)}} if self.batch_bytes else {}),
            "reader.mode": "full" if self.snapshot else "realtime",
            "reader.backlog_step": self.backlog_step,
            # Small and slow, so that a copy lasts through many faults.
            "snapshot": {"method": self.snapshot or "chunks", "chunk_rows": 40, "max_rows_per_second": 400},
            "retry.max_backoff": "500ms",
        }


class Rig(ABC):
    """What a fault acts on: two instances of a service, which reach Kafka and their database through proxies."""

    publisher: Publisher
    spare: Publisher
    at_work: str
    """What an instance logs when it has started."""

    def __init__(self, stack: ExitStack, server: Server, kafka: Kafka, plan: Plan, seed: int) -> None:
        self.server = server
        self.kafka = kafka
        self.plan = plan
        self.chance = random.Random(seed)
        self.to_kafka = stack.enter_context(KafkaProxy(kafka))
        self.to_database = stack.enter_context(Proxy(server.port))
        self.waits: list[float] = []
        """The seconds that each `await_progress` took."""

    @abstractmethod
    def await_progress(self) -> None:
        """Waits until a change that is made from now on has passed through the service."""

    @abstractmethod
    def end_a_session(self) -> None:
        """Has the server end one of the service's sessions, as an administrator would."""

    @property
    def logs(self) -> str:
        return f"{self.publisher.log}\nThe other instance:\n{self.spare.log}"

    @property
    def cluster(self) -> KafkaCluster:
        assert isinstance(self.kafka, KafkaCluster), "only a private cluster may be broken"
        return self.kafka

    def pause(self, longest: float, shortest: float = 0) -> None:
        time.sleep(self.chance.uniform(shortest, longest))

    def start(self, publisher: Publisher | None = None) -> None:
        (publisher or self.publisher).start(wait=False)

    def swap(self) -> None:
        self.publisher, self.spare = self.spare, self.publisher


class PublisherRig(Rig):
    at_work = "streaming"

    def __init__(
        self, stack: ExitStack, source: Source, kafka: Kafka, plan: Plan, seed: int, env: Mapping[str, str]
    ) -> None:
        super().__init__(stack, source.server, kafka, plan, seed)
        self.source = source
        route = {"reader.url": self.to_database.reroute(source.url), "connector.brokers": self.to_kafka.brokers}
        self.publisher, self.spare = (
            stack.enter_context(source.publisher(kafka, {**plan.settings(), **route})) for _ in range(2)
        )
        self.publisher.env.update(env)
        self.spare.env.update(env)
        self._watcher = stack.enter_context(closing(kafka.consumer({"fetch.wait.max.ms": 200})))
        self._watching = False

    def end_a_session(self) -> None:
        self.source.end_a_session(self.chance.choice)

    def await_progress(self) -> None:
        """Waits until a message that is written from now on has been committed. Where the plan has snapshots it is a
        copied row, and if no copy is left to do, one is asked for."""
        began, asked = time.time() * 1000, 0.0

        def published() -> bool:
            nonlocal asked
            records = self._watcher.consume(100_000, 0.02) if self._watch() else []
            fresh = [record for record in records if not record.error() and record.timestamp()[1] > began]
            if not self.plan.snapshot or any(b"snapshot" in (record.value() or b"")[:16] for record in fresh):
                return bool(fresh)
            if fresh and fresh[-1].timestamp()[1] > max(began + 1000, asked + 3000):
                table = self.chance.choice([table for table in (*KEYED, KEYLESS) if table != QUIET])
                self.publisher.run("snapshot", f"*.{table}", code=None)
                asked = time.time() * 1000
            return False

        self.publisher.wait_until(published, "the publisher to publish again", PATIENCE)
        self.waits.append(time.time() - began / 1000)

    def _watch(self) -> bool:
        if not self._watching and len(topics := self.kafka.topics(self.publisher.name)) >= len(KEYED) + 1:
            numbers = range(self.plan.partitions)
            self._watcher.assign([TopicPartition(topic, n, OFFSET_END) for topic in topics for n in numbers])
            self._watching = True
        return self._watching
