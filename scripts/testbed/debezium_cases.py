"""The inputs in tests/debezium, and the comparison of our messages for them with Debezium's.

Messages are compared as text, after clocks and the deliberate differences have been taken out of both.
"""

import base64
import gzip
import io
import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import fastavro
from confluent_kafka.schema_registry import SchemaRegistryClient

from testbed import debezium, tools
from testbed.apicurio import converter_jars
from testbed.database import Database
from testbed.kafka import Kafka
from testbed.kafka_cluster import QUICK_START
from testbed.messages import Message
from testbed.mysql import MysqlDatabase
from testbed.process import scratch
from testbed.publisher import Publisher

FOLDER = tools.CHECKOUT / "tests/debezium"
RECORDED = FOLDER / "recorded.jsonl.gz"
CASES: Mapping[str, Mapping[str, str]] = tomllib.loads((FOLDER / "connectors.toml").read_text())

AnyPublisher = TypeVar("AnyPublisher", bound=Publisher)


@dataclass(frozen=True)
class Seen:
    """A message, with `<db>` for the database's name."""

    case: str
    topic: str
    partition: int
    key: str | None
    value: str | None
    headers: dict[str, str]


def create_tables(database: Database) -> None:
    database.admin("create extension citext; create extension hstore; create extension ltree; create extension isn")
    # Debian has no pgvector. Both programs go by a type's name and its text, so these stand in for its types.
    for name in ("vector", "halfvec", "sparsevec"):
        database.admin(f"""
            create type {name};
            create function {name}_in(cstring) returns {name} language internal strict immutable as 'textin';
            create function {name}_out({name}) returns cstring language internal strict immutable as 'textout';
            create type {name} (input = {name}_in, output = {name}_out, like = text)
        """)
    database.psql((FOLDER / "tables.sql").read_text())


def make_changes(database: Database) -> None:
    database.psql((FOLDER / "changes.sql").read_text())


def connector(database: Database, case: str) -> dict[str, str]:
    name = f"{database.name}_{case}"
    own = {key: value.replace("<name>", name) for key, value in CASES[case].items()}
    return {**debezium.postgres_connector(database, name), **own}


def in_place_of(database: Database, kafka: Kafka, name: str, config: Mapping[str, str]) -> Publisher:
    """A publisher that runs on a connector's JSON. Its own file, beside that, has only what a worker's would."""
    publisher = Publisher(database, kafka, {"name": name, "reader.url": None, "reader.mode": None})
    publisher.settings["reader"]["slot"] = config["slot.name"]  # For the test bed's own waits.
    return run_on(publisher, config)


def run_on(publisher: AnyPublisher, config: Mapping[str, str]) -> AnyPublisher:
    publisher.config = publisher.config.with_name("connector.json")
    publisher.config.write_text(json.dumps({"name": publisher.name, "config": config}, indent=2))
    return publisher


def publisher_for(database: Database, kafka: Kafka, case: str) -> Publisher:
    config, name = connector(database, case) | converters(case), f"{database.name}_{case}"
    own = dict.fromkeys(["slot.name", "publication.name"], f"{name}_ours")
    return in_place_of(database, kafka, name, config | own)


def converters(case: str) -> dict[str, str]:
    """Those that the publisher has in place of Debezium's."""
    keys = ["key.converter", "value.converter"] if is_avro(case) else []
    return dict.fromkeys(keys, "io.confluent.connect.avro.AvroConverter")


def is_avro(case: str) -> bool:
    return case.startswith("avro")


def read_theirs(database: Database | MysqlDatabase, kafka: Kafka, case: str) -> list[Seen]:
    messages = _read(database, kafka, case)
    if not is_avro(case):
        return _seen(database, case, messages, bytes.decode)
    parts = list({part for message in messages for part in (message.raw_key, message.raw_value) if part})
    folder = scratch("avro")
    (folder / "json").write_bytes(b"\n".join(parts))
    program = Path(__file__).with_name("ToAvro.java")
    class_path = f"{debezium.class_path()}:{converter_jars()}"
    tools.run(tools.java(), *QUICK_START, "-cp", class_path, program, folder / "json", folder / "avro")
    lines = (line.split(b" ", 1) for line in (folder / "avro").read_bytes().splitlines())
    texts = [_avro_text(schema.decode(), base64.b64decode(datum)) for datum, schema in lines]
    return _seen(database, case, messages, dict(zip(parts, texts, strict=True)).__getitem__)


