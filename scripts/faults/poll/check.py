"""Compares what a consumer reads of polled tables with the database's ledger and tables."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from faults.check import Seen, Verdict, check_histories, check_positions
from faults.poll.workload import ONLY_INSERTS, WHOLE
from faults.source import Entry, Row
from testbed.tally import Tally

State = tuple[str, int, Row]


def check(
    ledger: Sequence[Entry], tables: Mapping[str, Iterable[tuple[int, Row]]], seen: Sequence[Seen], *, began_by: int
) -> Verdict:
    """The changes that count are the inserts of the tables that only grow, and the last state of every other row.

    `began_by` is a stamp from when the publisher ran. A later row in a snapshot is one that its poll has lost, and an
    audit has mended. Only of the table that is read whole is the audit meant to publish rows.
    """
    stored = {(table, key, row) for table, rows in tables.items() for key, row in rows}
    made = stored | {(it.table, it.id, it.row) for it in ledger if it.row and it.table in ONLY_INSERTS}
    rows = [(message, (message.table, message.id, message.row)) for message in seen if message.row]
    polled = Counter(
        state
        for message, state in rows
        if message.op != "snapshot" or message.table == WHOLE or state[2].stamp < began_by
    )
    repeated = [state for state, count in polled.items() if count > 1 and state[0] != WHOLE]
    verdict = Verdict(Tally(len(made), lost=len(lost := made - polled.keys()), repeated=len(repeated)))
    verdict.copied = sum(message.op == "snapshot" for message in seen)
    for flaw, states in {"no poll has published a row": lost, "a row was published twice": repeated}.items():
        for state in states:
            verdict.note(flaw, state)
    check_positions(seen, verdict)
    check_histories(ledger, seen, verdict)
    for state in _replay(seen) ^ stored:
        verdict.note("replaying the topics does not give the tables", state)
    return verdict


def _replay(seen: Iterable[Seen]) -> set[State]:
    partitions: dict[tuple[str, int], dict[tuple[int, int], Row | None]] = defaultdict(dict)
    for message in seen:
        rows = partitions[message[:2]]
        if message.op == "truncate":
            rows.clear()
        else:
            rows[message.id, message.row.stamp if message.row and message.table in ONLY_INSERTS else 0] = message.row
    return {(table, key, row) for (table, _), rows in partitions.items() for (key, _), row in rows.items() if row}
