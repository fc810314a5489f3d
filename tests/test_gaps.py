"""What could hide a gap stops the publisher, and the way back that the message names works."""

import shutil

import pytest
from confluent_kafka import Producer

from faults.kinds import crash_at
from testbed import wait_until

PARCELS = "create table parcels (id int primary key)"
JSON = {"formatter.encoding": "json"}


@pytest.fixture
def publisher(publisher, db):
    """Has published parcel 1, and is stopped."""
    db.sql(PARCELS)
    return publish(publisher.configure(JSON))


def publish(publisher, *ids):
    """Inserts parcels and publishes them. A first start is made beforehand, with parcel 1."""
    if not publisher.has_started:
        publisher.catch_up()
        ids = ids or (1,)
    for number in ids:
        publisher.database.sql("insert into parcels values (%s)", number)
    publisher.catch_up()
    return publisher


def published(publisher):
    """The keys of inserts, and the `op` beside anything else. Positions must rise."""
    messages = publisher.messages()
    positions = [message.position for message in messages]
    assert positions == sorted(positions)
    ops = ((message.value["op"], message.key.get("id")) for message in messages)
    return [key if op == "insert" else (op, key) for op, key in ops]


def stops(publisher, *words):
    said = publisher.catch_up(code=1).stderr
    assert all(word in said for word in ("fix:", *words)), said


def reset(publisher, origin):
    result = publisher.run("checkpoint", "reset", "--from", origin, "--yes")
    return result.stdout + result.stderr


def free_slot(publisher):
    query = "select not active from pg_replication_slots where slot_name = %s"
    wait_until(lambda: publisher.database.value(query, publisher.slot), "the slot's release")
    return publisher.slot


def checkpoint_topic(publisher):
    return f"_cdc.{publisher.name}.checkpoint"


def test_a_slot_that_is_missing_or_was_made_again_stops_it_and_a_new_copy_mends_the_topic(db, publisher):
    db.sql("select pg_drop_replication_slot(%s)", free_slot(publisher))
    db.sql("delete from parcels; insert into parcels values (2)")
    stops(publisher, publisher.slot, "reset --from now")
    assert db.slots() == []
    db.sql("select pg_create_logical_replication_slot(%s, 'pgoutput')", publisher.slot)
    stops(publisher, publisher.slot, "reset --from")

    assert "--yes" in publisher.run("checkpoint", "reset", "--from", "now", code=2).stderr
    assert "lost" in reset(publisher, "now")
    publisher.run("snapshot", "*.*")
    publisher.catch_up()
    assert published(publish(publisher, 3)) == [1, ("truncate", None), ("snapshot", 2), 3]


def test_a_slot_that_someone_moved_on_stops_it(db, publisher):
    db.sql("insert into parcels values (2)")
    db.sql("select pg_replication_slot_advance(%s, pg_current_wal_flush_lsn())", free_slot(publisher))
    db.sql("insert into parcels values (3)")
    stops(publisher, publisher.slot, "reset --from slot")
    reset(publisher, "slot")
    assert published(publish(publisher)) == [1, 3]


def test_a_slot_without_any_checkpoint_stops_it(db, make_publisher):
    db.sql(f"{PARCELS}; create publication cdc_{db.name} for table parcels")
    db.sql("select pg_create_logical_replication_slot(%s, 'pgoutput')", f"cdc_{db.name}")
    db.sql("insert into parcels values (1)")
    publisher = make_publisher(JSON)
    stops(publisher, "reset --from slot")
    reset(publisher, "slot")
    publisher.catch_up()
    assert published(publisher) == [1]


def test_a_slot_that_is_older_than_its_publication_is_explained(db, make_publisher):
    db.sql(PARCELS)
    db.sql("select pg_create_logical_replication_slot(%s, 'pgoutput')", f"cdc_{db.name}")
    db.sql("insert into parcels values (1)")
    db.sql(f"create publication cdc_{db.name} for table parcels")
    publisher = make_publisher(JSON)
    reset(publisher, "slot")
    if db.server.version < 18:  # Later servers pass over such changes, with a warning.
        stops(publisher, "publication", "reset --from now")
    reset(publisher, "now")
    assert published(publish(publisher, 2)) == [2]


