"""The files of Confluent's JDBC source, and of Confluent's and Debezium's JDBC sinks, as the settings.

tests/jdbc/recorded.jsonl holds what Confluent's own classes and Kafka's JsonConverter made of the tables beside it.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from confluent_kafka import Producer

from testbed.mysql import MysqlDatabase
from testbed.odbc import SqliteDatabase, odbc_url
from testbed.publisher import Publisher
from testbed.tools import CHECKOUT

SOURCE = "io.confluent.connect.jdbc.JdbcSourceConnector"
SINK = "io.confluent.connect.jdbc.JdbcSinkConnector"
RECORDED = [json.loads(line) for line in (CHECKOUT / "tests/jdbc/recorded.jsonl").read_text("utf-8").splitlines()]


@pytest.fixture
def connector(kafka, cleanup):
    """Makes a service whose settings are a connector's JSON, for this database."""

    def make(db, name, config):
        service = cleanup.enter_context(Publisher(db, kafka, {"name": f"{db.name}_{name}"}))
        scheme = "mysql" if isinstance(db, MysqlDatabase) else "postgresql"
        shared = {
            "bootstrap.servers": ",".join(kafka.brokers),
            "connection.url": f"jdbc:{scheme}://127.0.0.1:{db.server.port}/{db.name}?user={db.name}",
            "connection.password": db.password,
        }
        service.config.unlink()
        service.config = service.config.with_name("connector.json")
        service.config.write_text(json.dumps({"name": service.name, "config": {**shared, **config}}))
        service.env = (
            {"CDC_HTTP__LISTEN": "off", "CDC_POLL__DELAY": "0s"}
            if SOURCE in config.values()
            else {"CDC_HTTP__LISTEN": "off"}
        )
        return service

    return make


def catch_up(services):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(Publisher.catch_up, services))


def test_messages_equal_those_of_confluent_s_source(db, mysql_db, kafka, connector):
    databases, services = {"postgres": db, "mysql": mysql_db}, {}
    for server, database in databases.items():
        database.sql((CHECKOUT / f"tests/jdbc/{server}.sql").read_text("utf-8"))
    for number, case in enumerate(RECORDED):
        database = databases[case["server"]]
        keys = {"connector.class": SOURCE, "mode": "bulk", "topic.prefix": f"{database.name}-{number}-"}
        services[keys["topic.prefix"] + "sample"] = connector(database, f"n{number}", {**keys, **case["keys"]})
    catch_up(services.values())
    for topic, case in zip(services, RECORDED, strict=True):
        messages = kafka.read(topic)[: len(case["rows"])]
        assert [(it.raw_key, json.loads(it.raw_value)) for it in messages] == [
            (None, {"schema": case["schema"], "payload": row}) for row in case["rows"]
        ]


def test_each_mode_and_a_query_publish_their_rows(db, kafka, connector):
    db.sql("""create table users (id serial primary key, name text, free numeric, modified timestamptz not null default now());
              create table other (id int primary key); create view names as select id, name from users;
              insert into users (name, free) values ('ann', 1.5), ('bob', null); insert into other values (1)""")
    columns = {"incrementing.column.name": "id", "timestamp.column.name": "modified", "table.whitelist": "users"}
    cases = {
        "id": {**columns, "mode": "incrementing"},
        "time": {**columns, "mode": "timestamp"},
        "both": {**columns, "mode": "timestamp+incrementing"},
        "view": {"mode": "incrementing", "incrementing.column.mapping": ".*names:id", "table.types": "VIEW"},
        "query": {
            "mode": "incrementing",
            "incrementing.column.name": "id",
            "query": "select id, name from users where id > 1;",
        },
    }
    shared = {"connector.class": SOURCE, "value.converter.schemas.enable": "false"}
    services = [
        connector(db, name, {**shared, **keys, "topic.prefix": f"{db.name}-{name}"}) for name, keys in cases.items()
    ]
    catch_up(services)
    db.sql("update users set name = 'anne', modified = now() where id = 1; delete from users where id = 2")
    db.sql("insert into users (name) values ('cy'); alter table users add note text")
    catch_up(services)
    # Nothing could clear such a warning, since these topics cannot be audited.
    assert not any("may differ" in service.log for service in services)
    topics = [topic for topic in kafka.topics() if topic.startswith(f"{db.name}-")]
    names = {it.split("-")[1]: [json.loads(message.raw_value)["name"] for message in kafka.read(it)] for it in topics}
    assert names == {
        "idusers": ["ann", "bob", "cy"],
        "timeusers": ["ann", "bob", "anne", "cy"],
        "bothusers": ["ann", "bob", "anne", "cy"],
        "viewnames": ["ann", "bob", "cy"],
        "query": ["bob", "cy"],
    }


