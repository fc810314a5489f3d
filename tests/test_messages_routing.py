"""Which topic and partition a message goes to, under which key, and where commit messages go."""

import json

import pytest

from java_clients import assert_java_agrees, java_partitions


def test_partitions_are_those_of_kafkas_java_client(db, publisher):
    db.sql("""
        create table by_key (id text primary key);
        create table by_column (id text, n int, primary key (id, n));
        create table by_mod (id text primary key);
        create table by_table (id text primary key);
        create table unkeyed (id text primary key);
    """)
    blocks = [
        {"match": "public.by_column", "shard_key": "id"},
        {"match": "public.by_mod", "shard_function": "mod"},
        {"match": "public.by_table", "key": "table"},
        {"match": "public.unkeyed", "key": "none"},
    ]
    publisher.configure({"connector.partitions": 5, "table": blocks}).catch_up()
    for table in ("by_key", "by_column", "by_mod", "by_table", "unkeyed"):
        db.sql(
            f"insert into {table} select repeat('é', g / 10) || g {', g' * (table == 'by_column')} from generate_series(1, 40) g"
        )
    publisher.catch_up()

    def hashed(message):
        value = message.value["after"]["id"]
        as_json = json.dumps({"id": value}, ensure_ascii=False, separators=(",", ":"))
        return {"public.by_mod": value, "public.by_table": "public.by_table"}.get(message.value["table"], as_json)

    messages = publisher.messages()
    assert len(messages) == 200
    assert [message.partition for message in messages] == java_partitions(map(hashed, messages), 5)
    assert [message.raw_key for message in messages[::40]] == [
        b'{"id":"1"}',
        b'{"id":"1","n":1}',
        b'{"id":"1"}',
        b"public.by_table",
        None,
    ]


def test_mod_and_fixed_sharding(db, publisher, case):
    db.sql("""
        create table t (id bigint primary key);
        create table regional (id int primary key, region int); alter table regional replica identity full;
        create table pinned (id int primary key);
        create table keyless (v int); alter table keyless replica identity full;
    """)
    blocks = [
        {"match": "public.regional", "shard_key": "region"},
        {"match": "public.pinned", "shard_function": "fixed", "partition": 1, "partitions": 2, "key": {"text": "all"}},
    ]
    publisher.configure({"connector.partitions": 3, "connector.shard_function": "mod", "table": blocks})
    case("""
        sql>  insert into t values (4), (-4), (-9223372036854775808); truncate t; insert into t values (3)
        want> @:1  {"id":4}   {"op":"insert","after":{"id":4}}
        want> @:2  {"id":-4}  {"op":"insert","after":{"id":-4}}
        want> @:1  {"id":-9223372036854775808}  {"op":"insert","after":"<any>"}
        want> @:0  {"cdc.truncate":"public.t"}  {"op":"truncate"}
        want> @:1  {"cdc.truncate":"public.t"}  {"op":"truncate"}
        want> @:2  {"cdc.truncate":"public.t"}  {"op":"truncate"}
        want> @:0  {"id":3}  {"op":"insert","after":{"id":3}}
        sql>  insert into regional values (1, null); update regional set region = 5
        want> @:0  {"id":1}  {"op":"insert","after":{"id":1,"region":null}}
        want> @:0  {"id":1}  {"op":"delete","before":{"id":1,"region":null}}
        want> @:2  {"id":1}  {"op":"insert","after":{"id":1,"region":5}}
        # These messages are neither keyed nor sharded by the row's key, so a change of it stays an update.
        sql>  insert into pinned values (2); update pinned set id = 4
        want> @:1  "all"  {"op":"insert","after":{"id":2}}
        want> @:1  "all"  {"op":"update","before":{"id":2},"after":{"id":4}}
        sql>  insert into keyless values (1), (2)
        want> @:0  null  {"op":"insert","after":{"v":1}}
        want> @:0  null  {"op":"insert","after":{"v":2}}
    """)


def test_shared_topics_own_topics_and_replacements_in_their_names(db, publisher, case):
    for table in ("a", "b", "own", "tbl_c"):
        db.sql(f"create table {table} (id int primary key)")
    blocks = [{"match": "public.own", "topic": "{name}.mine"}, {"match": "public.tbl_*", "topic": "{name}.{table}"}]
    replace = [{"pattern": r"\.tbl_(\w+)$", "with": ".$1-v2"}]
    publisher.configure({"connector.topic": "{name}.all", "connector.topic_replace": replace, "table": blocks})
    messages = case("""
        sql>  insert into a values (1); insert into b values (1); truncate a; insert into own values (1); insert into tbl_c values (1)
        want> @all   {"cdc.table":"public.a","id":1}  {"op":"insert","table":"public.a","after":{"id":1}}
        want> @all   {"cdc.table":"public.b","id":1}  {"op":"insert","table":"public.b","after":{"id":1}}
        want> @all   {"cdc.truncate":"public.a"}      {"op":"truncate","table":"public.a"}
        want> @mine  {"id":1}  {"op":"insert","after":{"id":1}}
        want> @c-v2  {"id":1}  {"op":"insert","after":{"id":1}}
    """)
    assert messages[0].raw_key == b'{"cdc.table":"public.a","id":1}'