def test_an_invalidated_slot_stops_it(private_postgres, make_publisher):
    server = private_postgres({"max_slot_wal_keep_size": "16MB"})
    db = server.create_database()
    db.sql(PARCELS)
    publisher = publish(make_publisher(JSON, db=db))
    for number in range(2, 6):
        db.sql("insert into parcels values (%s)", number)
        server.sql("select pg_switch_wal()")
    server.sql("checkpoint")
    stops(publisher, "max_slot_wal_keep_size", "reset --from now")
    publisher.run("checkpoint", "reset", "--from", "slot", "--yes", code=1)
    reset(publisher, "now")
    assert published(publish(publisher, 6)) == [1, 6]


def test_a_restored_backup_stops_it_even_after_its_log_has_grown_past_the_checkpoint(
    private_postgres, make_publisher, cleanup
):
    server = private_postgres()
    db = server.create_database()
    db.sql(PARCELS)
    publisher = publish(make_publisher(JSON, db=db))
    server.stop()
    shutil.copytree(server.data, server.folder / "backup")
    server.start()
    publish(publisher, *range(2, 30))
    server.stop()
    owner = server.data.stat()
    shutil.rmtree(server.data)
    (server.folder / "backup").rename(server.data)
    for path in (server.data, *server.data.rglob("*")):
        shutil.chown(path, owner.st_uid, owner.st_gid)
    server.start()
    stops(publisher, "restoring a backup", "reset --from")
    db.sql("insert into parcels select generate_series(100, 1100)")
    stops(publisher, "restoring a backup", "reset --from")
    reset(publisher, "now")
    assert published(publish(publisher, 30)) == list(range(1, 31))


def test_a_major_upgrade_is_another_cluster_and_needs_no_new_copy(db, publisher, private_postgres):
    publisher.configure({"reader.mode": "full"}).start()
    db.sql("insert into parcels values (2)")
    publisher.run("stop", "--drain")
    assert publisher.wait() == 0
    before = published(publisher)
    assert 2 in before

    upgraded = private_postgres().create_database(db.name)
    upgraded.sql("create table padding (n int primary key); drop table padding")  # The table gets another id.
    upgraded.sql(f"{PARCELS}; insert into parcels values (1), (2)")
    publisher.database = upgraded
    publisher.configure({"reader.url": upgraded.url})
    stops(publisher, "cluster", "reset --from now")
    assert upgraded.slots() == []
    reset(publisher, "now")
    assert published(publish(publisher, 3)) == [*before, 3]
    publisher.start().run("status")


def test_a_second_database_under_the_same_name_stops_and_does_not_disturb_the_first(
    db, publisher, make_db, make_publisher
):
    walsender = publisher.start().walsender()
    other = make_db()
    other.sql(PARCELS)
    stops(make_publisher({**JSON, "name": db.name, "reader.slot": other.name}, db=other), "name")
    assert other.slots() == []
    db.sql("insert into parcels values (2)")
    publisher.wait_for_messages(2)
    assert publisher.walsender() == walsender


def test_two_publishers_that_share_only_a_transactional_id_do_not_fence_each_other_for_ever(make_db, make_publisher):
    databases = make_db(), make_db()
    settings = {**JSON, "connector.transactional_id": databases[0].name, "retry.max_backoff": "100ms"}
    for db in databases:
        db.sql("create table parcels (id serial primary key)")
    rivals = [make_publisher(settings, db=db).start() for db in databases]

    def ended():
        for db in databases:
            db.sql("insert into parcels default values")
        return [rival for rival in rivals if not rival.running]

    loser = wait_until(ended, "one of the two to stop")[0]
    assert loser.wait() == 1 and "keeps taking over transactional id" in loser.log


def test_a_changed_store_stops_it_both_ways(publisher):
    for store, number in [("file", 2), ("kafka", 3), ("file", 4)]:
        publisher.configure({"checkpoint.store": store})
        stops(publisher, "checkpoint.store", "reset --from")
        reset(publisher, "file")
        publish(publisher, number)
    assert published(publisher) == [1, 2, 3, 4]


@pytest.mark.parametrize("damage", ["digit", "cut"])
def test_a_damaged_checkpoint_file_stops_it_and_the_headers_mend_it(damage, db, make_publisher):
    db.sql(PARCELS)
    publisher = publish(make_publisher({**JSON, "checkpoint.store": "file"}))
    file = publisher.state_folder / "checkpoint.json"
    text = file.read_text()
    file.write_text(text.replace('"sequence":', '"sequence":1') if damage == "digit" else text[:90])
    db.sql("insert into parcels values (2)")
    stops(publisher, "reset --from headers")
    reset(publisher, "headers")
    assert published(publish(publisher, 3)) == [1, 2, 3]


