"""Connect's transforms in a running publisher and target. `cargo test received` holds each against the real one."""

import json
import re

import pytest

from testbed import debezium
from testbed import debezium_cases as cases

KAFKA = "org.apache.kafka.connect.transforms"
PLAIN = {"key.converter.schemas.enable": "false", "value.converter.schemas.enable": "false"}


def chain(**steps):
    """Each step is a class, of Kafka's unless it has a package, and its keys."""
    config = {"transforms": ",".join(steps)}
    for alias, (name, keys) in steps.items():
        config[f"transforms.{alias}.type"] = name if "." in name else f"{KAFKA}.{name}"
        config |= {f"transforms.{alias}.{key}": value for key, value in keys.items()}
    return config


@pytest.fixture
def connector(db, kafka, cleanup):
    def make(config):
        whole = {**debezium.postgres_connector(db), **PLAIN, **config}
        return cleanup.enter_context(cases.in_place_of(db, kafka, db.name, whole))

    return make


def test_a_source_routes_by_time_and_stops_at_a_value_that_cannot_be_cast(db, kafka, connector):
    db.sql("create table t (id int primary key, n text)")
    steps = chain(
        row=("io.debezium.transforms.ExtractNewRecordState", {}),
        cast=("Cast$Value", {"spec": "n:int32"}),
        route=("TimestampRouter", {"topic.format": "${topic}.${timestamp}", "timestamp.format": "yyyy'x'"}),
    )
    publisher = connector(steps)
    publisher.catch_up()
    db.sql("insert into t values (1, '7')")
    year = db.value("select to_char(now() at time zone 'utc', 'YYYY')")
    db.sql("insert into t values (2, 'seven'); insert into t values (3, '-9')")
    error = publisher.catch_up(code=1).stderr
    assert 'cannot convert a change of public.t: in the field "n"' in error
    assert "seven" not in error
    publisher.run("checkpoint", "skip", re.findall(r"checkpoint skip ([\w-]+)", error)[-1], "--yes")
    publisher.catch_up()
    assert [it.value for it in publisher.messages(f"{db.name}.public.t.{year}x")] == [
        {"id": 1, "n": 7},
        {"id": 3, "n": -9},
    ]


@pytest.mark.parametrize("encoding", ["avro", "json"])
def test_a_target_applies_what_its_transforms_make_of_the_messages(db, make_db, make_publisher, make_target, encoding):
    db.sql("create table t (id int primary key, price numeric(9,2), made bigint, card text); create table u (like t)")
    db.sql("alter table u add primary key (id)")
    source = make_publisher({"formatter.layout": "debezium", "formatter.encoding": encoding})
    steps = [
        {"topics": r".*\.u", "drop": True},
        {"unwrap": {"deletes": "tombstone"}},
        {"value": {"exclude": ["card"], "cast": {"price": "float64"}, "offset_field": "place"}},
        {"value": {"timestamp": {"field": "made", "to": "date", "unit": "seconds"}}},
        {"route": {"pattern": ".+", "with": "sales"}},
    ]
    target = make_target(source, make_db(), {"consumer.transform": steps})
    target.sync()
    db.sql("insert into t values (1, 2.5, 1706933106, '4111'), (2, 1, 0, ''); insert into u values (1)")
    db.sql("update t set price = 3.25 where id = 1; delete from t where id = 2")
    target.sync()
    [(row,)] = target.rows("sales", "to_jsonb(sales)::text")
    place = next(it.offset for it in source.kafka.read(source.topic("t"))[2:])
    assert json.loads(row) == {"id": 1, "price": 3.25, "made": "2024-02-03", "place": place}
    assert [target.has_table(name) for name in ("t", "u")] == [False, False]

    target.configure({"consumer.transform": [*steps, {"value": {"extract": "missing"}}]})
    db.sql("update t set price = 4")
    assert 'consumer.transform does not fit it: there is no field "missing"' in target.sync(code=1).stderr
