"""Short seeded runs of `scripts/torture`, and proof that its checker can fail."""

import pytest

from faults import sabotage
from faults.check import UNSENT, Seen, check
from faults.kinds import CRASH_POINTS
from faults.lake import check as lake_check
from faults.lake import run as into_lake
from faults.lake.layouts import LAYOUTS
from faults.mysql import open_mariadb
from faults.poll import run as polling
from faults.postgres import open_postgres
from faults.rig import Plan
from faults.run import torture
from faults.source import Entry, Row
from faults.target import check as copy_check
from faults.target import run as end_to_end
from faults.target.workload import TABLES
from migrations import run as migrations
from migrations.replay import Partition, difference
from testbed.copies import open_copy

CRASHES = [f"crash-{point}" for point in CRASH_POINTS]
COMMITS = ["commit-repeated-late", "commit-reply-lost", "commit-outlives-publisher"]


@pytest.fixture
def run(kafka, cleanup):
    def run(plan, faults, kafka=kafka, open_source=open_postgres):
        source = cleanup.enter_context(open_source())
        verdict = torture(source, kafka, plan, faults, seed=1).verdict
        assert verdict.is_exact, str(verdict)
        return verdict

    return run


def test_the_kafka_store_is_exact_through_crashes_and_faults_of_network_and_database(run):
    others = ["publisher-loses-its-disk", "fence-outlives-publisher", "kafka-cut", "database-cut", "database-kill"]
    plan = Plan("kafka", backlog_step="64KiB", partitions=12)
    run(plan, [*CRASHES, *COMMITS, *others, "write-repeated-late", "database-restart"])


def test_mysql_is_exact_and_a_snapshot_is_whole_through_crashes(run):
    faults = ["crash-before-commit", "crash-after-commit", "crash-chunk-published", "database-cut", "database-kill"]
    run(Plan("kafka", snapshot="chunks"), faults, open_source=open_mariadb)


def test_the_file_store_is_exact_and_a_snapshot_is_whole_through_crashes_in_mid_copy(run):
    verdict = run(
        Plan("file", snapshot="chunks"), [*CRASHES, *COMMITS, "database-ends-session", "crash-chunk-published"]
    )
    assert verdict.copied > 3000


def test_polling_loses_and_repeats_nothing_under_overlapping_writers(kafka, cleanup):
    faults = ["crash-page-published", "crash-before-commit", "crash-after-commit", "database-cut"]
    verdict = polling.torture(cleanup.enter_context(open_postgres()), kafka, Plan(), faults, seed=1).verdict
    assert verdict.is_exact, str(verdict)


def test_at_least_once_loses_nothing(run):
    run(Plan(delivery="at-least-once"), ["publisher-kill", "crash-flushed", "write-reply-lost", "crash-batch-sent"])


def test_it_follows_a_coordinator_and_a_leader_that_move(run, private_kafka):
    run(Plan(brokers=3, batch_bytes=2000), ["coordinator-kill", "leader-freeze"], private_kafka(size=3))


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_a_copy_shows_only_states_of_the_source_through_faults_from_end_to_end(kind, kafka, cleanup):
    source, copy = cleanup.enter_context(open_postgres()), cleanup.enter_context(open_copy(kind))
    early = ["target-kill", "target-kafka-cut", "target-database-cut"]
    crashes = ["crash-target-written", "crash-target-before-commit", "crash-target-after-commit", "crash-before-commit"]
    verdict = end_to_end.torture(source, kafka, copy, [*early, *crashes, "target-database-kill"], seed=1).verdict
    assert verdict.is_exact, str(verdict)


TRANSFER = [
    Entry(1, "accounts", "insert", 1, Row(1, 9, None)),
    Entry(2, "accounts", "update", 1, Row(2, 4, None)),
    Entry(2, "savings", "insert", 1, Row(3, 5, None)),
]
BEFORE, AFTER = copy_check.history(TRANSFER)
HALF = tuple(new if table == "accounts" else old for table, old, new in zip(TABLES, BEFORE, AFTER, strict=True))


@pytest.mark.parametrize(
    ("seen", "rows", "complaint"),
    [
        ([BEFORE, AFTER], 1, None),
        ([BEFORE, HALF, AFTER], 1, "1 with money lost or made, 1 that the source never had"),
        ([AFTER, BEFORE], 1, "1 out of order"),
        ([BEFORE, AFTER], 0, "1 rows are missing"),
        ([BEFORE, AFTER], 2, "1 extra"),
    ],
)
def test_the_checker_of_a_copy_names_what_is_wrong(seen, rows, complaint):
    verdict = copy_check.check(TRANSFER, seen, {"events": [(1, OLD)]}, {"events": [(1, OLD)] * rows})
    assert verdict.is_exact == (complaint is None)
    assert (complaint or "") in str(verdict)


