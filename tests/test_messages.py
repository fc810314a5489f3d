"""Each kind of statement gives the messages that docs/messages.md shows."""

import datetime
import hashlib

import pytest

from java_clients import assert_java_agrees

BIG = "x" * 20000


def cleaned(legal, original):
    return f"{legal}_{hashlib.sha256(original.encode()).hexdigest()[:8]}"


@pytest.mark.parametrize("encoding", ["avro", "json"])
def test_inserts_updates_deletes_and_truncates(db, publisher, case, encoding):
    db.sql("""
        create table parcels (id int primary key, state text default 'open');
        create table scans (id int primary key references parcels);
    """)
    publisher.configure({"formatter.encoding": encoding})
    began = db.value("select now()")
    messages = case("""
        sql>  insert into parcels values (7, null), (8, default)
        want> @public.parcels  {"id":7}  {"op":"insert","table":"public.parcels","after":{"id":7,"state":null}}
        want> @public.parcels  {"id":8}  {"op":"insert","after":{"id":8,"state":"open"}}
        sql>  begin; delete from parcels; rollback
        sql>  update parcels set state = 'sent' where id = 7
        want> {"id":7}  {"op":"update","after":{"id":7,"state":"sent"}}
        sql>  delete from parcels where id = 8
        want> {"id":8}  {"op":"delete","before":{"id":8,"state":null},"absent":["before.state"]}
        sql>  truncate parcels cascade; insert into parcels values (9)
        want> @public.parcels  {"cdc.truncate":"public.parcels"}  {"op":"truncate","table":"public.parcels"}
        want> @public.scans    {"cdc.truncate":"public.scans"}    {"op":"truncate","table":"public.scans"}
        want> {"id":9}  {"op":"insert","after":{"id":9,"state":"open"}}
    """)
    first = messages[0]
    assert first.raw_key == b'{"id":7}'
    assert " ".join(first.value) == "op table position transaction before after absent exact commit"
    assert all(message.position == message.value["position"] for message in messages)
    assert {message.headers["cdc.publisher"].decode() for message in messages} == {publisher.name}
    ids = [message.value["transaction"]["id"] for message in messages]
    assert [ids.index(one) for one in ids] == [0, 0, 2, 3, 4, 4, 4]
    committed_at = datetime.datetime.fromisoformat(str(first.value["transaction"]["committed_at"]))
    assert began <= committed_at <= db.value("select now()")


def test_each_replica_identity_and_changes_of_key(db, publisher, case):
    db.sql("""
        create table plain (a int, b text, v int, primary key (b, a));
        create table whole (id int primary key, v int); alter table whole replica identity full;
        create table indexed (id int primary key, code text not null unique, v int);
        alter table indexed replica identity using index indexed_code_key;
        create table keyless (v int); alter table keyless replica identity full;
        create table deferred (id int primary key deferrable); alter table deferred replica identity full;
    """)
    messages = case("""
        sql>  insert into plain values (1, 'k', 0); update plain set a = 2; update plain set a = 1
        want> {"a":1,"b":"k"}  {"op":"insert","after":{"a":1,"b":"k","v":0}}
        want> {"a":1,"b":"k"}  {"op":"delete","before":{"a":1,"b":"k","v":null},"absent":["before.v"]}
        want> {"a":2,"b":"k"}  {"op":"insert","after":{"a":2,"b":"k","v":0}}
        want> {"a":2,"b":"k"}  {"op":"delete","before":{"a":2,"b":"k","v":null},"absent":["before.v"]}
        want> {"a":1,"b":"k"}  {"op":"insert","after":{"a":1,"b":"k","v":0}}
        sql>  insert into whole values (1, null); update whole set v = 5; update whole set id = 2
        want> {"id":1}  {"op":"insert","after":{"id":1,"v":null}}
        want> {"id":1}  {"op":"update","before":{"id":1,"v":null},"after":{"id":1,"v":5}}
        want> {"id":1}  {"op":"delete","before":{"id":1,"v":5}}
        want> {"id":2}  {"op":"insert","after":{"id":2,"v":5}}
        sql>  insert into indexed values (1, 'a', 0); update indexed set id = 2; update indexed set code = 'b'
        want> {"code":"a"}  {"op":"insert","after":{"id":1,"code":"a","v":0}}
        want> {"code":"a"}  {"op":"update","after":{"id":2,"code":"a","v":0}}
        want> {"code":"a"}  {"op":"delete","before":{"id":null,"code":"a","v":null},"absent":["before.id","before.v"]}
        want> {"code":"b"}  {"op":"insert","after":{"id":2,"code":"b","v":0}}
        sql>  insert into keyless values (1); update keyless set v = 2; delete from keyless
        want> null  {"op":"insert","after":{"v":1}}
        want> null  {"op":"update","before":{"v":1},"after":{"v":2}}
        want> null  {"op":"delete","before":{"v":2}}
        sql>  insert into deferred values (1), (2); update deferred set id = id + 1
        want> null  {"op":"insert","after":{"id":1}}
        want> null  {"op":"insert","after":{"id":2}}
        want> null  {"op":"update","before":{"id":1},"after":{"id":2}}
        want> null  {"op":"update","before":{"id":2},"after":{"id":3}}
    """)
    assert messages[0].raw_key == b'{"a":1,"b":"k"}'
    assert len({message.position for message in messages}) == len(messages)
    assert_java_agrees(publisher, messages)


