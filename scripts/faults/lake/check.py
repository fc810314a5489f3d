"""Judges a lake against the source's ledger. It uses none of the product's code."""

import hashlib
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from faults.lake.reader import SUMS, Reader
from faults.source import Entry, Row
from faults.target.check import Sums, Tables, history
from faults.target.workload import TABLES
from testbed.lake import LakeTable, clickhouse_rows, duckdb_rows, pyiceberg_rows, spark_rows
from testbed.lake.readers import Rows, duckdb_connect, duckdb_source

Engine = Callable[[LakeTable, Sequence[str]], Rows]
ENGINES: dict[str, Engine] = {
    "duckdb": duckdb_rows,
    "pyiceberg": pyiceberg_rows,
    "clickhouse": clickhouse_rows,
    "spark": spark_rows,
}
COLUMNS = ["id", "stamp", "amount", "body"]


@dataclass
class Verdict:
    changes: int
    commits: int
    counts: Counter[str] = field(default_factory=Counter)
    """What was looked at."""
    engines: set[str] = field(default_factory=set)
    flaws: Counter[str] = field(default_factory=Counter)
    examples: dict[str, object] = field(default_factory=dict)

    def note(self, flaw: str, examples: Iterable[object]) -> None:
        for example in examples:
            self.flaws[flaw] += 1
            self.examples.setdefault(flaw, example)

    def compare(self, engine: str, table: str, wanted: Counter[Any], found: Counter[Any]) -> None:
        self.engines.add(engine)
        self.note(f"{engine} lacks a row of {table}", (wanted - found).elements())
        self.note(f"{engine} has a row too many in {table}", (found - wanted).elements())

    @property
    def is_exact(self) -> bool:
        return bool(self.changes and self.engines and all(self.counts.values()) and not self.flaws)

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {what}" for what, count in self.counts.items())
        flaws = [f"\n    {count:,} times: {flaw}, such as {self.examples[flaw]}" for flaw, count in self.flaws.items()]
        engines = ", ".join(sorted(self.engines))
        return f"{self.changes:,} changes in {self.commits:,} transactions; {counts}; read with {engines}" + "".join(
            flaws
        )


def judge_states(verdict: Verdict, what: str, seen: Sequence[Sums], states: Sequence[Sums]) -> None:
    """Each of `seen` has to be among the states that the source's table had, in their order."""
    places, latest = defaultdict(list), 0
    for place, state in enumerate([Sums(), *states]):
        places[state].append(place)
    for state in seen:
        if state not in places:
            verdict.note(f"{what} that the source never had", [f"{state} after commit {latest}"])
        elif places[state][-1] < latest:
            verdict.note(f"{what} out of order", [f"commit {places[state][-1]} after commit {latest}"])
        else:
            latest = places[state][bisect_left(places[state], latest)]


def check(
    ledger: Sequence[Entry], source: Tables, tables: Mapping[str, LakeTable], reader: Reader, engines: Sequence[str]
) -> Verdict:
    states = history(ledger)
    verdict = Verdict(len(ledger), len(states))
    verdict.note("a read failed", reader.failures)
    for name, table in tables.items():
        if table.format == "iceberg":
            own = [state[TABLES.index(name)] for state in states]
            for what, seen in {"states": reader.seen[name], "snapshots": _snapshots(table)}.items():
                verdict.counts[what] += len(seen)
                judge_states(verdict, f"{what} of {name}", seen, own)
            wanted = Counter(source[name])
            for engine in engines:
                found = Counter((key, _row(*row)) for key, *row in ENGINES[engine](table, COLUMNS))
                verdict.compare(engine, name, wanted, found)
        else:
            entries = [entry for entry in ledger if entry.table == name]
            for engine in (engine for engine in engines if engine != "pyiceberg"):
                _judge_changes(verdict, engine, table, entries)
    if reader.files:
        files = {path: size for name in tables for path, size in reader.list_files(name).items()}
        verdict.counts["files"] = len(files)
        verdict.note("a file went or changed", reader.files.items() - files.items())
    return verdict


def _row(stamp: int, amount: int, body: str | None) -> Row:
    return Row(stamp, amount, body and hashlib.md5(body.encode()).hexdigest())


def _snapshots(table: LakeTable) -> list[Sums]:
    kept = sorted(table.load().snapshots(), key=lambda snapshot: snapshot.sequence_number or 0)
    with duckdb_connect(table) as connection:
        queries = [f"select {SUMS} from {duckdb_source(table, snapshot.snapshot_id)}" for snapshot in kept]
        return [Sums(*connection.execute(query).fetchall()[0]) for query in queries]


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
