"""The `debezium` layout and a connector's file as the settings. Real Debezium runs only in `scripts/debezium`."""

import json
import shutil
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed import debezium
from testbed import debezium_cases as cases
from testbed.tools import CHECKOUT

PLAIN = {"key.converter.schemas.enable": "false", "value.converter.schemas.enable": "false"}


@pytest.fixture
def connector(db, kafka, cleanup):
    """Makes a publisher of a connector's JSON."""

    def make(config=None):
        whole = {**debezium.postgres_connector(db), **(config or {})}
        return cleanup.enter_context(cases.in_place_of(db, kafka, db.name, whole))

    return make


def test_messages_equal_those_that_debezium_made_of_the_same_changes(db, kafka, cleanup):
    cases.create_tables(db)
    publishers = {case: cleanup.enter_context(cases.publisher_for(db, kafka, case)) for case in cases.CASES}
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda publisher: publisher.catch_up(timeout=300), publishers.values()))
        cases.make_changes(db)
        list(pool.map(lambda publisher: publisher.catch_up(timeout=300), publishers.values()))
    ours = [message for case, publisher in publishers.items() for message in cases.read_ours(publisher, case)]
    theirs = cases.recorded()
    assert {message.case for message in theirs} == set(cases.CASES)
    assert "\n".join(cases.differences(theirs, ours, same_log=False)) == ""


def test_the_sample_runs(db, publisher, tmp_path):
    db.sql("create table orders (id int primary key, total numeric(9,2)); insert into orders values (1, 2.5)")
    db.sql("create table customers (id int primary key, password_hash text); create table other (id int primary key)")
    db.sql("insert into customers values (7, 'secret'); insert into other values (1)")
    shutil.copytree(CHECKOUT / "conf/debezium", tmp_path, dirs_exist_ok=True)
    publisher.config = tmp_path / "connector.json"
    text = publisher.config.read_text().replace('"cdc"', '"shop"').replace("shop", db.name)
    publisher.config.write_text(text.replace("5432", str(db.server.port)).replace("localhost", "127.0.0.1"))
    publisher.env = {
        "SHOP_PASSWORD": db.password,
        "CDC_CONNECTOR__BROKERS": ",".join(publisher.kafka.brokers),
        "CDC_HTTP__LISTEN": "off",
    }
    publisher.catch_up()
    db.sql("delete from orders")
    publisher.catch_up()
    seen = [
        (it.key, it.value and (it.value["op"], it.value["after"]))
        for it in publisher.messages(publisher.topic("orders"))
    ]
    assert seen == [({"id": 1}, ("r", {"id": 1, "total": "2.50"})), ({"id": 1}, ("d", None)), ({"id": 1}, None)]
    assert [it.value["after"] for it in publisher.messages(publisher.topic("customers"))] == [{"id": 7}]
    assert len(publisher.topics()) == 2

    # Cron has no secrets, and the settings that are printed have none.
    assert db.password not in publisher.run("config").stdout
    del publisher.env["SHOP_PASSWORD"]
    assert "not running" in publisher.run("status", code=2).stdout
    assert "the variable SHOP_PASSWORD is not set" in publisher.catch_up(code=2).stderr


def test_what_debezium_loses_is_kept(db, connector):
    db.sql("""create type pair as (x int, y int);
              create table t (id int primary key, state text default 'open', n numeric(9,2) not null, p pair not null,
                              grid int[], later text)""")
    publisher = connector()
    publisher.catch_up()
    db.sql("insert into t values (1, null, 'NaN', (1,2), '{{1},{2}}', 'x'), (2, 'a', 1, (1,2), null, null)")
    db.sql("insert into t values (3, 'a', 1, (1,2), null, 'x'); update t set later = 'y' where id = 2")
    db.sql("alter table t alter later set not null")
    publisher.catch_up()
    first, second, third, _ = publisher.messages()

    def required(message):
        return [field["field"] for field in message.value["schema"]["fields"][1]["fields"] if not field["optional"]]

    row = {"id": 1, "state": None, "n": None, "p": "(1,2)", "grid": [1, 2], "later": "x"}
    assert first.value["payload"]["after"] == row
    assert json.loads(first.headers["cdc.exact"]) == {"after.n": "NaN", "after.grid": "{{1},{2}}"}
    # A row that is null where today's catalog forbids it has a schema that allows that. Its key stays the same.
    assert second.value["payload"]["after"]["later"] is None
    assert (required(first), required(second), required(third)) == ([], [], ["id", "n", "later"])
    assert first.key["schema"] == third.key["schema"]


