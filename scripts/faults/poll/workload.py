"""Tables for each way to poll, and writers whose ids and times commit out of order."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from faults.source import Source
from faults.workload import ACCOUNTS, DOCUMENTS, EVENTS, PARCELS, Writer

HEAVY = "amount >= 500"
POLLS: dict[str, dict[str, object]] = {
    "accounts": {"timestamp": "at"},
    "parcels": {"timestamp": "at", "incrementing": "id"},
    "archive": {"incrementing": "id"},
    "events": {"timestamp": "at"},
    "documents": {"only_changes": True},
    "heavy": {"query": f"select * from archive where {HEAVY}", "incrementing": "id"},
}
ONLY_INSERTS = ("archive", "events", "heavy")
WHOLE = "documents"
NOW = "current_timestamp(6)"


def make_tables(source: Source) -> None:
    """In place of the usual ones. `events` has no key, and whole seconds, so its rows often share a time."""
    if source.url.startswith("mysql"):
        serial, at, seconds = "bigint auto_increment", "datetime(6)", "timestamp not null default current_timestamp"
    else:
        serial, at, seconds = "bigserial", "timestamptz", f"timestamp(0) not null default {NOW}"
    values, at = "stamp bigint, amount int, body text", f"{at} not null default {NOW}"
    for table, columns in {
        "accounts": f"id bigint primary key, {values}, at {at}",
        "parcels": f"id {serial} primary key, {values}, at {at}",
        "archive": f"id {serial} primary key, {values}",
        "events": f"id bigint, {values}, at {seconds}",
        "documents": f"id bigint primary key, {values}",
    }.items():
        source.query(f"drop table {table}")
        source.add_table(table, columns)


class PolledWriter(Writer):
    def steps(self) -> Mapping[Callable[[Any], None], int]:
        return {
            PolledWriter.transfer: 8,
            PolledWriter.archive: 12,
            PolledWriter.send_parcels: 6,
            PolledWriter.commit_late: 1,
            PolledWriter.weigh_parcels: 6,
            PolledWriter.lose_parcel: 2,
            PolledWriter.touch_document: 2,
            PolledWriter.replace_document: 2,
        }

    def fill(self) -> None:
        self.session.execute("begin")
        for table, count in [("accounts", ACCOUNTS), ("events", EVENTS), ("documents", DOCUMENTS)]:
            rows = ", ".join(str(self._row(key)[:3]) for key in range(count))
            self.session.execute(f"insert into {table} (id, stamp, amount) values {rows}")
        self._append("parcels", PARCELS)
        self._append("archive", PARCELS)
        self.session.commit()

    def archive(self) -> None:
        self._append("archive", self.chance.choice([1, 1, 3, 60]))

    def send_parcels(self) -> None:
        self._append("parcels", self.chance.choice([1, 1, 3, 60]))

    def commit_late(self) -> None:
        """Outlasts a poll, in which the other writers commit later ids and times."""
        self._append("archive", 1)
        self._append("parcels", 1)
        time.sleep(self.chance.uniform(0.3, 1.2))

    def lose_parcel(self) -> None:
        self.session.execute("delete from parcels where id = %s", self.chance.randrange(2 * PARCELS))

    def _append(self, table: str, count: int) -> None:
        rows = ", ".join(str(self._row(0)[1:3]) for _ in range(count))
        self.session.execute(f"insert into {table} (stamp, amount) values {rows}")

    def _update(self, table: str, assignment: str, value: int, first: int, last: int) -> None:
        super()._update(table, assignment if table == WHOLE else f"at = {NOW}, {assignment}", value, first, last)
