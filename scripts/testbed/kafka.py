"""The use of a running Kafka cluster: topics, and the records in them."""

import functools
import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType
from confluent_kafka.cimpl import NewPartitions, NewTopic

from testbed.messages import Message
from testbed.process import DEADLINE, wait_until

Offsets = dict[tuple[str, int], int]
"""An offset for each topic and partition."""

# Clients complain at length about brokers that a test has stopped on purpose.
_client_log = logging.getLogger("testbed.kafka")
_client_log.addHandler(logging.NullHandler())
_client_log.propagate = False


@dataclass
class Kafka:
    """A cluster that is running. It has no means to break it: those are `KafkaCluster`'s."""

    brokers: list[str]

    def client_settings(self) -> dict[str, Any]:
        return {
            "bootstrap.servers": ",".join(self.brokers),
            "logger": _client_log,
            "reconnect.backoff.max.ms": 500,
            "allow.auto.create.topics": False,
        }

    @functools.cached_property
    def admin(self) -> AdminClient:
        return AdminClient(self.client_settings())

    def consumer(self, settings: Mapping[str, Any] | None = None) -> Consumer:
        """A `read_committed` consumer that stores no offsets. The caller closes it."""
        defaults = {
            "group.id": "testbed",
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 20,
            "fetch.error.backoff.ms": 20,
            "fetch.queue.backoff.ms": 20,
            "receive.message.max.bytes": 500_000_000,
        }
        return Consumer({**self.client_settings(), **defaults, **(settings or {})})

    def topics(self, prefix: str = "") -> dict[str, int]:
        """The topics whose names begin so, in order, with their partition counts."""
        found = self.admin.list_topics(timeout=DEADLINE).topics
        return {name: len(found[name].partitions) for name in sorted(found) if name.startswith(prefix)}

    def topic_config(self, topic: str) -> dict[str, str]:
        [answer] = self.admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)]).values()
        return {name: entry.value for name, entry in answer.result(DEADLINE).items()}

    def create_topic(self, topic: str, partitions: int = 1, config: Mapping[str, str] | None = None) -> None:
        self.admin.create_topics([NewTopic(topic, partitions, config=dict(config or {}))])[topic].result(DEADLINE)
        wait_until(lambda: self.topics(topic).get(topic) == partitions, f"the topic {topic}")

    def create_topics(self, topics: Iterable[str]) -> None:
        """Makes many at once, each with one partition."""
        answers = self.admin.create_topics([NewTopic(topic, 1) for topic in topics])
        for answer in answers.values():
            answer.result(DEADLINE)
        wait_until(lambda: self.topics().keys() >= answers.keys(), "the new topics")

    def add_partitions(self, topic: str, total: int) -> None:
        self.admin.create_partitions([NewPartitions(topic, total)])[topic].result(DEADLINE)
        wait_until(lambda: self.topics(topic).get(topic) == total, f"the new partitions of {topic}")

    def delete_topics(self, *topics: str) -> None:
        if topics:
            for answer in self.admin.delete_topics(list(topics)).values():
                answer.result(DEADLINE)
            wait_until(lambda: self.topics().keys().isdisjoint(topics), f"the deletion of {topics}")

    def end_offsets(self, topics: Iterable[str]) -> Offsets:
        """Where each partition ends, open transactions included. A topic that does not exist has no partitions."""
        wanted = set(topics)
        ends: Offsets = {}

        def answered() -> bool:
            counts = {topic: count for topic, count in self.topics().items() if topic in wanted}
            asked = {TopicPartition(topic, n): OffsetSpec.latest() for topic in counts for n in range(counts[topic])}
            if not asked:
                return True
            answers = self.admin.list_offsets(asked, isolation_level=IsolationLevel.READ_UNCOMMITTED)
            try:
                ends.update({(at.topic, at.partition): end.result(DEADLINE).offset for at, end in answers.items()})
            except KafkaException:  # A partition has no leader just after it is made, and during an election.
                return False
            return True

        wait_until(answered, f"the end offsets of {sorted(wanted)}")
        return ends

    def scan(
        self, *topics: str, committed: bool = True, settle: bool = True, start: Offsets | None = None
    ) -> Iterator[Message]:
        """Every record that the topics hold now, undecoded, and in order within each partition.

        A commit becomes visible a moment after the producer is told of it, so this waits for the end of each
        transaction that is open now. `settle=False` stops in front of one instead, such as a killed publisher leaves.
        """
        start = start or {}
        ends = {at: end for at, end in self.end_offsets(topics).items() if end > start.get(at, 0)}
        if not ends:
            return
        isolation = "read_committed" if committed else "read_uncommitted"
        consumer = self.consumer({"isolation.level": isolation, "enable.partition.eof": True})
        try:
            for topic in {topic for topic, _ in ends}:
                consumer.list_topics(topic, timeout=DEADLINE)
            consumer.assign([TopicPartition(*at, start.get(at, OFFSET_BEGINNING)) for at in ends])
            deadline = time.monotonic() + DEADLINE
            while ends:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"waited {DEADLINE:g} s to read up to {ends}: is a transaction left open?")
                for record in consumer.consume(2000, 0.005):
                    at, offset = (record.topic() or "", record.partition() or 0), record.offset() or 0
                    error = record.error()
                    if error and error.code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(error)
                    if at not in ends:
                        continue
                    if offset >= ends[at] or (error and not settle):
                        del ends[at]
                    elif not error:
                        yield Message.of(record)
                        deadline = time.monotonic() + DEADLINE
        finally:
            consumer.close()

    def read(self, *topics: str, committed: bool = True, settle: bool = True) -> list[Message]:
        """What `scan` gives, by topic, partition and offset."""
        records = self.scan(*topics, committed=committed, settle=settle)
        return sorted(records, key=lambda record: (record.topic, record.partition, record.offset))