def test_a_compacted_topic_gets_whole_rows_and_true_tombstones(db, connector):
    db.sql("create table t (id int primary key, n int, body text); alter table t alter body set storage external")
    unwrap = {"transforms": "u", "transforms.u.type": "io.debezium.transforms.ExtractNewRecordState"}
    publisher = connector({**PLAIN, **unwrap, "topic.creation.default.cleanup.policy": "compact"})
    publisher.catch_up()
    db.sql("insert into t values (1, 0, repeat('x', 5000)); update t set n = 1")
    publisher.catch_up()
    db.sql("delete from t")
    publisher.catch_up()
    rows = [it.raw_value and (it.value["n"], it.value["body"][:30]) for it in publisher.messages()]
    assert rows == [(0, "x" * 30), (1, "__debezium_unavailable_value"), (1, "x" * 30), None]


@pytest.mark.parametrize("encoding", ["avro", "avro-json"])
def test_the_layout_is_read_by_consume_and_follows_the_version(db, make_publisher, encoding):
    db.sql("""create table "1 t" (id int primary key, "a b" numeric(9,2) default 1, state text default 'open')""")
    settings = {"formatter.layout": "debezium", "formatter.encoding": encoding, "debezium.version": "2.5.4.Final"}
    publisher = make_publisher({**settings, "connector.partitions": 2, "connector.key_encoding": "avro"})
    publisher.catch_up()
    db.sql("""insert into "1 t" values (1, 2.5, null); truncate "1 t" """)
    publisher.catch_up()
    messages = sorted(publisher.run("consume").json_lines(), key=lambda it: it["headers"]["cdc.position"])
    assert [(it["key"], it["value"]["op"]) for it in messages] == [({"id": 1}, "c"), (None, "t"), (None, "t")]
    value = messages[0]["value"]
    assert value["after"] == {"id": 1, "a_b": "2.50", "state": None}
    assert list(value) == ["before", "after", "source", "op", "ts_ms", "transaction"]
    assert value["source"]["version"] == "2.5.4.Final"
    assert not [name for name in messages[0]["headers"] if name.startswith("__debezium")]


def test_a_snapshot_at_every_start_keeps_to_its_tables_and_rows(db, connector):
    db.sql("""create table a (id int primary key); create table b (like a including all);
              create table c (like a including all);
              insert into a values (1); insert into b values (1), (2); insert into c values (1)""")
    config = {
        "snapshot.mode": "always",
        "snapshot.include.collection.list": "public.[ab]",
        "snapshot.select.statement.overrides": "public.b",
        "snapshot.select.statement.overrides.public.b": "select * from public.b where id > 1 order by id;",
    }
    publisher = connector(PLAIN | config)

    def published():
        publisher.catch_up()
        return sorted((it.topic[-1], it.value["op"], it.key["id"]) for it in publisher.new_messages())

    assert published() == [("a", "r", 1), ("b", "r", 2)]
    db.sql("insert into b values (0); insert into c values (2)")
    assert published() == [("a", "r", 1), ("b", "c", 0), ("b", "r", 2), ("c", "c", 2)]


def test_an_outbox_cannot_name_an_internal_topic(db, connector):
    db.sql("create table box (id int primary key, aggregatetype text, aggregateid text, payload text)")
    outbox = {"type": "io.debezium.transforms.outbox.EventRouter", "route.topic.replacement": "${routedByValue}"}
    publisher = connector({"transforms": "o", **{f"transforms.o.{key}": value for key, value in outbox.items()}})
    publisher.catch_up()
    db.sql("insert into box values (1, %s, 'k', 'v')", f"_cdc.{db.name}.checkpoint")
    error = publisher.catch_up(code=1).stderr
    assert "names an internal topic" in error
    assert "checkpoint skip 0000-" in error