def test_an_unchanged_large_value_is_absent_or_filled_in_and_never_null(db, publisher, case):
    long_key = "k" * 2500
    db.sql("""
        create table plain (id int primary key, n int, t text not null, a int[]);
        alter table plain alter t set storage external, alter a set storage external;
        create table whole (id int primary key, n int, t text);
        alter table whole replica identity full, alter t set storage external;
        create table long_key (id text primary key, n int); alter table long_key alter id set storage external;
    """)
    messages = case(f"""
        sql>  insert into plain select 1, 0, '{BIG}', array_agg(g) from generate_series(1, 5000) g
        want> {{"id":1}}  {{"op":"insert","after":{{"id":1,"n":0,"t":"{BIG}","a":"<any>"}}}}
        sql>  update plain set n = 1
        want> {{"id":1}}  {{"op":"update","after":{{"id":1,"n":1,"t":null,"a":null}},"absent":["after.t","after.a"]}}
        sql>  update plain set a = null
        want> {{"id":1}}  {{"op":"update","after":{{"id":1,"n":1,"t":null,"a":null}},"absent":["after.t"]}}
        sql>  insert into whole values (1, 0, '{BIG}'); update whole set n = 1
        want> {{"id":1}}  {{"op":"insert","after":{{"id":1,"n":0,"t":"{BIG}"}}}}
        want> {{"id":1}}  {{"op":"update","before":{{"id":1,"n":0,"t":"{BIG}"}},"after":{{"id":1,"n":1,"t":"{BIG}"}}}}
        sql>  insert into long_key values ('{long_key}', 0); update long_key set n = 1
        want> {{"id":"{long_key}"}}  {{"op":"insert","after":{{"id":"{long_key}","n":0}}}}
        want> {{"id":"{long_key}"}}  {{"op":"update","before":{{"id":"{long_key}","n":null}},"after":{{"id":"{long_key}","n":1}},"absent":["before.n"]}}
    """)
    assert_java_agrees(publisher, messages)


def test_a_row_whose_large_value_the_topic_needs_is_read_again(db, publisher, case):
    for table in ("moved", "compacted", "bare"):
        db.sql(
            f"create table {table} (id int primary key, n int, t text); alter table {table} alter t set storage external"
        )
        db.sql(f"insert into {table} values (1, 0, '{BIG}')")
    publisher.configure(
        {"table": [{"match": "public.compacted", "compact": True}, {"match": "public.bare", "layout": "row"}]}
    )
    case(f"""
        sql>  update moved set id = 2
        want> {{"id":1}}  {{"op":"delete","before":{{"id":1,"n":null,"t":null}},"absent":["before.n","before.t"]}}
        want> {{"id":2}}  {{"op":"insert","after":{{"id":2,"n":0,"t":null}},"absent":["after.t"]}}
        want> {{"id":2}}  {{"op":"snapshot","after":{{"id":2,"n":0,"t":"{BIG}"}}}}
    """)
    case(f"""
        sql>  update compacted set n = 1
        want> {{"id":1}}  {{"op":"update","after":{{"id":1,"n":1,"t":null}},"absent":["after.t"]}}
        want> {{"id":1}}  {{"op":"snapshot","after":{{"id":1,"n":1,"t":"{BIG}"}}}}
    """)
    [row] = case(f"""
        sql>  update bare set n = 1
        want> {{"id":1}}  {{"id":1,"n":1,"t":"{BIG}"}}
    """)
    assert row.headers["cdc.op"] == b"snapshot"


