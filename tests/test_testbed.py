"""The test bed's own checks can fail, and it leaves nothing behind."""

import json
import signal
import sys
from pathlib import Path

import psycopg
import pytest
from confluent_kafka import Producer

from testbed import Message, Process, cases, tools, wait_until
from testbed.messages import in_log_order
from testbed.ports import is_listening
from testbed.tally import Tally, tally

CASE = """
    want> {"id":1}  {"op":"insert","after":{"id":1,"paid":true}}
    want> @public.t:0  {"id":2}  {"op":"insert",
                                  "after":{"paid":"<any>","id":2}}
"""


def insert(number, topic="shop.public.t", **fields):
    envelope = {"op": "insert", "position": str(number), "before": None, "absent": []}
    value = {**envelope, "after": {"id": number, "paid": True}, **fields}
    return Message(topic, 0, number, 0, {"cdc.position": b"%d" % number}, None, None, {"id": number}, value)


def check(*messages):
    cases.compare(cases.parse(CASE)[1], in_log_order(messages), "shop")


@pytest.mark.parametrize(
    "messages",
    [
        pytest.param([insert(1)], id="missing"),
        pytest.param([insert(1), insert(2), insert(2)], id="repeated"),
        pytest.param([insert(2), insert(1)], id="reordered"),
        pytest.param([insert(1), insert(2, topic="shop.public.u")], id="misrouted"),
        pytest.param([insert(1, after={"id": 1, "paid": 1}), insert(2)], id="retyped"),
        pytest.param([insert(1, absent=["after.paid"]), insert(2)], id="unnamed field"),
    ],
)
def test_a_case_passes_on_its_exact_messages_only(messages):
    check(insert(1), insert(2))
    with pytest.raises(AssertionError, match="the messages differ"):
        check(*messages)


def test_the_role_of_a_test_is_no_superuser_and_needs_its_password(db):
    assert db.sql("select rolsuper, rolreplication from pg_roles where rolname = user") == [(False, True)]
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(db.url.replace(db.password, "wrong"))


def test_reading_gives_committed_records_only(db, kafka):
    kafka.create_topic(db.name)
    producer = Producer({**kafka.client_settings(), "transactional.id": db.name})
    producer.init_transactions()
    for value, end in [
        (b"aborted", producer.abort_transaction),
        (b"kept", producer.commit_transaction),
        (b"open", None),
    ]:
        producer.begin_transaction()
        producer.produce(db.name, value)
        producer.flush()
        if end:
            end()
    assert [record.raw_value for record in kafka.read(db.name, settle=False)] == [b"kept"]
    assert [record.raw_value for record in kafka.read(db.name, committed=False)] == [b"aborted", b"kept", b"open"]
    producer.commit_transaction()
    assert [record.raw_value for record in kafka.read(db.name)] == [b"kept", b"open"]


def test_a_frozen_server_does_not_outlive_a_test_run_that_is_killed(tmp_path):
    program = (
        "import json, signal, testbed; server = testbed.PostgresServer().start(); server.freeze();"
        "print(json.dumps([server.port, str(server.folder)]), flush=True); signal.pause()"
    )
    with Process(
        [sys.executable, "-c", program], tmp_path / "log", env={"PYTHONPATH": f"{tools.CHECKOUT}/scripts"}
    ) as run:
        port, folder = json.loads(run.wait_until(lambda: run.log.endswith("]\n") and run.log, "the server"))
        assert is_listening(port)
        run.signal(signal.SIGKILL)
        wait_until(lambda: not Path(folder).exists(), "the server's folder to go")
    assert not is_listening(port)


@pytest.mark.parametrize(
    ("seen", "want"),
    [
        ("abac", Tally(4)),
        ("abc", Tally(4, lost=1)),
        ("abbac", Tally(4, repeated=1)),
        ("abca", Tally(4, reordered=1)),
        ("abacx", Tally(4, invented=1)),
    ],
)
def test_the_tally_tells_each_kind_of_fault(seen, want):
    result = tally("abac", [(0, change) for change in seen])
    assert result == want
    assert result.is_exact == (seen == "abac")
