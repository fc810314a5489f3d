"""Seeded writers whose transactions overlap. They speak plain SQL, and carry on whatever happens to the server."""

import itertools
import random
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, Self

from faults.source import Session, Source, Values

WRITERS = 4
PAUSE = 0.12
"""A writer's mean rest between two transactions, in seconds."""

ACCOUNTS, PARCELS, DOCUMENTS, ARCHIVE, EVENTS = 600, 1200, 150, 1500, 100
"""The rows that each table begins with."""


class Writer:
    pause = PAUSE

    def __init__(self, session: Session, chance: random.Random, stamps: "itertools.count[int]") -> None:
        self.session = session
        self.chance = chance
        self.stamps = stamps

    def steps(self) -> Mapping[Callable[[Any], None], int]:
        """What a transaction is made of, with the weights."""
        return STEPS

    def fill(self) -> None:
        self.session.execute("begin")
        for table, count in [("accounts", ACCOUNTS), ("parcels", PARCELS), ("archive", ARCHIVE), ("events", EVENTS)]:
            self.session.load(table, [self._row(key) for key in range(count)])
        self.session.load("documents", [self._row(key, self._body()) for key in range(0, 2 * DOCUMENTS, 2)])
        self.session.commit()

    def transact(self, rest: Callable[[float], object], share_of_events: float) -> None:
        """One in ten is rolled back. One in forty stays open for a second or so, while others commit."""
        chance, session, steps = self.chance, self.session, self.steps()
        is_long = chance.random() < 1 / 40
        session.execute("begin")
        # Deletes carry no stamp, so this is what tells the checker that a transaction was published.
        event = self._row(chance.randrange(EVENTS))
        if chance.random() < share_of_events:
            session.execute("insert into events (id, stamp, amount, body) values (%s, %s, %s, %s)", *event)
        for _ in range(chance.randint(3, 6) if is_long else chance.randint(1, 2)):
            [step] = chance.choices(list(steps), list(steps.values()))
            if chance.random() < 0.15:
                session.execute("savepoint tentative")
                step(self)
                session.execute(f"{chance.choice(['rollback to', 'release'])} savepoint tentative")
            else:
                step(self)
            if is_long:
                rest(chance.uniform(0, 0.4))
        if chance.random() < 0.1:
            session.execute("rollback")
        else:
            session.commit()

    def transfer(self) -> None:
        amount = self.chance.randint(1, 500)
        # Half of the transfers are among a few accounts, so that one key changes many times in a row.
        keys = self.chance.sample(range(self.chance.choice([20, ACCOUNTS])), 2)
        for key, change in zip(sorted(keys), (amount, -amount), strict=True):
            self._update("accounts", "amount = amount + %s", change, key, key)

    def reload_parcels(self) -> None:
        first, count = self.chance.randrange(PARCELS), self.chance.randint(5, 120)
        self.session.execute("delete from parcels where id between %s and %s", first, first + count - 1)
        self.session.load("parcels", [self._row(first + n) for n in range(count) if self.chance.random() < 0.9])

    def weigh_parcels(self) -> None:
        first = self.chance.randrange(PARCELS)
        self._update("parcels", "amount = %s", self.chance.randrange(1000), first, first + self.chance.randrange(15))

    def renumber_parcel(self) -> None:
        self._renumber("parcels", PARCELS)

    def touch_document(self) -> None:
        """Leaves the large value as it is, so that the log does not have it."""
        first = self.chance.randrange(2 * DOCUMENTS)
        self._update("documents", "amount = amount + %s", 1, first, first + 2)

    def replace_document(self) -> None:
        key = self.chance.randrange(2 * DOCUMENTS)
        self.session.execute("delete from documents where id = %s", key)
        if self.chance.random() < 0.8:
            self.session.execute("insert into documents values (%s, %s, %s, %s)", *self._row(key, self._body()))

    def renumber_document(self) -> None:
        self._renumber("documents", 2 * DOCUMENTS)

    def _renumber(self, table: str, keys: int) -> None:
        old, new = self.chance.sample(range(keys), 2)
        self.session.execute(f"delete from {table} where id = %s", new)
        self._update(table, "id = %s", new, old, old)

    def _update(self, table: str, assignment: str, value: int, first: int, last: int) -> None:
        statement = f"update {table} set {assignment}, stamp = %s where id between %s and %s"
        self.session.execute(statement, value, next(self.stamps), first, last)

    def _row(self, key: int, body: str | None = None) -> Values:
        return key, next(self.stamps), self.chance.randrange(1000), body

    def _body(self) -> str:
        return self.chance.randbytes(1500).hex()


STEPS: dict[Callable[[Writer], None], int] = {
    Writer.transfer: 20,
    Writer.reload_parcels: 4,
    Writer.weigh_parcels: 4,
    Writer.renumber_parcel: 3,
    Writer.touch_document: 6,
    Writer.replace_document: 3,
    Writer.renumber_document: 1,
}


class Workload:
    """Fills the tables when it is made, and writes for the length of a `with` block."""

    def __init__(self, source: Source, seed: int, writer: type[Writer] = Writer) -> None:
        self._source = source
        self._writer = writer
        self._seed = seed
        self._stamps = itertools.count(1)
        self._ended = threading.Event()
        self._share_of_events = 1.0
        self._pool = ThreadPoolExecutor(WRITERS)
        with closing(source.session()) as session:
            writer(session, random.Random(seed), self._stamps).fill()

    def __enter__(self) -> Self:
        self._writers = [self._pool.submit(self._write, random.Random(f"{self._seed} {n}")) for n in range(WRITERS)]
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._pool.shutdown()
        for writer in self._writers:
            writer.result()

    def thin_out_events(self) -> None:
        """Once the publisher has begun, every transaction counts as published, and needs no row in `events`. That table
        is never deleted from, and would soon take long to copy."""
        self._share_of_events = 0.1

    def stamp(self) -> int:
        """One that is lower than those of all changes from now on."""
        return next(self._stamps)

    def check(self) -> None:
        """Raises what a writer has died of."""
        for writer in self._writers:
            if writer.done():
                writer.result()

    def _write(self, chance: random.Random) -> None:
        while not self._ended.is_set():
            try:
                with closing(self._source.session()) as session:
                    writer = self._writer(session, chance, self._stamps)
                    while not self._ended.wait(chance.expovariate(1 / writer.pause)):
                        writer.transact(self._ended.wait, self._share_of_events)
            except tuple(self._source.mishaps):
                self._ended.wait(PAUSE)