def test_before_and_after_images(db, publisher, case):
    for table in ("keys", "nothing", "updated"):
        db.sql(f"create table {table} (id int primary key, a int, b int); alter table {table} replica identity full")
    db.sql("create table unknown (id int primary key, a int, b int)")
    for table in ("keys", "nothing", "updated", "unknown"):
        db.sql(f"insert into {table} values (1, 2, 3)")
    blocks = [
        {"match": "public.nothing", "before_image": "none"},
        {"match": "public.u*", "after_image": "updated"},
    ]
    publisher.configure({"formatter.before_image": "key", "table": blocks})
    case("""
        sql>  update keys set a = 4
        want> {"id":1}  {"op":"update","before":{"id":1,"a":null,"b":null},"after":{"id":1,"a":4,"b":3},"absent":["before.a","before.b"]}
        sql>  update nothing set a = 4; delete from nothing
        want> {"id":1}  {"op":"update","after":{"id":1,"a":4,"b":3}}
        want> {"id":1}  {"op":"delete"}
        sql>  update updated set a = null; update updated set id = 2
        want> {"id":1}  {"op":"update","before":{"id":1,"a":null,"b":null},"after":{"id":1,"a":null,"b":null},"absent":["before.a","before.b","after.b"]}
        want> {"id":1}  {"op":"delete","before":{"id":1,"a":null,"b":null},"absent":["before.a","before.b"]}
        want> {"id":2}  {"op":"insert","after":{"id":2,"a":null,"b":3}}
        # Without the old row, any column may have changed.
        sql>  update unknown set a = 4
        want> {"id":1}  {"op":"update","after":{"id":1,"a":4,"b":3}}
    """)


def test_generated_columns_partitions_and_inheritance(db, case):
    db.sql("""
        create table made (id int primary key generated always as identity, n int, twice int generated always as (n * 2) stored);
        create table root (id int, r int, v text, primary key (id, r)) partition by list (r);
        alter table root replica identity full;
        create table leaf_1 partition of root for values in (1);
        create table leaf_2 (v text, r int not null, id int not null);
        alter table root attach partition leaf_2 for values in (2);
        create table parent (id int primary key);
        create table child (extra text, primary key (id)) inherits (parent);
    """)
    twice = ',"twice":6' if db.server.version >= 18 else ""
    case(f"""
        sql>  insert into made (n) values (3)
        want> {{"id":1}}  {{"op":"insert","after":{{"id":1,"n":3{twice}}}}}
    """)
    case("""
        # The root says that old rows are whole, but the leaves log only their keys.
        sql>  insert into root values (1, 1, 'a'); update root set r = 2; update root set v = 'b'; delete from root
        want> @public.root  {"id":1,"r":1}  {"op":"insert","table":"public.root","after":{"id":1,"r":1,"v":"a"}}
        want> @public.root  {"id":1,"r":1}  {"op":"delete","before":{"id":1,"r":1,"v":null},"absent":["before.v"]}
        want> @public.root  {"id":1,"r":2}  {"op":"insert","after":{"id":1,"r":2,"v":"a"}}
        want> @public.root  {"id":1,"r":2}  {"op":"update","after":{"id":1,"r":2,"v":"b"}}
        want> @public.root  {"id":1,"r":2}  {"op":"delete","before":{"id":1,"r":2,"v":null},"absent":["before.v"]}
        sql>  insert into parent values (1); insert into child values (2, 'x'); delete from parent where id = 2
        want> @public.parent  {"id":1}  {"op":"insert","after":{"id":1}}
        want> @public.child   {"id":2}  {"op":"insert","after":{"id":2,"extra":"x"}}
        want> @public.child   {"id":2}  {"op":"delete","before":{"id":2,"extra":null},"absent":["before.extra"]}
    """)


