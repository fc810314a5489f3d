"""The mistakes of a first run each give one message, which names the cause and the cure."""

import re

import pytest

from testbed import check_case, free_port

PARCELS = "create table parcels (id int primary key)"


def the_error(result):
    """The cause and the cure of the only error that a command printed."""
    assert result.stdout == ""
    assert len(re.findall(r"(?m)^error|\bERROR\b", result.stderr)) == 1, result.stderr
    found = re.search(r"(?ms)^error: (.*?)^ *fix: (.*)", result.stderr)
    assert found, result.stderr
    return found.groups()


@pytest.mark.parametrize("auth", ["scram", "md5", "password"])
def test_a_wrong_password(auth, make_db, make_publisher):
    db = make_db(auth=auth)
    publisher = make_publisher({"reader.url": db.url.replace(db.password, "hunter2")}, db=db)
    cause, fix = the_error(publisher.run("start", code=1))
    assert f'password authentication failed for user "{db.name}"' in cause
    assert "password" in fix and "reader.url" in fix
    assert "hunter2" not in publisher.log


def test_a_role_that_may_not_replicate(db, publisher):
    db.sql(PARCELS)
    db.admin(f"alter role {db.name} noreplication")
    _, fix = the_error(publisher.run("start", code=1))
    assert re.search(r"ALTER ROLE .* REPLICATION", fix)


def test_wal_level_replica(private_postgres, make_publisher):
    server = private_postgres({"wal_level": "replica"})
    db = server.create_database()
    db.sql(PARCELS)
    publisher = make_publisher(db=db)
    cause, fix = the_error(publisher.run("start", code=1))
    assert "wal_level is replica" in cause
    assert "restart" in fix

    db.admin(re.search(r"ALTER SYSTEM [^;]+", fix)[0])
    server.restart()
    publisher.catch_up()
    assert db.slots() == [publisher.slot]


@pytest.mark.parametrize(
    ("arguments", "settings"),
    [(["--until-caught-up"], {}), ([], {"retry.give_up_after": "2s"})],
    ids=["a first start until caught up", "give_up_after"],
)
def test_an_unreachable_broker_is_given_up_on(arguments, settings, db, publisher):
    db.sql(PARCELS)
    broker = f"127.0.0.1:{free_port()}"
    publisher.configure({"connector.brokers": [broker], **settings})
    cause, fix = the_error(publisher.run("start", *arguments, code=1))
    assert f"cannot reach Kafka at {broker}" in cause
    assert "connector.brokers" in fix
    assert db.slots() == [], "a slot would hold WAL for a publisher that never ran"


def test_an_unreachable_broker_is_waited_for_with_one_warning(db, private_kafka, make_publisher):
    db.sql(PARCELS)
    kafka = private_kafka()
    kafka.kill()
    publisher = make_publisher(kafka=kafka).start(wait=False)
    publisher.wait_for_log(rf"WARN.*cannot reach Kafka at {kafka.brokers[0]}")
    kafka.start()
    publisher.wait_until(publisher.walsender, "the publisher to stream")
    db.sql("insert into parcels values (1)")
    assert [message.key for message in publisher.wait_for_messages(1)] == [{"id": 1}]
    assert publisher.log.count("cannot reach Kafka") == 1
    assert "connector.brokers" in publisher.log


def test_a_mistyped_key(publisher):
    publisher.configure({"connector.partitons": 3})
    line = publisher.config.read_text().splitlines().index("partitons = 3") + 1
    cause, fix = the_error(publisher.run("start", code=2))
    assert "partitons" in cause
    assert re.search(rf"cdcPublisher\.toml(:|, line ){line}\b", cause)
    assert "partitions" in fix


def test_a_pattern_that_matches_no_table(db, publisher):
    db.sql(PARCELS)
    publisher.configure({"reader.tables": ["public.parcels", "public.order*"]})
    cause, fix = the_error(publisher.run("start", code=2))
    assert '"public.order*" in reader.tables matches no table' in cause
    assert "schema.table" in fix
    assert db.slots() == []


def test_a_table_without_a_key(db, publisher):
    db.sql('create table "Audit Log" (note text)')
    cause, fix = the_error(publisher.run("start", code=1))
    assert "public.Audit Log has no primary key" in cause
    assert "reader.exclude" in fix and "reader.keyless" in fix

    db.sql(re.search(r"ALTER TABLE [^;]+", fix)[0])
    check_case(
        publisher,
        """
        sql>  insert into "Audit Log" values ('a'); delete from "Audit Log"
        want> null  {"op":"insert","after":{"note":"a"}}
        want> null  {"op":"delete","before":{"note":"a"}}
        """,
    )
