"""Tables that are gone are forgotten, and one that comes back under such a name still replaces its old rows."""

import json
import urllib.request

import pytest

from polled import POLLING
from sources import qualified

MANY = [f"t{number}" for number in range(100)]
ONE_TOPIC = {"connector.topic": "{name}.all", "formatter.encoding": "json"}


def make(db, *tables):
    db.sql(";".join(f"create table {table} (id int primary key, ssn text)" for table in tables))


def remembered(publisher):
    """The tables that have a state in the checkpoint file."""
    file = json.loads((publisher.state_folder / "checkpoint.json").read_text())
    return {name["table"] for name, _ in file["contents"]["saved"]["tables"]}


def news(publisher):
    found = {}
    for message in publisher.new_messages():
        found.setdefault(message.value["table"].split(".", 1)[1], []).append(message.value["op"])
    return found


def test_a_running_publisher_forgets_dropped_tables(publisher, db):
    def metrics():
        with urllib.request.urlopen(f"{publisher.http_url}/metrics") as answer:
            return answer.read().decode()

    def published():
        return publisher.run("stats", "--json").json()["total"]["inserts"]

    make(db, "stays", *MANY)
    publisher.configure(ONE_TOPIC).catch_up()
    publisher.start()
    db.sql("insert into t7 values (1); insert into stays values (1)")
    publisher.wait_until(lambda: published() == 2, "both rows")
    assert 'table="public.t7"' in metrics()

    db.sql(f"drop table {', '.join(MANY)}")
    publisher.wait_for_log("forgetting 100 tables", timeout=180)
    db.sql("insert into stays values (2)")
    publisher.wait_until(lambda: published() == 3, "the total to go on")
    assert 'table="public.t' not in metrics()
    assert remembered(publisher) == {"stays"}
    for table, count in [("t7", 1), ("stays", 2), ("t*", 1)]:
        assert len(publisher.run("consume", "--table", f"public.{table}").json_lines()) == count
    assert news(publisher) == {"t7": ["insert"], "stays": ["insert", "insert"]}
    assert publisher.run("stats", "--json").json()["failures"] == 0


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        ("db", {}),
        ("db", {"checkpoint.store": "file"}),
        ("mysql_db", {}),
        ("db", {**POLLING, "connector.delivery": "at-least-once"}),
    ],
    ids=["postgres", "file", "mysql", "polled"],
)
def test_a_forgotten_table_that_comes_back_begins_with_a_truncate(request, make_publisher, source, settings):
    db = request.getfixturevalue(source)
    publisher = make_publisher({**ONE_TOPIC, **settings}, db=db)
    blocks = [{"match": qualified(publisher, "secret"), "mask": {"ssn": "null"}}]
    publisher.configure({"table": blocks + [{"match": "*.*", "poll": {}}] * publisher.polls})
    make(db, "stays", "secret", *MANY)
    db.sql("insert into secret values (1, 'hush')")
    publisher.catch_up()
    db.sql("insert into t1 values (1, ''); insert into t2 values (1, ''); insert into secret values (2, 'hush')")
    publisher.catch_up()
    db.sql(f"drop table secret, {', '.join(MANY)}")
    publisher.configure({"table": [{"match": "*.*", "poll": {}}] if publisher.polls else None}).catch_up()
    assert remembered(publisher) == {"stays", "secret", *MANY}

    assert "forgetting 100 tables" in publisher.catch_up().stderr
    assert remembered(publisher) == {"stays", "secret"}
    publisher.run("snapshot", qualified(publisher, "stays"))
    if "checkpoint.store" not in settings:
        (publisher.state_folder / "checkpoint.json").unlink()

    news(publisher)
    make(db, "t1", "t2", "fresh")
    db.sql("insert into t2 values (2, ''); insert into fresh values (1, '')")
    assert "forgetting" not in publisher.catch_up().stderr
    found = news(publisher)
    assert remembered(publisher) == {"stays", "secret", "t1", "t2", "fresh"}
    assert found["t1"][0] == "truncate"
    assert "truncate" in found["t2"][:2]
    assert publisher.polls or "truncate" not in found["fresh"]
    publisher.run("verify", *(qualified(publisher, table) for table in ("t1", "t2", "fresh")))