def test_names_that_avro_or_kafka_forbids(db, publisher):
    db.sql('''
        create table "2024 odd" ("the ""id""" int primary key, "a.b" int, "a b" int, a_b int, "1st" int, "größe" int, "select" int);
        create table "pay$" (id int primary key); create table "pay#" (id int primary key);
    ''')
    publisher.catch_up()
    db.sql(
        'insert into "2024 odd" values (1, 2, 3, 4, 5, 6, 7); insert into "pay$" values (1); insert into "pay#" values (2)'
    )
    publisher.catch_up()

    messages = publisher.messages()
    tables = [("2024_odd", "2024 odd"), ("pay_", "pay$"), ("pay_", "pay#")]
    assert [(m.topic, m.value["table"]) for m in messages] == [
        (publisher.topic(cleaned(*t)), f"public.{t[1]}") for t in tables
    ]
    assert messages[0].raw_key == rb'{"the \"id\"":1}'
    assert messages[0].value["after"] == {
        cleaned("the__id_", 'the "id"'): 1,
        cleaned("a_b", "a.b"): 2,
        cleaned("a_b", "a b"): 3,
        "a_b": 4,
        cleaned("_1st", "1st"): 5,
        cleaned("gr__e", "größe"): 6,
        "select": 7,
    }
    schemas = publisher.run("schema").stdout
    assert "größe" in schemas and f"cdc.public.{cleaned('_2024_odd', '2024 odd')}.Envelope" in schemas
    assert_java_agrees(publisher, messages)


@pytest.mark.parametrize(
    ("tables", "named"),
    [
        (
            "create schema s; create schema s_a; create table s.a_b (id int primary key); create table s_a.b (id int primary key)",
            ["s.a_b", "s_a.b"],
        ),
        (f'create table t (id int primary key, "a b" int, {cleaned("a_b", "a b")} int)', ["a b", "rename"]),
    ],
    ids=["topics", "fields"],
)
def test_names_that_still_collide_stop_the_publisher_before_any_message(db, publisher, tables, named):
    db.sql(tables)
    refusal = publisher.catch_up(code=None)
    assert refusal.code != 0
    assert all(name in refusal.stderr for name in named)
    assert publisher.messages() == []


def test_a_compacted_topic_gets_a_tombstone_after_each_delete(db, kafka, publisher, case):
    db.sql(
        "create table t (id int primary key); create table keyless (v int); alter table keyless replica identity full"
    )
    publisher.configure({"connector.compact": True})
    case("""
        sql>  insert into t values (1); update t set id = 2; delete from t; truncate t
        want> {"id":1}  {"op":"insert","after":{"id":1}}
        want> {"id":1}  {"op":"delete","before":{"id":1}}
        want> {"id":1}  null
        want> {"id":2}  {"op":"insert","after":{"id":2}}
        want> {"id":2}  {"op":"delete","before":{"id":2}}
        want> {"id":2}  null
        want> {"cdc.truncate":"public.t"}  {"op":"truncate"}
        sql>  insert into keyless values (1); delete from keyless
        want> null  {"op":"insert","after":{"v":1}}
        want> null  {"op":"delete","before":{"v":1}}
    """)
    assert [kafka.topic_config(publisher.topic(t))["cleanup.policy"] for t in ("t", "keyless")] == ["compact", "delete"]


def test_without_framing_the_schema_ids_are_in_headers(db, publisher):
    db.sql("create table t (id int primary key)")
    publisher.configure({"formatter.framing": "none", "connector.key_encoding": "avro", "connector.compact": True})
    publisher.catch_up()
    db.sql("insert into t values (7); delete from t")
    publisher.catch_up()

    insert, _, tombstone = publisher.messages()
    assert (insert.value["after"], insert.raw_value[:7]) == ({"id": 7}, b"\x0cinsert")
    assert insert.raw_key == tombstone.raw_key == b"\x02\x0e"
    assert tombstone.headers["cdc.key_schema"] == insert.headers["cdc.key_schema"] != insert.headers["cdc.schema"]
    assert "cdc.schema" not in tombstone.headers