def test_the_samples_copy_a_table_as_avro_and_with_keys_follow_deletes(db, publisher, kafka, tmp_path):
    db.sql("""create table users (id serial primary key, pay numeric(9, 2), free numeric, modified timestamptz not null default now());
              insert into users (pay, free) values (1.5, 1e-30), (2, null)""")
    copy = SqliteDatabase(tmp_path, "copy")
    odbc_url(copy)
    publisher.env = {"SHOP_PASSWORD": db.password, "CDC_HTTP__LISTEN": "off"}
    for name in ("source.properties", "sink.json"):
        text = (CHECKOUT / "conf/jdbc" / name).read_text().replace("=cdc", "=shop").replace("shop", db.name)
        text = text.replace("localhost:9092", ",".join(kafka.brokers)).replace(
            "localhost:5432", f"127.0.0.1:{db.server.port}"
        )
        (tmp_path / name).write_text(text.replace("copy.db", copy.path.name), "utf-8")

    def run(name, *arguments, code=0):
        publisher.config = tmp_path / name
        return publisher.run(*arguments, code=code)

    avro = ["--set", "formatter.encoding=avro"]
    run("source.properties", "start", "--until-caught-up", *avro)
    run("sink.json", "start", "--until-caught-up")
    rows = copy.sql(f'select id, pay, free from "kafka_{db.name}-users" order by 1')
    assert [(*it[:2], it[2] and Decimal(it[2])) for it in rows] == [(1, 1.5, Decimal("1e-30")), (2, 2.0, None)]
    assert "cannot be checked" in run("source.properties", "verify", *avro, code=1).stdout

    source = tmp_path / "source.properties"
    source.write_text(
        source.read_text()
        .split("transforms=")[0]
        .replace("-source", "-keyed")
        .replace("=" + db.name + "-\n", f"={db.name}-k\n")
    )
    keyed = [*avro, "--set", "debezium.jdbc.keys=true"]
    run("source.properties", "start", "--until-caught-up", *keyed)
    db.sql("delete from users where id = 1")
    run("source.properties", "verify", "--repair", *keyed)
    run("sink.json", "start", "--until-caught-up")
    assert copy.sql(f'select id from "kafka_{db.name}-kusers"') == [(2,)]


def test_the_sinks_write_the_tables_that_the_connectors_would(db, make_db, make_publisher, kafka, connector):
    unwrap = {"unwrap": {"deletes": "tombstone"}, "topics": ".*plain"}
    settings = {"formatter.layout": "debezium", "formatter.encoding": "json", "connector.key_encoding": "json"}
    publisher = make_publisher({**settings, "debezium.transform": [unwrap], "connector.topic": "{name}.{table}"})
    for table in ("plain", '"Wrapped"'):
        db.sql(f'create table {table} (id int primary key, "Name" text, n int)')
    publisher.catch_up()
    for table in ("plain", '"Wrapped"'):
        db.sql(
            f"insert into {table} values (1, 'a', 1), (2, 'b', 2); update {table} set n = 5 where id = 1; delete from {table} where id = 2"
        )
    publisher.catch_up()
    copy = make_db()
    copy.sql("""create table known (id int primary key, "Name" text, n int); insert into known values (1, 'old', 0)""")
    plain = {"connector.class": SINK, "topics": f"{db.name}.plain", "auto.create": "true"}
    wrapped = {
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "topics": f"{db.name}.Wrapped",
        "schema.evolution": "basic",
    }
    upsert = {"insert.mode": "upsert", "delete.enabled": "true"}
    cases = [
        {**plain, "pk.mode": "record_key", **upsert},
        {**plain, "table.name.format": "log"},
        {**plain, "table.name.format": "by_offset", "pk.mode": "kafka", "fields.whitelist": "n"},
        {
            **plain,
            "table.name.format": "by_name",
            "pk.mode": "record_value",
            "pk.fields": "Name",
            "insert.mode": "UPSERT",
        },
        {**plain, "table.name.format": "known", "pk.mode": "record_key", "insert.mode": "update"},
        {**wrapped, "primary.key.mode": "record_key", **upsert},
        {**wrapped, "collection.name.format": "all_${source.table}", "field.exclude.list": "id"},
    ]
    catch_up([connector(copy, f"n{number}", keys) for number, keys in enumerate(cases)])
    topic = f"{db.name}.plain"
    for query, rows in {
        f"* from {topic}": [(1, "a", 5)],
        "* from log": [(1, "a", 1), (1, "a", 5), (2, "b", 2)],
        "__connect_topic, __connect_partition, n, row_to_json(t)->'id' from by_offset t": [
            (topic, 0, n, None) for n in (1, 2, 5)
        ],
        "* from by_name": [(1, "a", 5), (2, "b", 2)],
        "* from known": [(1, "a", 5)],
        f"id, name, n from {db.name}_wrapped": [(1, "a", 5)],
        "* from all_wrapped": [("a", 1), ("a", 5), ("b", 2)],
    }.items():
        assert sorted(copy.sql(f"select {query}")) == rows, query
    missing = connector(copy, "missing", {**plain, "auto.create": "false", "table.name.format": "none"})
    assert "has no table public.none" in missing.catch_up(code=1).stderr


