"""Kafka records as a consumer sees them, decoded by stock libraries and by none of the product's code."""

import base64
import datetime
import heapq
import io
import json
import math
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import confluent_kafka
import fastavro
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext


@dataclass(slots=True)
class Message:
    """`key` and `value` are None until a `Decoder` has filled them in, and stay so where the record has none."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    headers: dict[str, bytes]
    raw_key: bytes | None
    raw_value: bytes | None
    key: Any = None
    value: Any = None

    @staticmethod
    def of(record: confluent_kafka.Message) -> "Message":
        headers: Any = record.headers() or ()
        place = record.topic() or "", record.partition() or 0, record.offset() or 0
        return Message(*place, record.timestamp()[1], dict(headers), record.key(), record.value())

    @property
    def position(self) -> str:
        return self.headers["cdc.position"].decode()


class Decoder:
    """Reads JSON, and Avro through Confluent's deserializer. The registry is not looked for until Avro is met."""

    def __init__(self, registry_url: Callable[[], str]) -> None:
        self._registry_url = registry_url
        self._avro: tuple[SchemaRegistryClient, AvroDeserializer] | None = None

    def decode(self, message: Message) -> Message:
        """Fills in `key` and `value`. A key that is neither Avro nor a JSON object is given as text."""
        key, value = message.raw_key, message.raw_value
        if key is not None:
            if key.startswith(b"\0"):
                message.key = self._connect()[1](key, SerializationContext(message.topic, MessageField.KEY))
            else:
                message.key = _strict_json(key) if key.startswith(b"{") else key.decode(errors="backslashreplace")
        if value is not None:
            if "cdc.schema" in message.headers:
                schema = self._connect()[0].get_schema(int(message.headers["cdc.schema"])).schema_str
                message.value = fastavro.schemaless_reader(io.BytesIO(value), json.loads(schema or ""), None)
            elif value.startswith(b"\0"):
                message.value = self._connect()[1](value, SerializationContext(message.topic, MessageField.VALUE))
            else:
                message.value = _strict_json(value)
        return message

    def _connect(self) -> tuple[SchemaRegistryClient, AvroDeserializer]:
        if not self._avro:
            registry = SchemaRegistryClient({"url": self._registry_url()})
            self._avro = registry, AvroDeserializer(registry)
        return self._avro


def _strict_json(text: bytes) -> Any:
    def refuse(word: str) -> None:
        raise ValueError(f"{word} is not JSON")

    return json.loads(text.decode(), parse_constant=refuse)


def in_log_order(messages: Iterable[Message]) -> list[Message]:
    """Interleaves partitions by position. Each keeps its own order, so a message out of place stays out of place."""
    partitions: dict[tuple[str, int], list[Message]] = defaultdict(list)
    for message in messages:
        partitions[message.topic, message.partition].append(message)
    queues = (partitions[at] for at in sorted(partitions))
    return list(heapq.merge(*queues, key=lambda message: message.headers.get("cdc.position", b"")))


def plain(value: Any) -> Any:
    """A decoded Avro value in the form that the JSON encoding gives it, so that one expectation serves both."""
    match value:
        case dict():
            return {name: plain(field) for name, field in value.items()}
        case list():
            return [plain(element) for element in value]
        case bytes():
            return base64.b64encode(value).decode()
        case Decimal():
            return format(value, "f")
        case datetime.datetime() | datetime.time():
            return value.isoformat(timespec="microseconds").replace("+00:00", "Z")
        case datetime.date() | uuid.UUID():
            return str(value)
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case _:
            return value
