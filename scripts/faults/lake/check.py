"""Judges a lake against the source's ledger. It uses none of the product's code."""

import hashlib
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from posixpath import basename
from typing import Any

from faults.lake.layouts import Lake
from faults.lake.reader import Reader
from faults.lake.workload import COPIED
from faults.source import Entry, Row
from faults.target.check import Sums, Tables, history
from faults.target.workload import NOTES, TABLES
from testbed.lake import LakeTable, clickhouse_rows, duckdb_rows, pyiceberg_rows, spark_rows
from testbed.lake.readers import Rows

Engine = Callable[[LakeTable, Sequence[str]], Rows]
ENGINES: dict[str, Engine] = {
    "duckdb": duckdb_rows,
    "pyiceberg": pyiceberg_rows,
    "clickhouse": clickhouse_rows,
    "spark": spark_rows,
}
COLUMNS = ["id", "stamp", "amount", "body"]
TORN, MISSING, EXTRA = "a snapshot is no state of the source", "a row is missing", "a row is one too many"


@dataclass
class Verdict:
    changes: int
    commits: int
    counts: Counter[str] = field(default_factory=Counter)
    """What was looked at."""
    expired_unread: int = 0
    orphans: int = 0
    """A dead writer's request can make a file after the next writer has looked for them, so they are no flaw."""
    engines: set[str] = field(default_factory=set)
    flaws: Counter[str] = field(default_factory=Counter)
    examples: dict[str, object] = field(default_factory=dict)

    def note(self, flaw: str, examples: Iterable[object]) -> None:
        for example in examples:
            self.flaws[flaw] += 1
            self.examples.setdefault(flaw, example)

    def compare(self, engine: str, table: str, wanted: Counter[Any], found: Counter[Any]) -> None:
        self.engines.add(engine)
        self.note(MISSING, (f"{row} of {table} in {engine}" for row in (wanted - found).elements()))
        self.note(EXTRA, (f"{row} of {table} in {engine}" for row in (found - wanted).elements()))

    @property
    def is_exact(self) -> bool:
        return bool(self.changes and self.engines and all(self.counts.values()) and not self.flaws)

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {what}" for what, count in self.counts.items())
        flaws = [f"\n    {count:,} times: {flaw}, such as {self.examples[flaw]}" for flaw, count in self.flaws.items()]
        return (
            f"{self.changes:,} changes in {self.commits:,} transactions; {counts} checked, {self.expired_unread:,} "
            f"expired unread, {self.orphans:,} orphans left; read with {', '.join(sorted(self.engines))}"
        ) + "".join(flaws)


def judge_states(verdict: Verdict, table: str, seen: Sequence[Sums], states: Sequence[Sums]) -> None:
    """Each of `seen` has to be among the states that the source's table had, in their order."""
    places, latest = defaultdict(list), 0
    for place, state in enumerate([Sums(), *states]):
        places[state].append(place)
    for state in seen:
        if state not in places:
            verdict.note(TORN, [f"{table}: {state} after commit {latest}"])
        elif places[state][-1] < latest:
            verdict.note("a snapshot is out of order", [f"{table}: commit {places[state][-1]} after commit {latest}"])
        else:
            latest = places[state][bisect_left(places[state], latest)]


def check(ledger: Sequence[Entry], source: Tables, lake: Lake, reader: Reader, engines: Sequence[str]) -> Verdict:
    states = history(ledger)
    verdict = Verdict(sum(entry.table in COPIED for entry in ledger), len(states))
    reader.read_the_rest()
    verdict.note("a read failed", reader.failures)
    for name in COPIED:
        table, entries = lake.table(name), [it for it in ledger if it.table == name and not _is_first_half(it)]
        if lake.layout.is_iceberg:
            seen = [state for _, state in sorted(reader.seen[name].items()) if state]
            verdict.counts["snapshots"] += len(seen)
            verdict.expired_unread += max(reader.seen[name], default=0) - len(seen)
            verdict.orphans += len(_orphans(table, reader.list_files(f"public/{name}")))
        if lake.layout.is_mirror:
            judge_states(verdict, name, seen, [state[TABLES.index(name)] for state in states])
        elif lake.layout.is_iceberg:
            judge_states(verdict, name, [Sums(state.rows) for state in seen], _changes_so_far(entries))
        for engine in engines:
            if lake.layout.is_mirror:
                found = Counter((key, _row(*row)) for key, *row in ENGINES[engine](table, COLUMNS))
                verdict.compare(engine, name, Counter(source[name]), found)
            elif lake.layout.is_iceberg or engine != "pyiceberg":
                _judge_changes(verdict, engine, table, entries)
    if not lake.layout.is_iceberg:
        files = reader.list_files("public")
        verdict.counts["files"] = len(files)
        verdict.note("a file went or changed", reader.files.items() - files.items())
    own = reader.list_files("_cdc")
    verdict.orphans += sum("/staging/" in path for path in own)
    verdict.note("the target has left a warning", [path for path in own if "/warnings/" in path])
    return verdict


def _is_first_half(entry: Entry) -> bool:
    """The ledger has a note's new id as a delete and an insert. Since that table has no key, it is one update."""
    return entry.table == "notes" and entry.op == "delete" and entry.id < NOTES


def _changes_so_far(entries: Iterable[Entry]) -> list[Sums]:
    """How many rows a history has after each commit."""
    return [Sums(count) for count in {entry.commit: count for count, entry in enumerate(entries, 1)}.values()]


def _orphans(table: LakeTable, paths: Iterable[str]) -> set[str]:
    """The target's files that no snapshot reaches."""
    loaded = table.load()
    manifests = {it.manifest_path: it for snapshot in loaded.snapshots() for it in snapshot.manifests(loaded.io)}
    reached = [*manifests, *(snapshot.manifest_list for snapshot in loaded.snapshots())]
    reached += [entry.data_file.file_path for it in manifests.values() for entry in it.fetch_manifest_entry(loaded.io)]
    return {name for name in map(basename, paths) if name.startswith("cdc-")} - set(map(basename, reached))


def _row(stamp: int, amount: int, body: str | None) -> Row:
    return Row(stamp, amount, body and hashlib.md5(body.encode()).hexdigest())


def _judge_changes(verdict: Verdict, engine: str, table: LakeTable, entries: Sequence[Entry]) -> None:
    """An update leaves out a large value that it has not changed, so only those that are there are compared."""
    name, rows = table.name[1], ENGINES[engine](table, ["_op", "_position", *COLUMNS])
    verdict.note(f"{engine} has a position twice in {name}", _repeated(row[1] for row in rows))
    wanted = Counter((it.id, it.row and it.row[:2]) for it in entries)
    # The publisher sends a row again whose key has changed beside a large value.
    found = Counter((key, None if op == "delete" else (*row,)) for op, _, key, *row, _ in rows if op != "snapshot")
    verdict.compare(engine, name, wanted, found)
    whole = {(entry.id, entry.row) for entry in entries}
    large = [(key, _row(*row)) for op, _, key, *row in rows if op != "delete" and row[-1] is not None]
    verdict.note(f"{engine} has a wrong large value in {name}", [row for row in large if row not in whole])


def _repeated(items: Iterable[object]) -> list[object]:
    return [item for item, count in Counter(items).items() if count > 1]
