"""The topics that a publisher makes, and those that it finds."""

TABLES = "create table parcels (id int primary key); create table vans (id int primary key)"
ROWS = """
    sql>  insert into parcels values (1); insert into vans values (2)
    want> @public.parcels  {"id":1}  {"op":"insert","after":{"id":1}}
    want> @public.vans     {"id":2}  {"op":"insert","after":{"id":2}}
"""


def test_topics_are_made_as_the_settings_say(db, kafka, publisher, case):
    db.sql(TABLES)
    publisher.configure(
        {
            "connector.partitions": 3,
            "connector.topic_config": {"retention.ms": "86400000"},
            "table": [{"match": "public.vans", "partitions": 2, "compact": True}],
        }
    )
    case(ROWS)
    assert kafka.topics(db.name) == {publisher.topic("parcels"): 3, publisher.topic("vans"): 2}
    parcels, vans = (kafka.topic_config(publisher.topic(table)) for table in ("parcels", "vans"))
    assert (parcels["cleanup.policy"], parcels["retention.ms"]) == ("delete", "86400000")
    assert vans["cleanup.policy"] == "compact"


def test_the_checkpoint_topic_is_made_so_that_it_stays_small(db, kafka, publisher):
    db.sql(TABLES)
    publisher.configure({"connector.partitions": 3}).catch_up()
    topic = f"_cdc.{db.name}.checkpoint"
    assert kafka.topics(topic) == {topic: 1}
    wanted = {
        "cleanup.policy": "compact",
        "segment.bytes": "1048576",
        "min.cleanable.dirty.ratio": "0.1",
        "segment.ms": "600000",
        "delete.retention.ms": "600000",
    }
    config = kafka.topic_config(topic)
    assert {name: config[name] for name in wanted} == wanted


def test_a_checkpoint_topic_that_would_expire_is_refused(db, kafka, publisher):
    db.sql(TABLES)
    kafka.create_topic(f"{db.name}-state", config={"cleanup.policy": "delete"})
    said = publisher.configure({"checkpoint.topic": f"{db.name}-state"}).catch_up(code=1).stderr
    assert f"{db.name}-state" in said and "compact" in said


def test_a_topic_that_exists_is_used_as_it_is(db, kafka, publisher, case):
    db.sql(TABLES)
    kafka.create_topic(publisher.topic("parcels"), 5, {"retention.ms": "3600000"})
    case(ROWS)
    assert kafka.topics(db.name) == {publisher.topic("parcels"): 5, publisher.topic("vans"): 1}
    assert kafka.topic_config(publisher.topic("parcels"))["retention.ms"] == "3600000"


def test_without_create_topics_a_missing_topic_stops_it_and_nothing_is_lost(db, kafka, publisher):
    db.sql("create table parcels (id int primary key)")
    publisher.configure({"connector.topic": "{name}.made"}).catch_up()
    db.sql("insert into parcels values (1)")
    publisher.configure({"connector.topic": "{name}.missing", "connector.create_topics": False})
    said = publisher.catch_up(code=1).stderr
    assert f"{db.name}.missing" in said and "create_topics" in said
    assert kafka.topics(f"{db.name}.missing") == {}

    publisher.configure({"connector.topic": "{name}.made"}).catch_up()
    assert [message.value["after"] for message in publisher.messages()] == [{"id": 1}]
