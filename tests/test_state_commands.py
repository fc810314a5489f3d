"""`checkpoint show`, `schema` and `teardown`."""

import json
import urllib.request

import pytest

PARCELS = "create table parcels (id int primary key, weight numeric(6,2))"


def publications(db):
    return [name for (name,) in db.sql("select pubname from pg_publication order by 1")]


@pytest.mark.parametrize("store", ["kafka", "file"])
def test_checkpoint_show_follows_the_publisher_and_does_not_disturb_it(store, db, publisher):
    db.sql(PARCELS)
    publisher.configure({"checkpoint.store": store}).start()
    walsender = publisher.walsender()
    db.sql("insert into parcels values (1)")
    publisher.wait_for_messages(1)
    assert publisher.slot in publisher.run("checkpoint", "show").stdout
    first = publisher.run("checkpoint", "show", "--json").json()
    db.sql("insert into parcels values (2)")
    publisher.wait_for_messages(2)
    assert publisher.walsender() == walsender
    publisher.stop()
    assert publisher.run("checkpoint", "show", "--json").json() != first


def test_checkpoint_show_before_a_first_start_makes_nothing(db, kafka, publisher):
    result = publisher.run("checkpoint", "show", code=None)
    assert "no checkpoint" in (result.stdout + result.stderr).lower()
    assert (db.slots(), kafka.topics(f"_cdc.{db.name}")) == ([], {})


def test_schema_prints_what_will_be_registered_and_makes_nothing(db, kafka, publisher):
    db.sql(PARCELS)
    printed = publisher.run("schema").json()
    assert (db.slots(), publications(db), publisher.topics()) == ([], [], [])

    publisher.start()
    db.sql("insert into parcels values (1, 2.5)")
    [message] = publisher.wait_for_messages(1)
    schema_id = int.from_bytes(message.raw_value[1:5])
    with urllib.request.urlopen(f"{publisher.http_url}/schemas/ids/{schema_id}") as answer:
        assert printed == json.loads(json.load(answer)["schema"])


@pytest.mark.parametrize("store", ["kafka", "file"])
def test_teardown_removes_its_own_state_and_a_new_start_begins_afresh(store, db, kafka, publisher):
    db.sql(f"{PARCELS}; create publication unrelated for table parcels")
    publisher.configure({"checkpoint.store": store}).catch_up()
    db.sql("insert into parcels values (1)")
    publisher.catch_up()

    publisher.run("teardown", "--yes")
    assert (db.slots(), publications(db)) == ([], ["unrelated"])
    publisher.run("teardown", "--yes")

    db.sql("insert into parcels values (2)")
    publisher.catch_up()
    db.sql("insert into parcels values (3)")
    publisher.catch_up()
    messages = publisher.messages()
    assert [message.key for message in messages] == [{"id": 1}, {"id": 3}]
    assert messages[0].position < messages[1].position


def test_teardown_leaves_a_publication_that_someone_else_made(db, publisher):
    db.sql(f"{PARCELS}; create publication {publisher.slot} for table parcels")
    publisher.catch_up()
    publisher.run("teardown", "--yes")
    assert (db.slots(), publications(db)) == ([], [publisher.slot])


def test_teardown_refuses_while_an_instance_runs_and_without_consent(db, publisher, make_publisher):
    db.sql(PARCELS)
    publisher.start()
    for folder in (publisher, make_publisher()):
        assert "running" in folder.run("teardown", "--yes", code=1).stderr
    publisher.stop()
    assert "--yes" in publisher.run("teardown", code=2).stderr
    assert db.slots() == [publisher.slot]
    assert publisher.slot in publications(db)
