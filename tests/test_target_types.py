"""Every type, from either source into either target, and topics that others have written."""

import json
import random
import re
from decimal import Decimal

import pytest
from confluent_kafka import Producer

import test_mysql_values
import test_types
from testbed import debezium_cases, releases, tools
from type_samples import texts


def produce(kafka, topic, messages):
    """Each message is a key, a value and perhaps headers, as text or as what becomes JSON."""
    kafka.create_topic(topic)
    producer = Producer(kafka.client_settings())
    for key, value, *headers in messages:
        key, value = (it if it is None or isinstance(it, str) else json.dumps(it) for it in (key, value))
        producer.produce(topic, key=key, value=value, headers=headers[0] if headers else {})
    assert producer.flush(30) == 0


@pytest.mark.parametrize("encoding", ["avro", "json"])
def test_between_two_postgres_servers_every_value_keeps_its_type_and_its_text(
    db, make_db, make_target, publisher, encoding
):
    copy = make_db()
    copy.sql("create extension hstore; create extension citext; create extension ltree")
    target = make_target(publisher.configure({"reader.mode": "full", "formatter.encoding": encoding}), copy)
    test_types.create_samples(db)
    target.sync()
    test_types.insert_samples(db)
    db.sql("alter type mood add value 'later' before 'new'")
    db.sql("create table moods (id int primary key, m mood not null); insert into moods values (1, 'later')")
    target.sync()
    query = "select * from samples order by id"
    assert texts(copy, query) == texts(db, query)
    types = (
        "select format_type(atttypid, atttypmod) from pg_attribute where attrelid = 'samples'::regclass order by attnum"
    )
    lacking = {own for (own,), (other,) in zip(db.sql(types), copy.sql(types), strict=True) if own != other}
    lacking = {name.removesuffix("[]") for name in lacking if not name.startswith("reg")}
    assert lacking == {"pair", "textrange", "net_price", "day"}
    assert copy.value("select enum_range(null::mood)::text") == db.value("select enum_range(null::mood)::text")
    target.verify()


def one_table_a_value(db, target, columns):
    """Returns the types and the constants that the target has refused. It must equal the source in all others."""
    target.configure({"target.on_error": "dead-letter", "target.table": "{table}"})
    definitions = ", ".join(f"v{number} {kind}" for number, (kind, _) in enumerate(columns))
    db.sql(f"create table t (id int primary key, {definitions})")
    target.sync()
    rows = [(number, kind, constant) for number, (kind, constants) in enumerate(columns) for constant in constants]
    db.sql("; ".join(f"insert into t (id, v{number}) values ({id}, {it})" for id, (number, _, it) in enumerate(rows)))
    target.sync()
    refused = sorted(json.loads(key)["id"] for (key,) in target.rows("cdc_rejected", "cdc_rejected.key"))
    [report] = target.verify("--json", "--max-keys", "999", code=None).json()["tables"]
    assert ([rows[key["id"]] for key in report["different"]["keys"]], report["extra"]["count"]) == ([], 0)
    assert (report["rows"], sorted(key["id"] for key in report["missing"]["keys"])) == (len(rows), refused)
    return [rows[id][1:] for id in refused]


def test_postgres_into_mysql_refuses_only_what_mysql_has_no_value_for(db, make_mysql_db, make_target, publisher):
    target = make_target(publisher.configure({"reader.mode": "full"}), make_mysql_db())
    db.sql(test_types.DECLARATIONS)

    def constants(kind):
        literals = [it.literal if isinstance(it, test_types.Sample) else it for it in test_types.SAMPLES[kind]]
        return [f"{test_types.quoted(literal)}::{kind}" for literal in literals]

    columns = [(kind, constants(kind)) for kind in test_types.TYPES]
    columns += [(f"{kind}[]", [f"array[{', '.join(all)}, null]::{kind}[]"]) for kind, all in columns if "[" not in kind]
    refused = one_table_a_value(db, target, columns)
    beyond = ("nfinity", "NaN", " BC", "10000-", "12000-", "9999-12-31 23:00-05", "294276", "5874897")
    assert [constant for _, constant in refused if not any(mark in constant for mark in beyond)] == []
    assert len(refused) > 10


def test_mysql_into_either_kind_refuses_only_what_that_has_no_value_for(mysql_db, make_publisher, make_target, copy):
    target = make_target(make_publisher({"reader.mode": "full"}, db=mysql_db), copy)
    mysql_db.sql("set sql_mode = ''")
    kinds = test_mysql_values.types(random.Random(5), mysql_db.server)
    refused = one_table_a_value(mysql_db, target, [(kind, [make() for _ in range(4)]) for kind, make in kinds])
    # An enum's 0 stands for a value that was not valid.
    if target.is_mysql:
        assert [it for it in refused if not (it[0].startswith("enum") and it[1] == "0") and it[0] != "json"] == []
    else:
        has_nul = lambda constant: "x'" in constant and b"\0" in bytes.fromhex(constant.split("'")[1])  # noqa: E731
        assert [it for it in refused if not ("-00" in it[1] or it[0].startswith("time(") or has_nul(it[1]))] == []