def test_a_damaged_checkpoint_record_stops_it_and_the_headers_mend_it(kafka, publisher):
    producer = Producer(kafka.client_settings())
    producer.produce(checkpoint_topic(publisher), "{", "checkpoint", headers={"cdc.checkpoint": "{"})
    assert producer.flush(60) == 0
    stops(publisher, "damaged", "reset --from headers")
    reset(publisher, "headers")
    assert published(publish(publisher, 2)) == [1, 2]


@pytest.mark.parametrize("backup", [True, False], ids=["with-backup", "without-backup"])
def test_without_its_checkpoint_topic_it_resumes_from_the_headers(backup, db, kafka, publisher):
    """The crash leaves the backup file and the slot behind what is committed."""
    publisher.start()
    publisher.kill()
    db.sql("insert into parcels values (2)")
    for time in range(1, 6):
        crash_at(publisher, "after-commit", time)
        if len(publisher.messages()) == 2:
            break
    kafka.delete_topics(checkpoint_topic(publisher))
    if not backup:
        shutil.rmtree(publisher.state_folder)
    assert published(publish(publisher, 3)) == [1, 2, 3]


def test_it_does_not_resume_from_headers_that_the_slot_has_passed(db, kafka, publisher):
    db.sql("comment on table parcels is 'moves the slot on'")
    publisher.catch_up()
    kafka.delete_topics(checkpoint_topic(publisher))
    shutil.rmtree(publisher.state_folder)
    stops(publisher, "ahead of the checkpoint", "reset --from")


def test_a_checkpoint_topic_that_has_gone_back_is_not_believed(db, kafka, publisher):
    older = kafka.read(checkpoint_topic(publisher))[-1]
    publish(publisher, 2)
    producer = Producer(kafka.client_settings())
    producer.produce(older.topic, older.raw_value, older.raw_key, headers=older.headers)
    assert producer.flush(60) == 0
    publisher.start(wait=False).wait_for_log("is behind the checkpoint's backup file.*reset --from headers")
    publisher.stop()
    reset(publisher, "headers")
    assert published(publish(publisher, 3)) == [1, 2, 3]


def test_a_topic_that_gains_partitions_or_is_deleted_stops_a_running_publisher(db, kafka, publisher):
    topic = publisher.topic("parcels")
    publisher.start()
    kafka.add_partitions(topic, 2)
    assert publisher.wait() == 1
    assert all(word in publisher.process.log for word in (topic, "partitions", "snapshot"))
    publisher.run("snapshot", "public.parcels")
    publisher.start().wait_for_messages(2)

    kafka.delete_topics(topic)
    assert publisher.wait() == 1
    assert all(word in publisher.process.log for word in (topic, "deleted", "snapshot"))
    db.sql("insert into parcels values (2)")
    stops(publisher, topic)
    assert kafka.topics(topic) == {}
    publisher.run("snapshot", "public.parcels")
    publisher.catch_up()
    assert {message.key.get("id") for message in publisher.messages()} >= {1, 2}


@pytest.mark.parametrize("store", ["kafka", "file"])
def test_it_moves_to_a_mirror_of_its_topics(store, db, kafka, make_publisher):
    """A mirror has the committed messages and their headers, but other offsets and topic ids, and no checkpoint topic."""
    db.sql(PARCELS)
    publisher = publish(publish(make_publisher({**JSON, "checkpoint.store": store})), 2)
    topic = publisher.topic("parcels")
    messages = kafka.read(topic)
    kafka.delete_topics(topic, *kafka.topics(checkpoint_topic(publisher)))
    kafka.create_topic(topic)
    producer = Producer(kafka.client_settings())
    for message in messages:
        producer.produce(topic, message.raw_value, message.raw_key, headers=message.headers)
    assert producer.flush(60) == 0
    db.sql("insert into parcels values (3)")
    stops(publisher, topic)
    assert "Nothing is lost" in reset(publisher, "headers")
    assert published(publish(publisher, 4)) == [1, 2, 3, 4]


def test_a_mirror_that_lags_behind_the_slot_is_not_taken_for_whole(db, kafka, publisher):
    topic = publisher.topic("parcels")
    [first] = kafka.read(topic)
    publish(publisher, 2)
    kafka.delete_topics(topic, checkpoint_topic(publisher))
    kafka.create_topic(topic)
    producer = Producer(kafka.client_settings())
    producer.produce(topic, first.raw_value, first.raw_key, headers=first.headers)
    assert producer.flush(60) == 0
    said = reset(publisher, "headers")
    assert "are lost" in said and "Nothing is lost" not in said