def test_every_key_gets_a_verdict_and_the_printed_settings_load(db, connector, tmp_path):
    secrets = tmp_path / "secrets.properties"
    secrets.write_text("password=p@ss/word\n")
    config = {
        **cases.connector(db, "fields"),
        "database.password": f"${{file:{secrets}:password}}",
        "schema.include.list": "public",
        "max.batch.size": "1",
        "signal.data.collection": "public.signals",
        "producer.override.linger.ms": "7",
        "mistyped": "x",
    }
    publisher = connector(config)
    printed = publisher.run("config").stdout
    assert [key for key in config if f" {key} is honoured" not in printed] == [
        "plugin.name",
        "publication.autocreate.mode",
        "max.batch.size",
        "signal.data.collection",
        "mistyped",
    ]
    assert "mistyped has no effect: it is not a known key" in printed
    settings = tomllib.loads(printed)
    assert settings["reader"]["exclude"] == [r"!/(?i:public)\..*/"]
    assert settings["connector"]["properties"]["linger.ms"] == "7"

    properties = publisher.config.with_suffix(".properties")
    whole = {"name": db.name, **debezium.postgres_connector(db), **config}
    properties.write_text("".join(f"{key} = {value}\r\n" for key, value in whole.items()), "utf-8-sig")
    publisher.config = properties
    assert tomllib.loads(publisher.run("config").stdout) == settings
    publisher.config = properties.with_name("printed.toml")
    publisher.config.write_text(printed)
    assert tomllib.loads(publisher.run("config").stdout) == settings


def test_keys_that_would_change_the_data_are_refused_together(connector):
    refused = {
        "table.include.list": "(?!public.audit).*",
        "value.converter": "io.confluent.connect.protobuf.ProtobufConverter",
        "time.precision.mode": "exact",
        "transforms.a.type": "io.debezium.transforms.ContentBasedRouter",
        "transforms.b.drop.fields.header.name": "Changed",
    }
    others = {"transforms": "a,b", "transforms.b.type": "io.debezium.transforms.ExtractNewRecordState"}
    others["column.mask.hash.MD2.with.salt.CzQMA"] = "public.t.a"
    error = connector(refused | others).catch_up(code=2).stderr
    assert [key for key in [*refused, "with.salt.<hidden>"] if f"{key} is refused" not in error] == []
    assert "CzQMA" not in error


def test_a_list_that_names_partitions_is_refused(db, connector):
    db.sql("""
        create table t (id int primary key);
        create table orders (id int primary key, card text) partition by range (id);
        create table orders_1 partition of orders default
    """)
    for key, items, setting in [
        ("table.include.list", r"public.t,public.orders_\d+", "reader.tables"),
        ("table.exclude.list", r"public.orders_\d+", "reader.exclude"),
        ("column.exclude.list", r"public.orders_\d+.card", "debezium.exclude_columns"),
    ]:
        assert f"{setting} names partition public.orders_1" in connector({key: items}).catch_up(code=2).stderr
    fit = connector({"column.exclude.list": "public.orders.*.card", "table.exclude.list": "public.tt"})
    assert "in reader.exclude matches no table" in fit.run("check").stdout


UNWRAP = {
    "transforms": "t",
    "transforms.t.type": "io.debezium.transforms.ExtractNewRecordState",
    "transforms.t.add.fields": "op,ts_ms",
}
ONE_TOPIC = {
    "transforms": "t",
    "transforms.t.type": "org.apache.kafka.connect.transforms.RegexRouter",
    "transforms.t.regex": r"(\w+)\..*",
    "transforms.t.replacement": "$1.all",
    "value.converter": "io.confluent.connect.avro.AvroConverter",
}


@pytest.mark.parametrize("config", [UNWRAP, ONE_TOPIC], ids=["unwrapped", "avro in one topic"])
def test_verify_finds_and_repairs_a_difference(db, connector, config):
    db.sql("""create table t (a int, b text, n int, body text, raw bytea, primary key (b, a));
              alter table t alter body set storage external, alter raw set storage external;
              create table u (like t including all); insert into u values (9, 'k');
              insert into t select g, 'k', 0, repeat('x', 3000), repeat('y', 3000)::bytea
              from generate_series(1, 4) g""")
    publisher = connector(config)
    publisher.catch_up()
    db.sql("update t set n = 1; delete from t where a = 1; update t set a = 5 where a = 2")
    publisher.catch_up()
    publisher.run("verify")

    # Truncates are skipped, as they are by Debezium.
    db.sql("truncate t; insert into t values (3, 'k', 2)")
    publisher.start()
    assert "public.t: DIFFERENT, 1 row, 2 extra" in publisher.run("verify", code=3).stdout
    publisher.run("verify", "--repair")
    publisher.run("verify")