def test_a_sink_takes_single_keys_routed_topics_and_marked_deletes_across_a_restart(db, kafka, connector):
    def produce(topic, *messages):
        producer = Producer(kafka.client_settings())
        for key, row in messages:
            fields = [{"field": name, "type": "string", "optional": True} for name in row or ()]
            value = row and json.dumps({"schema": {"type": "struct", "fields": fields}, "payload": row})
            producer.produce(f"{db.name}.{topic}", key=key, value=value)
        assert producer.flush(30) == 0

    def long(number):
        return number.to_bytes(8, signed=True)

    kafka.create_topics(f"{db.name}.{topic}" for topic in ("text", "long", "log"))
    db.sql("create table log (n serial primary key, v text)")
    router = {"type": "org.apache.kafka.connect.transforms.RegexRouter", "regex": r".*\.(.*)", "replacement": "$1"}
    shared = {"connector.class": SINK, "transforms": "r", **{f"transforms.r.{key}": it for key, it in router.items()}}
    keyed = {"pk.mode": "record_key", "pk.fields": "id", "insert.mode": "upsert", "delete.enabled": "true"}
    keyed |= {"auto.create": "true", "auto.evolve": "true"}
    cases = {
        "text": {**keyed, "key.converter": "org.apache.kafka.connect.storage.StringConverter"},
        "long": {**keyed, "key.converter": "org.apache.kafka.connect.converters.LongConverter"},
        "log": {},
    }
    sinks = [connector(db, name, {**shared, **keys, "topics": f"{db.name}.{name}"}) for name, keys in cases.items()]
    produce("text", ("7", {"v": "a"}), ("007", {"v": "b"}), ("x", {"v": "c"}))
    produce("long", (long(1), {"v": "a"}), (long(-(2**62)), {"v": "b"}))
    produce("log", (b"\xff", {"v": "a"}), ("k", {"v": "a"}))
    catch_up(sinks)
    produce("text", ("7", None), ("x", {"v": "c", "__deleted": "true"}))
    produce("long", (long(1), None))
    produce("log", ("k", None), (None, {"v": "b"}))
    catch_up(sinks)
    assert db.sql("select id, v, __deleted from text order by 1") == [("007", "b", None), ("x", "c", "true")]
    assert db.sql("select id, v from long") == [(-(2**62), "b")]
    assert db.sql("select * from log order by 1") == [(1, "a"), (2, "a"), (3, "b")]
    assert db.sql("select * from cdc_warnings") == []
    produce("long", (b"123", {"v": "c"}))
    assert "its key is not the bytes of an integer" in sinks[1].catch_up(code=1).stderr


def test_a_table_without_a_cursor_or_a_topic_of_its_own_is_a_stop(db, connector):
    db.sql("create table a (id int primary key); create table b (id int primary key)")
    keys = {"connector.class": SOURCE, "mode": "incrementing", "topic.prefix": f"{db.name}-"}
    unmapped = connector(db, "unmapped", {**keys, "incrementing.column.mapping": "public.a:id"})
    assert '"<none in incrementing.column.mapping>", which public.b' in unmapped.catch_up(code=2).stderr
    db.sql("create schema other; create table other.a (id int primary key)")
    twice = connector(db, "twice", {**keys, "incrementing.column.name": "id", "table.whitelist": "a"})
    error = twice.catch_up(code=None)
    assert error.code != 0 and "other.a" in error.stderr and "public.a" in error.stderr


def test_a_query_looks_in_the_current_schema(db, kafka, connector):
    db.sql("""create table k (v text); insert into k values ('public');
              create schema s; create table s.k (v text); insert into s.k values ('s')""")
    url = f"jdbc:postgresql://127.0.0.1:{db.server.port}/{db.name}?user={db.name}&currentSchema=s,+public"
    keys = {"connector.class": SOURCE, "mode": "bulk", "query": "select * from k", "topic.prefix": f"{db.name}-k"}
    connector(db, "k", {**keys, "connection.url": url}).catch_up()
    assert {json.loads(it.raw_value)["payload"]["v"] for it in kafka.read(f"{db.name}-k")} == {"s"}


def test_a_cursor_that_may_be_null_is_a_stop_unless_the_file_allows_it(db, kafka, connector):
    db.sql("create table n (id int primary key, at timestamptz); insert into n values (1, '2020-01-01')")
    keys = {"connector.class": SOURCE, "mode": "timestamp", "timestamp.column.name": "at", "topic.prefix": db.name}
    refused = connector(db, "strict", keys).catch_up(code=None)
    assert refused.code != 0 and "validate.non.null" in refused.stderr
    connector(db, "lax", {**keys, "validate.non.null": "false"}).catch_up()
    assert len(kafka.read(f"{db.name}n")) == 1