def read_ours(publisher: Publisher, case: str) -> list[Seen]:
    messages = _read(publisher.database, publisher.kafka, case)
    if not is_avro(case):
        return _seen(publisher.database, case, messages, bytes.decode)
    registry = SchemaRegistryClient({"url": publisher.registry_url()})

    def text(framed: bytes) -> str:
        return _avro_text(registry.get_schema(int.from_bytes(framed[:5])).schema_str or "", framed[5:])

    return _seen(publisher.database, case, messages, text)


def _avro_text(schema: str, datum: bytes) -> str:
    """The schema with its properties in their order, and the datum. Bytes in which no clock shows are there too."""
    parsed = json.loads(schema)
    decoded = fastavro.schemaless_reader(io.BytesIO(datum), parsed, None)
    exact = datum.hex() if parsed["name"] == "Key" else None
    return json.dumps([parsed, decoded, exact], separators=(",", ":"), default=repr)


def _read(database: Database | MysqlDatabase, kafka: Kafka, case: str) -> list[Message]:
    prefix = f"{database.name}_{case}"
    return kafka.read(
        *(name for name in kafka.topics() if name.startswith(f"{prefix}.") or name.endswith(f".{prefix}"))
    )


def _seen(
    database: Database | MysqlDatabase, case: str, messages: list[Message], as_text: Callable[[bytes], str]
) -> list[Seen]:
    def text(raw: bytes | None, as_text: Callable[[bytes], str] = as_text) -> str | None:
        return None if raw is None else as_text(raw).replace(database.name, "<db>")

    def seen(message: Message) -> Seen:
        headers = ((name, text(value, bytes.decode)) for name, value in message.headers.items())
        theirs = {name: value for name, value in headers if value is not None and not name.startswith("cdc.")}
        topic = message.topic.replace(database.name, "<db>")
        return Seen(case, topic, message.partition, text(message.raw_key), text(message.raw_value), theirs)

    return [seen(message) for message in messages]


def record(messages: list[Seen], file: Path = RECORDED) -> None:
    lines = "".join(json.dumps(asdict(message)) + "\n" for message in messages)
    file.write_bytes(gzip.compress(lines.encode(), mtime=0))


def recorded(file: Path = RECORDED) -> list[Seen]:
    return [Seen(**json.loads(line)) for line in gzip.decompress(file.read_bytes()).splitlines()]


def differences(theirs: list[Seen], ours: list[Seen], *, same_log: bool) -> Iterator[str]:
    """`same_log` says that both read one database, so that positions, commit times and partitions are equal too."""
    expected, found = _by_key(theirs, same_log), _by_key(ours, same_log)
    for place in sorted(expected.keys() | found.keys(), key=str):
        want, got = expected[place], found[place]
        if len(want) != len(got):
            yield f"{place[0]}, key {str(place[1])[-200:]}: Debezium has {len(want)} messages, and we have {len(got)}"
        for a, b in zip(want, got, strict=False):
            if a != b:
                at = next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
                start = max(at - 120, 0)
                yield f"{place[0]}:\n  Debezium: {a[start : at + 160]}\n  we:       {b[start : at + 160]}"


