"""Compares what a consumer reads with the database's ledger and tables. It knows the product only from its manual."""

import functools
import hashlib
import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import fastavro
from confluent_kafka.schema_registry import SchemaRegistryClient

from faults.source import KEYLESS, QUIET, Entry, Row
from testbed import Message
from testbed.tally import Tally, tally

UNSENT = "unsent"
"""Stands for the digest of a value that a message lists as absent."""


class Seen(NamedTuple):
    """One message."""

    table: str
    partition: int
    position: str
    op: str
    id: int
    row: Row | None


@dataclass
class Verdict:
    changes: Tally
    copied: int = 0
    flaws: Counter[str] = field(default_factory=Counter)
    """What else is wrong, and how often."""
    examples: dict[str, object] = field(default_factory=dict)

    def note(self, flaw: str, example: object) -> None:
        self.flaws[flaw] += 1
        self.examples.setdefault(flaw, example)

    @property
    def is_exact(self) -> bool:
        return self.changes.is_exact and not self.flaws

    def __str__(self) -> str:
        flaws = [f"\n    {count:,} times: {flaw}, such as {self.examples[flaw]}" for flaw, count in self.flaws.items()]
        return f"{self.changes}; {self.copied:,} rows copied" + "".join(flaws)


def read(messages: Iterable[Message], registry_url: str) -> Iterator[Seen]:
    """Confluent's deserializer would take several times as long as the Avro library under it."""
    registry = SchemaRegistryClient({"url": registry_url})

    @functools.cache
    def schema(frame: bytes) -> Any:
        return fastavro.parse_schema(json.loads(registry.get_schema(int.from_bytes(frame)).schema_str or ""))

    for message in messages:
        datum = io.BytesIO(message.raw_value or b"")
        value: Any = fastavro.schemaless_reader(datum, schema(datum.read(5)), None)
        image, row = value["after"] or value["before"] or {"id": -1}, None
        if value["after"]:
            digest = image["body"] and hashlib.md5(image["body"].encode()).hexdigest()
            row = Row(image["stamp"], image["amount"], UNSENT if "after.body" in value["absent"] else digest)
        yield Seen(value["table"].split(".")[1], message.partition, message.position, value["op"], image["id"], row)


def without_repeats(seen: Iterable[Seen]) -> Iterator[Seen]:
    """As the manual tells the consumers of an at-least-once publisher to."""
    highest: dict[tuple[str, int], str] = {}
    for message in seen:
        if message.position > highest.get(message[:2], ""):
            highest[message[:2]] = message.position
            yield message


def check(
    ledger: Sequence[Entry],
    tables: Mapping[str, Iterable[tuple[int, Row]]],
    seen: Sequence[Seen],
    *,
    began_by: int,
    copied: bool,
) -> Verdict:
    """`began_by` is a commit by which the publisher had begun: it may leave out earlier ones, up to its first.
    `copied` says that it was to copy the rows that were there before."""
    changes = [message for message in seen if message.op in ("insert", "update", "delete")]
    commit_of = {_identity(entry): entry.commit for entry in ledger if entry.row}
    first = min([began_by + 1, *(commit_of.get(_identity(message), began_by + 1) for message in changes)])
    made = (entry for entry in ledger if entry.commit >= first)
    verdict = Verdict(tally(map(_identity, made), ((message[:2], _identity(message)) for message in changes)))
    verdict.copied = sum(message.op == "snapshot" for message in seen)
    check_positions(seen, verdict)
    check_histories(ledger, seen, verdict)
    _check_replay(tables, seen, [] if copied else [entry for entry in ledger if entry.commit < first], verdict)
    return verdict


def _identity(change: Entry | Seen) -> tuple[object, ...]:
    return change.table, change.op, change.id, change.row and change.row[:2]


def check_positions(seen: Iterable[Seen], verdict: Verdict) -> None:
    last: dict[tuple[str, int], str] = {}
    for message in seen:
        if message.position <= last.get(message[:2], ""):
            verdict.note("a position did not rise", message)
        last[message[:2]] = message.position


def check_histories(ledger: Iterable[Entry], seen: Iterable[Seen], verdict: Verdict) -> None:
    """Every row that is published is one that the table had, and none is older than its key's last."""
    states = {
        (entry.table, entry.id, entry.row.stamp): (line, entry.row) for line, entry in enumerate(ledger) if entry.row
    }
    latest: dict[tuple[str, int], int] = {}
    for message in seen:
        if not message.row:
            continue
        key = message.table, message.id
        line, row = states.get((*key, message.row.stamp), (-1, None))
        may_lack_body = message.row.digest == UNSENT and message.op != "snapshot"
        if not row or message.row != (row._replace(digest=UNSENT) if may_lack_body else row):
            verdict.note("a row was published that the table never had", message)
        elif message.table != KEYLESS and line < latest.get(key, -1):
            verdict.note("a key went back to an older value", message)
        else:
            latest[key] = line


def _check_replay(
    tables: Mapping[str, Iterable[tuple[int, Row]]], seen: Iterable[Seen], before: Iterable[Entry], verdict: Verdict
) -> None:
    """Replays each partition by itself, on top of the rows from `before`, and compares the outcome with the tables."""
    earlier = {(entry.table, _key(entry)): entry.row for entry in before}
    partitions: dict[tuple[str, int], dict[object, Row]] = defaultdict(dict)
    for message in seen:
        rows, key = partitions[message[:2]], _key(message)
        was = rows.pop(key, None) or earlier.pop((message.table, key), None)
        if message.op == "truncate":
            rows.clear()
        elif message.row:
            rows[key] = message.row._replace(digest=was.digest) if was and message.row.digest == UNSENT else message.row
            if was and message.table in (QUIET, KEYLESS):
                verdict.note("a row that never changed was published twice", message)
    replayed = Counter((table, key, row) for (table, _), rows in partitions.items() for key, row in rows.items())
    replayed.update((table, key, row) for (table, key), row in earlier.items() if row)
    actual: Counter[tuple[str, object, Row]] = Counter(
        (table, (key, row.stamp) if table == KEYLESS else key, row) for table in tables for key, row in tables[table]
    )
    for missing in actual - replayed:
        verdict.note("replaying the topics does not give a row of the table", missing)
    for extra in replayed - actual:
        verdict.note("replaying the topics gives a row that the table does not have", extra)


def _key(change: Entry | Seen) -> object:
    """The table without a key is only added to, so each of its rows is one by itself."""
    return (change.id, change.row.stamp) if change.table == KEYLESS and change.row else change.id
