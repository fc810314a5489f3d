"""Going on from offsets of the forms that Debezium leaves. `scripts/debezium take-over` does it with the real one."""

import json
import re

import pytest
from confluent_kafka import Producer

from testbed import debezium
from testbed import debezium_cases as cases


class Stopped:
    """A connector's slot and offsets topic, with no Debezium to read the one and write the other."""

    def __init__(self, db, kafka, publisher):
        self.db, self.kafka, self.publisher = db, kafka, publisher
        db.sql(
            f"create table t (id int primary key); insert into t values (0); create publication {db.name} for table t"
        )
        db.sql("select pg_create_logical_replication_slot(%s, 'pgoutput')", db.name)
        kafka.create_topic(f"{db.name}_offsets", partitions=2)

    def log(self, kind):
        """The position and the transaction of each insert (I) or commit (C) in the slot."""
        return self.db.sql(
            "select (lsn - '0/0')::int8, xid::text::int8 from pg_logical_slot_peek_binary_changes("
            "%s, null, null, 'proto_version', '1', 'publication_names', %s) where get_byte(data, 0) = ascii(%s)",
            *[self.db.name] * 2,
            kind,
        )

    def produce(self, topic, key, value):
        producer = Producer(self.kafka.client_settings())
        producer.produce(topic, value, key)
        assert producer.flush(60) == 0

    def leave(self, **offset):
        key = json.dumps([self.db.name, {"server": self.db.name}])
        self.produce(f"{self.db.name}_offsets", key, json.dumps(offset))

    def published(self):
        self.publisher.catch_up()
        return [it.value["payload"]["after"]["id"] for it in self.publisher.messages(self.publisher.topic("t"))]


@pytest.fixture
def stopped(db, kafka, cleanup):
    config = {**debezium.postgres_connector(db), "offset.storage.topic": f"{db.name}_offsets"}
    return Stopped(db, kafka, cleanup.enter_context(cases.in_place_of(db, kafka, db.name, config)))


def test_it_goes_on_in_the_middle_of_a_copy_and_takes_no_snapshot(db, stopped):
    with db.connect() as slow:
        # This change lies before all others in the log, and is committed after them.
        slow.execute("begin; insert into t values (6)")
        db.sql("insert into t values (1)")
        db.psql("copy t from stdin;\n2\n3\n4\n5\n\\.\n")
        slow.execute("commit")
    lsn, xid = stopped.log("I")[2]
    stopped.leave(lsn=0, txId=0)
    stopped.leave(
        lsn=lsn, lsn_proc=lsn, lsn_commit=stopped.log("C")[0][0], lsn_events_processed=2, txId=xid, messageType="INSERT"
    )
    assert "and the log goes on from there" in stopped.publisher.run("check").stdout
    assert stopped.published() == [4, 5, 6]
    db.sql("insert into t values (7)")
    assert stopped.published() == [4, 5, 6, 7]


def test_a_change_that_begins_where_the_last_commit_ends_is_not_lost(db, stopped):
    db.sql("insert into t values (1)")
    db.sql("insert into t values (2)")
    # An offset of an old version, which has no count and does not say that it is a commit's.
    (lsn, _), (_, xid) = stopped.log("I")[1], stopped.log("C")[0]
    stopped.leave(lsn=lsn, lsn_proc=lsn, lsn_commit=stopped.log("C")[0][0], txId=xid)
    assert stopped.published() == [2]


def test_the_columns_whose_fields_would_differ_are_named(db, stopped):
    db.sql("insert into t values (1); alter table t add at pg_lsn, add spans interval[], add words text[], add n name")
    [(lsn, xid)] = stopped.log("C")
    stopped.leave(lsn=lsn, lsn_proc=lsn, lsn_commit=lsn, txId=xid)
    named = re.findall(r'column "(\w+)" of public.t has the type', stopped.publisher.catch_up().stderr)
    assert named == ["at", "spans", "n"]


def test_an_offset_that_cannot_be_trusted_is_refused(db, stopped, kafka):
    def refusal(code=1):
        return stopped.publisher.catch_up(code=code).stderr

    db.sql("insert into t values (1)")
    [(end, xid)] = stopped.log("C")
    assert "has no offset of connector" in refusal()
    stopped.leave(lsn=end, txId=xid, snapshot="INITIAL", snapshot_completed=False)
    assert "in the middle of a snapshot" in refusal()
    stopped.leave(lsn=1, lsn_commit=1, txId=1, messageType="COMMIT")
    assert "past the offset 0/1" in refusal()

    topic = stopped.publisher.topic("t")
    kafka.create_topic(topic)
    stopped.produce(topic, '{"id":0}', '{"after":{"id":0}}')
    stopped.publisher.env["CDC_DEBEZIUM__TAKE_OVER__TRUST_SLOT"] = "true"
    assert "are plain JSON or text, and the settings would go on with JSON with schemas" in refusal(code=2)
    kafka.delete_topics(topic)
    db.sql(f"create table p (id int primary key) partition by list (id); alter publication {db.name} add table p")
    assert "under its partitions' names" in refusal()
    db.sql("drop table p")
    assert stopped.published() == [1]