def _by_key(messages: list[Seen], same_log: bool) -> dict[tuple[str, str | None], list[str]]:
    """Messages of one key keep their order, whatever the partitions. Those without a key may lie anywhere."""
    keyed: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    streamed = (re.search(r'"snapshot":"false".*?"txId":(\d+)', message.value or "") for message in messages)
    first = min((int(found[1]) for found in streamed if found), default=0)
    for message in map(_without_lost_data, messages):
        parts = [message.value or "tombstone", *(f"{name}={value}" for name, value in sorted(message.headers.items()))]
        if f'"txId":{first},' in parts[0]:
            # Debezium knows of no commit before its first, and the publisher has been started again in between.
            parts[0] = re.sub(r'"sequence":"\[[^,]*', '"sequence":"[', parts[0])
        # A CloudEvent has the sequence twice.
        parts[0] = re.sub(r'(;sequence:|"iodebeziumsequence":")\[[^,]*', r"\1[", parts[0])
        if same_log and message.key is not None:
            parts.append(f"partition {message.partition}")
        is_snapshot = re.search(r'"(__|iodebezium)?op":"r"', parts[0]) is not None or message.case == "plainevents"
        key = message.key and _without_clocks(message.key, same_log)
        keyed[message.topic, key].append(_without_clocks(" ".join(parts), same_log and not is_snapshot))
    for (topic, key), texts in keyed.items():
        if key is None:
            texts.sort()
        if "heartbeat" in topic:
            texts[:] = sorted(set(texts))
    return keyed


def _without_clocks(text: str, same_log: bool) -> str:
    # The time of processing comes last in an envelope, in an unwrapped row and in a heartbeat.
    text = re.sub(r'"ts_ms":\d+,"ts_us":\d+,"ts_ns":\d+\}|"__ts_ms":\d+|\{"ts_ms":\d+\}', "<now>", text)
    text = re.sub(r"(runId=(\{.*?payload\":\")?)[0-9a-f-]{36}", r"\1<run>", text)
    # A copy in chunks does not know which of its rows are the first and the last.
    text = re.sub(r'"snapshot":"(first|last)\w*"', '"snapshot":"true"', text)
    text = re.sub(r'"iodebeziumsnapshot":"(first|last)\w*"', '"iodebeziumsnapshot":"true"', text)
    if not same_log:
        text = re.sub(
            r'"(time|iodebezium(ts[mun]s|txId|lsn|file|pos|gtid|thread|serverid))":("[^"]*"|null)', r'"\1":<log>', text
        )
        text = re.sub(r'"id":"name:.*?","source"|"iodebeziumsequence":"\[.*?\]"', "<log>", text)
        text = re.sub(r'"(ts_[mun]s|txId|lsn|__source_ts_ms|__position)":(\d+|null)', r'"\1":<log>', text)
        text = re.sub(r'"id":"\d+:\d+"|"sequence":"\[.*?\]"', "<log>", text)
    return text


def _without_lost_data(message: Seen) -> Seen:
    """Takes out what Debezium leaves out or loses, and the publisher does not."""
    if message.topic.endswith(".others") and message.value:
        return replace(
            message,
            value=_without(message.value, "nm", "i", "m", *([] if message.case == "strings" else ["c", "at", "q"])),
        )
    if message.topic.endswith("avro.public.shapes") and message.value:
        # Nothing is lost here: a map has changed its order on the way from JSON to Avro.
        return replace(message, value=re.sub(r'("closed":"\w+"),("type":"path")', r"\2,\1", message.value))
    if message.topic.endswith("typed.public.numbers") and message.value:
        # Nor here: Debezium's snapshots give a `numeric` without limits another length than its stream does.
        streamed = '.length":"131089","__debezium.source.column.scale":"0"'
        return replace(message, value=message.value.replace('.length":"0"', streamed))
    if message.topic.endswith(".extremes") and message.value:
        return replace(message, value=_without(message.value, "grid"))
    return message


def _without(value: str, *columns: str) -> str:
    whole: Any = json.loads(value)
    for row in whole["schema"]["fields"][:2]:
        row["fields"] = [field for field in row["fields"] if field["field"] not in columns]
    whole["payload"]["after"] = {
        name: datum for name, datum in whole["payload"]["after"].items() if name not in columns
    }
    return json.dumps(whole, separators=(",", ":"))