def test_each_snapshot_of_a_lake_is_a_state_of_the_source_through_faults_from_end_to_end(kafka, cleanup):
    faults = ["crash-lake-before-hint", "index-lost", "crash-lake-compacted", "crash-lake-before-state"]
    source = cleanup.enter_context(open_postgres())
    verdict = into_lake.torture(source, kafka, LAYOUTS["folder"], faults, 1, ["duckdb", "pyiceberg"]).verdict
    assert verdict.is_exact, str(verdict)


@pytest.mark.parametrize(
    ("rows", "flaws"),
    [([0, 2, 2, 5], []), ([2, 3, 5], [lake_check.TORN]), ([5, 2], ["a snapshot is out of order"])],
)
def test_the_checker_of_a_lake_names_what_is_wrong(rows, flaws):
    verdict = lake_check.Verdict(changes=5, commits=2)
    lake_check.judge_states(verdict, "t", [*map(copy_check.Sums, rows)], [copy_check.Sums(2), copy_check.Sums(5)])
    assert list(verdict.flaws) == flaws


def test_the_defects_that_can_be_built_in_still_fit_the_source():
    assert sum(text.count(sabotage.VARIABLE) for text in sabotage.broken_files().values()) == len(sabotage.BREAKAGES)


OLD, NEW, NEWER = Row(1, 0, "large"), Row(2, 5, "large"), Row(3, 6, "large")
LEDGER = [
    Entry(1, "documents", "insert", 7, OLD),
    Entry(2, "documents", "update", 7, NEW),
    Entry(3, "documents", "update", 7, NEWER),
]
COPY, FIRST, SECOND = (
    ("snapshot", OLD),
    ("update", NEW._replace(digest=UNSENT)),
    ("update", NEWER._replace(digest=UNSENT)),
)


@pytest.mark.parametrize(
    ("messages", "complaint"),
    [
        ([COPY, FIRST, SECOND], None),
        ([COPY, SECOND], " 1 lost"),
        ([COPY, FIRST, FIRST, SECOND], " 1 repeated"),
        ([COPY, SECOND, FIRST], " 1 out of order"),
        ([COPY, FIRST, ("update", Row(9, 9, UNSENT)), SECOND], " 1 never made"),
        ([FIRST, COPY, SECOND], "went back to an older value"),
        ([FIRST, SECOND], "does not give a row of the table"),
        ([("snapshot", OLD._replace(digest=None)), FIRST, SECOND], "that the table never had"),
    ],
)
def test_the_checker_names_what_is_wrong(messages, complaint):
    seen = [Seen("documents", 0, str(n), op, 7, row) for n, (op, row) in enumerate(messages)]
    verdict = check(LEDGER, {"documents": [(7, NEWER)]}, seen, began_by=1, copied=True)
    assert verdict.is_exact == (complaint is None)
    assert (complaint or "") in str(verdict)


@pytest.mark.parametrize("repair", [False, True])
@pytest.mark.parametrize("server", ["postgres", "mysql"])
def test_random_migrations_leave_no_silent_difference(server, repair, kafka, private_postgres, request):
    # The migrations hold transactions open, which would keep other tests from making their slots.
    source = private_postgres() if server == "postgres" else request.getfixturevalue("mysql")
    outcome = migrations.torture(source, kafka, 40, seed=4 + repair, repair=repair, tables=20, grace=60)
    assert outcome.failures == []
    assert outcome.counts["migrations"] == 40
    assert outcome.counts["harmless"] and outcome.counts["copied" if repair else "named"]


def change(op, after=None, before=None, absent=()):
    return {"op": op, "after": after, "before": before, "absent": absent}


ONE, TWO = {"id": 1, "note": "a"}, {"id": 1, "note": "b"}


@pytest.mark.parametrize(
    ("key", "changes", "rows", "complaint"),
    [
        (b"1", [change("insert", ONE), change("update", ONE | {"note": None}, absent=["after.note"])], [ONE], None),
        (b"1", [change("insert", ONE), change("update", {"id": 1})], [ONE], 'column note is null in the topic and "a"'),
        (b"1", [change("insert", ONE | {"dropped": 5})], [ONE | {"added": None}], None),
        (b"1", [change("insert", ONE)], [ONE | {"id": "1"}], "column id"),
        (b"1", [change("insert", ONE), change("truncate")], [ONE], "0 rows in the topic and 1 in the table"),
        (b"1", [change("insert", ONE)], [], "1 rows in the topic and 0 in the table"),
        (None, [change("insert", ONE), change("insert", ONE), change("update", TWO, ONE)], [ONE, TWO], None),
        (None, [change("insert", ONE), change("insert", ONE)], [ONE], "2 rows in the topic"),
        (None, [change("insert", ONE), change("update", TWO, TWO | {"note": "c"})], [TWO], "column note"),
    ],
)
def test_the_replay_of_a_topic_names_what_differs(key, changes, rows, complaint):
    partition = Partition()
    for envelope in changes:
        partition.apply(key, envelope)
    found = difference([partition], rows)
    assert complaint in found if complaint else found is None