def test_copied_rows_can_have_a_topic_of_their_own(db, publisher, case):
    db.sql("create table t (id int primary key); insert into t values (1)")
    publisher.configure({"reader.mode": "full", "connector.snapshot_topic": "{name}.copy.{table}"})
    case("""
        want> @copy.t    {"id":1}  {"op":"snapshot","after":{"id":1},"transaction":null}
        sql>  delete from t
        want> @public.t  {"id":1}  {"op":"delete","before":{"id":1}}
    """)


def test_avro_keys_of_rows_truncates_and_commits(db, publisher, case):
    db.sql("create table own (id int primary key); create table shared (id int primary key)")
    blocks = [{"match": "public.s*", "topic": "{name}.all"}]
    publisher.configure({"connector.key_encoding": "avro", "formatter.commits": "per-topic", "table": blocks})
    case("""
        sql>  insert into own values (1); truncate own; insert into shared values (2)
        want> {"id":1}  {"op":"insert","after":{"id":1}}
        want> {"cdc_truncate":"public.own","cdc_commit":null}  {"op":"truncate"}
        want> {"cdc_table":"public.shared","id":2}  {"op":"insert","after":{"id":2}}
        want> @all         {"cdc_truncate":null,"cdc_commit":"<name>"}  {"op":"commit","commit":"<any>"}
        want> @public.own  {"cdc_truncate":null,"cdc_commit":"<name>"}  {"op":"commit","commit":"<any>"}
    """)


@pytest.mark.parametrize(
    ("settings", "places"),
    [
        ({"formatter.commits": "per-transaction"}, ["commits 0 None"]),
        ({"formatter.commits": "per-topic", "formatter.encoding": "json"}, ["all 0 None", "public.own 0 public.own"]),
        ({"formatter.commits": "per-table"}, ["all 0 public.s1", "all 0 public.s2", "public.own 0 public.own"]),
        ({"formatter.commits": "per-partition"}, ["all 1 None", "all 2 None", "public.own 2 public.own"]),
        (
            {"formatter.commits": "per-table", "connector.commit_topic": "{name}.ends"},
            ["ends 0 public.s1", "ends 0 public.s2", "ends 0 public.own"],
        ),
    ],
    ids=["per-transaction", "per-topic", "per-table", "per-partition", "commit-topic"],
)
def test_commit_messages_follow_their_transaction_where_it_wrote(db, publisher, settings, places):
    for table in ("s1", "s2", "own", "filtered"):
        db.sql(f"create table {table} (id int primary key)")
    blocks = [
        {"match": "public.s*", "topic": "{name}.all"},
        {"match": "public.filtered", "skip": ["insert"], "partitions": 1},
    ]
    publisher.configure({"connector.partitions": 3, "connector.shard_function": "mod", "table": blocks, **settings})
    publisher.catch_up()
    db.sql("""
        insert into own values (2); update own set id = 5; insert into s2 values (1), (2); insert into s1 values (1);
        insert into filtered values (1);
    """)
    db.sql("insert into filtered values (2)")
    db.sql("delete from own")
    publisher.catch_up()

    messages = publisher.messages()
    changes, commits, (delete, last) = messages[:6], messages[6:-2], messages[-2:]
    assert [f"{m.topic.removeprefix(f'{publisher.name}.')} {m.partition} {m.value['table']}" for m in commits] == places
    for commit in commits:
        assert (commit.key, commit.value["op"]) == ({"cdc.commit": publisher.name}, "commit")
        assert commit.value["commit"] == {"changes": 6, "tables": {"public.own": 3, "public.s1": 1, "public.s2": 2}}
        assert commit.value["transaction"] == changes[0].value["transaction"]
        assert commit.value["position"] == commit.position
        assert ("after" in commit.value) == (commit.topic == publisher.topic("own"))
    assert (delete.value["op"], last.value["commit"]) == ("delete", {"changes": 1, "tables": {"public.own": 1}})
    if settings == {"formatter.commits": "per-table"}:
        assert_java_agrees(publisher, messages)


def test_a_changed_shard_rule_is_a_stop(db, publisher):
    db.sql("create table t (id int primary key)")
    publisher.configure({"connector.partitions": 2}).catch_up()
    db.sql("insert into t values (1)")
    publisher.catch_up()
    db.sql("insert into t values (2)")
    refusal = publisher.configure({"connector.shard_function": "mod"}).catch_up(code=1)
    assert "public.t" in refusal.stderr and "snapshot" in refusal.stderr
    assert [message.key for message in publisher.messages()] == [{"id": 1}]