def test_topics_that_real_debezium_wrote_give_the_tables_that_it_read(db, copy, make_target, kafka):
    debezium_cases.create_tables(db)
    debezium_cases.make_changes(db)
    topics = {}
    sent = 0
    for seen in debezium_cases.recorded():
        if seen.case in ("defaults", "transactions", "unwrap") and "lines" not in seen.topic:
            # A tombstone has no time, and follows its delete.
            sent = int([sent, *re.findall(r'"ts_ns":(\d+)', seen.value or "")][-1])
            topics.setdefault(seen.topic.replace("<db>", db.name), []).append((sent, seen))
    for topic, messages in topics.items():
        # The recording has one partition after another, and here they become one.
        messages.sort(key=lambda it: it[0])
        produce(kafka, topic, [(seen.key, seen.value, seen.headers) for _, seen in messages])
    settings = {"target.on_error": "dead-letter", "target.table": "{table}"}
    target = make_target(f"{db.name}_defaults.*", copy, settings)
    target.catch_up()
    same = {
        "orders": "id, customer, card, note, qty, at, coupon",
        "numbers": "id, i2, i4, i8, n, wide, free",
        "times": "id, d, ts, ts0, ts3, ts4",
        "large": "id, n, t, raw",
        "keyed": "n, d, t, raw, f, v",
        "keyless": "*",
        "texts": "id, v, t, raw, x, e",
    }
    for table, columns in same.items():
        assert target.rows(table, columns) == db.sql(f"select {columns} from {table} order by 1"), table
    refused = {topic.rpartition(".")[2] for (topic,) in target.rows("cdc_rejected", "topic")}
    assert refused == ({"extremes"} if target.is_mysql else set())
    if not target.is_mysql:
        for query in (
            "select t, t3, z, z3 from times",
            "select b, i8, n, t, u, d, z from lists",
            "select b, f4, f8 from numbers",
            "select f8, d, t, ts, z from extremes",
        ):
            assert texts(copy, f"{query} order by id") == texts(db, f"{query} order by id")

    unwrapped = make_target(f"{db.name}_unwrap.public.orders", copy, {"name": "unwrapped", "target.table": "plain"})
    unwrapped.catch_up()
    assert unwrapped.rows("plain", same["orders"]) == target.rows("orders", same["orders"])
    # Heartbeats and the topic of transactions are no tables.
    changes = {"name": "history", "target.mode": "history", "target.table": "h_{table}"}
    history = make_target(f"{db.name}_transactions.*", copy, changes)
    history.catch_up()
    assert [op for (op,) in history.rows("h_orders", "_op", "_position")][:4] == [
        "insert",
        "update",
        "delete",
        "insert",
    ]
    assert len(history.run("checkpoint", "show", "--json").json()["tables"]) == 3


def test_debeziums_avro_is_read_through_its_registry(db, make_db, make_target, kafka, cleanup):
    """The publisher stands in for Debezium here. `test_debezium.py` shows that the two write the same schemas and bytes."""
    debezium_cases.create_tables(db)
    publisher = cleanup.enter_context(debezium_cases.publisher_for(db, kafka, "avro"))
    publisher.catch_up()
    debezium_cases.make_changes(db)
    publisher.catch_up()
    settings = {"registry.url": publisher.registry_url(), "target.on_error": "dead-letter"}
    target = make_target(publisher, make_db(), settings)
    target.catch_up()
    for query in (
        "select * from orders",
        "select id, i8, n, wide, trim_scale(free) from numbers",
        "select id, d, t, ts, z from times",
    ):
        assert texts(target.copy, f"{query} order by id") == texts(db, f"{query} order by id")


def test_json_without_schemas_makes_a_table_that_widens_and_a_tombstone_deletes(db, copy, make_target, kafka):
    exact = "12345678901234567890.123456789"
    messages = [
        ({"id": 1}, {"n": 1, "note": None, "table": "not.this"}),
        ({"id": 2}, f'{{"n": {exact}, "tags": ["a", 1.10]}}'),
        ({"id": 3}, {"n": 3, "note": "c"}),
        ({"id": 1}, None),
    ]
    produce(kafka, f"{db.name}.things", messages)
    produce(kafka, f"{db.name}.words", [("k", {"v": 1}), ("k", {"v": 2}), ("gone", {"v": 3}), ("gone", None)])
    target = make_target(f"{db.name}.*", copy)
    assert "`key_columns`" in target.catch_up(code=1).stderr
    target.configure({"table": [{"match": "*.*words", "key_columns": ["word"]}]}).catch_up()
    tags = "tags" if target.is_mysql else "tags::text"
    rows = [(2, Decimal(exact), None, '["a",1.10]'), (3, 3, "c", None)]
    assert target.rows(f"{db.name}_things", f"id, n, note, {tags}") == rows
    assert target.rows(f"{db.name}_words", "word, v") == [("k", 2)]


@pytest.mark.parametrize("version", releases.COMMITS)
def test_topics_of_an_earlier_release_are_applied_and_those_of_this_one_after_them(db, target, version):
    db.sql("create type mood as enum ('new'); create domain price as numeric(6,2)")
    db.sql("create table t (id int primary key, m mood, p price, at timestamptz); create table k (n int)")
    db.sql("alter table k replica identity full; insert into t values (1, 'new', 1.5, now()), (2, null, 2, null)")
    target.source.binary = releases.binary(version)
    target.sync()
    db.sql("update t set id = 3 where id = 1; insert into k values (1); truncate k; insert into k values (2), (2)")
    target.sync()
    target.source.binary = tools.binary()
    db.sql("delete from t where id = 2; insert into t values (4, 'new', 4, null); update k set n = 3")
    target.sync()
    assert target.rows("t", "id, m, p") == [(3, "new", Decimal("1.50")), (4, "new", Decimal("4.00"))]
    target.verify()
