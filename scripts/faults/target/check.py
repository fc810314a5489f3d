"""Judges what a reader saw of the copy, and the copy at the end. It uses none of the product's code.

A state of the database is known by a few sums over each table. The ledger gives the sums after every commit of the
source, and whatever the reader saw has to be among them, in their order.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from faults.source import KEYLESS, Entry, Row
from faults.target.workload import MONEY, TABLES


class Sums(NamedTuple):
    rows: int = 0
    amount: int = 0
    mixed: int = 0
    """Changes with any value of any row."""

    def plus(self, key: int, row: Row, sign: int) -> "Sums":
        amount = row.amount or 0
        mixed = (key + 1) * (row.stamp + amount) + int((row.digest or "0")[:7], 16)
        return Sums(self.rows + sign, self.amount + sign * amount, self.mixed + sign * mixed)


State = tuple[Sums, ...]
"""In the order of `TABLES`."""
Tables = Mapping[str, Iterable[tuple[int, Row]]]


DIGEST_IN_POSTGRES = "('x' || substr(md5(body), 1, 7))::bit(28)::int"
DIGEST_IN_MYSQL = "cast(conv(substr(md5(body), 1, 7), 16, 10) as signed)"


def sums_in_sql(digest: str) -> str:
    mixed = f"(id + 1) * (stamp + coalesce(amount, 0)) + coalesce({digest}, 0)"
    return f"count(*), coalesce(sum(amount), 0), coalesce(sum({mixed}), 0)"


@dataclass
class Verdict:
    commits: int = 0
    changes: int = 0
    seen: int = 0
    """How many states the reader saw. The next three count among them."""
    unbalanced: int = 0
    torn: int = 0
    backwards: int = 0
    missing: int = 0
    extra: int = 0
    examples: list[str] = field(default_factory=list)

    def note(self, example: str) -> None:
        if len(self.examples) < 8:
            self.examples.append(example)

    @property
    def is_exact(self) -> bool:
        return self.seen > 1 and self == Verdict(self.commits, self.changes, self.seen)

    def __str__(self) -> str:
        return (
            f"{self.changes:,} changes in {self.commits:,} transactions. The reader saw {self.seen:,} states: "
            f"{self.unbalanced:,} with money lost or made, {self.torn:,} that the source never had, "
            f"{self.backwards:,} out of order. At the end {self.missing:,} rows are missing and {self.extra:,} extra"
        ) + "".join(f"\n    {example}" for example in self.examples)


def history(ledger: Iterable[Entry]) -> list[State]:
    """The source's state after each commit."""
    states, sums = [], dict.fromkeys(TABLES, Sums())
    rows: dict[tuple[str, int], Row] = {}
    for _, entries in groupby(ledger, lambda entry: entry.commit):
        for _, table, _, key, new in entries:
            if table != KEYLESS and (old := rows.pop((table, key), None)):
                sums[table] = sums[table].plus(key, old, -1)
            if new:
                rows[table, key], sums[table] = new, sums[table].plus(key, new, 1)
        states.append(tuple(sums.values()))
    return states


def check(ledger: Sequence[Entry], seen: Sequence[State], source: Tables, copy: Tables) -> Verdict:
    states = history(ledger)
    verdict, places, latest = Verdict(len(states), len(ledger), len(seen)), defaultdict(list), 0
    for place, state in enumerate(states):
        places[state].append(place)
    for state in seen:
        verdict.unbalanced += _money(state) != _money(states[-1])
        if state not in places:
            verdict.torn += 1
            if verdict.torn <= 3:
                verdict.note(_nearest(state, states, latest))
        elif places[state][-1] < latest:
            verdict.backwards += 1
            verdict.note(f"the copy went back from commit {latest} to commit {places[state][-1]}")
        else:
            latest = places[state][bisect_left(places[state], latest)]
    for table in source:
        theirs, ours = Counter(source[table]), Counter(copy[table])
        missing, extra = theirs - ours, ours - theirs
        verdict.missing += missing.total()
        verdict.extra += extra.total()
        if missing or extra:
            verdict.note(f"{table} lacks {list(missing)[:2]}, and has in excess {list(extra)[:2]}")
    return verdict


def _money(state: State) -> int:
    return sum(state[TABLES.index(table)].amount for table in MONEY)


def _nearest(state: State, states: Sequence[State], start: int) -> str:
    def differing(place: int) -> list[str]:
        return [table for table, ours, theirs in zip(TABLES, state, states[place], strict=True) if ours != theirs]

    place = min(range(start, len(states)), key=lambda place: len(differing(place)))
    return f"the copy was as after commit {place}, but for {', '.join(differing(place))}"
