"""Polling: each way to poll, and the commands around it."""

import json
import tomllib

from mysql_tables import stored
from polled import NOW, POLLING, blocks, is_mysql, moment, news, poller
from replaying import replay, wait_for_problem
from sources import BOTH, qualified
from test_types import HOSTILE_SETTINGS, create_samples, insert_samples
from testbed.messages import plain

BY_ID, BY_TIME, BY_BOTH = {"incrementing": "id"}, {"timestamp": "at"}, {"incrementing": "id", "timestamp": "at"}
CHANGES = {"only_changes": True}


@BOTH
def test_every_way_to_poll_with_nothing_but_select(request, source, make_publisher):
    db = request.getfixturevalue(source)
    tables = ["ids", "times", "mixed", "whole", "changes"]
    for table in tables:
        db.sql(f"create table {table} (id int primary key, v varchar(9), at {moment(db)})")
    db.sql(f"create table keyless (id int, v varchar(9), at {moment(db)})")
    db.sql("create view viewed as select * from mixed; create view unnamed as select * from mixed")
    for table in [*tables, "keyless"]:
        db.sql(f"insert into {table} (id, v, at) values (1, 'a', '2020-01-01'), (2, 'b', '2020-01-01')")
    query = "select id, upper(v) as v, at from mixed where v <> 'b' or id > 5 -- not all\n;"
    ways = {"ids": BY_ID, "times": BY_TIME, "mixed": BY_BOTH, "whole": {}, "changes": CHANGES, "keyless": CHANGES}
    others = {"viewed": BY_BOTH, "asked": {"query": query, **BY_BOTH}, "late": BY_ID}
    publisher = poller(make_publisher, db, {"poll.every": "1h"}, **ways, **others)
    publisher.catch_up()
    first = {table: sorted(set(said)) for table, said in news(publisher, "id", "v").items()}
    assert first == {
        **{table: ["snapshot 1 a", "snapshot 2 b"] for table in [*ways, "viewed"]},
        "asked": ["snapshot 1 A"],
    }

    publisher.configure({"reader.exclude": [qualified(publisher, "whole")], "poll.every": "200ms"}).start()
    # Tables take their turns by name, so the digests of `changes` are taken by the time that this row comes.
    db.sql("insert into ids (id, v) values (3, 'd')")
    publisher.wait_for_messages(3, publisher.topic("ids"))
    for table in ways:
        db.sql(f"update {table} set v = 'c', at = {NOW} where id = 1")
    publisher.wait_for_messages(3, publisher.topic("changes"))
    publisher.wait_for_messages(5, publisher.topic("keyless"))
    for table in ways.keys() - {"ids"}:
        db.sql(f"insert into {table} (id, v) values (3, 'd')")
    db.sql("delete from changes where id = 2")
    db.sql("create table late (id int primary key); insert into late values (1)")
    publisher.wait_until(lambda: publisher.topic("late") in publisher.topics(), "the new table to be found")
    publisher.run("stop", "--drain")
    publisher.wait()
    found, usual = news(publisher, "id", "v"), ["update 1 c", "insert 3 d"]
    assert found.pop("late") in (["snapshot 1"], ["insert 1"])
    assert sorted(found.pop("keyless")[-4:]) == ["snapshot 1 c", "snapshot 2 b", "snapshot 3 d", "truncate"]
    assert found == {
        "ids": ["insert 3 d"],
        "times": usual,
        "mixed": usual,
        "viewed": usual,
        "asked": ["update 1 C", "insert 3 D"],
        "changes": [*usual, "delete 2"],
    }

    # What no poll sees: deletes, an update without a new time, and changes of a whole table while nothing ran.
    db.sql("delete from mixed where id = 1; delete from changes where id = 1; update changes set v = 'e'")
    publisher.catch_up("--set", "audit.every=1ms")
    assert {table: sorted(said) for table, said in news(publisher, "id", "v").items()} == {
        "ids": ["snapshot 1 c"],
        "mixed": ["delete 1"],
        "viewed": ["delete 1"],
        "asked": ["delete 1"],
        "changes": ["delete 1", "snapshot 3 e"],
    }
    publisher.start()
    assert {table["result"] for table in publisher.run("verify", "--json").json()["tables"]} == {"equal"}
    assert publisher.run("status").stdout.startswith("OK")
    publisher.stop()
    assert news(publisher) == {}


def test_the_operations_shaping_and_a_target(db, make_publisher, make_target, make_db):
    db.sql(f"create table t (id int primary key, email varchar(20), n int, at {moment(db)})")
    db.sql("insert into t values (1, 'ann@example.org', 1, '2020-01-01'), (2, 'bob@example.org', -1, '2020-01-01')")
    own = {"mask": {"email": {"text": "***"}}, "where": "n > 0", "rename": {"n": "count"}, "exclude_columns": ["at"]}
    settings = {"formatter.encoding": "avro", "checkpoint.store": "file", "connector.partitions": 2}
    publisher = poller(make_publisher, db, settings, t={**BY_BOTH, "own": own})
    target = make_target(publisher, make_db())
    publisher.catch_up()
    db.sql(f"update t set n = -n, at = {NOW}; alter table t add note int; insert into t (id, n, note) values (3, 3, 3)")
    publisher.run("snapshot", qualified(publisher, "t"))
    publisher.catch_up("--set", "audit.every=1ms")
    target.catch_up()
    assert target.rows("t", "id, email, count, note") == [(2, "***", 1, None), (3, None, 3, 3)]
    assert b"example" not in b"".join(message.raw_value or b"" for message in publisher.messages())

    tail = publisher.spawn("tail", "-n", "1")
    tail.wait_until(lambda: "showing the changes of" in tail.log, "tail to begin")
    db.sql("insert into t (id, n) values (4, 4)")
    assert json.loads(tail.finish().splitlines()[-1])["after"]["count"] == 4

    assert "no log to go back in" in publisher.run("checkpoint", "reset", "--from", "slot", "--yes", code=2).stderr
    assert publisher.run("checkpoint", "show", "--json").json()["source"]["system"].endswith("(polled)")
    publisher.run("checkpoint", "reset", "--from", "now", "--yes")
    publisher.catch_up()
    target.catch_up()
    assert target.rows("t", "id") == [(2,), (3,), (4,)]
    db.sql("delete from t where id = 2")
    publisher.run("teardown", "--yes")
    publisher.catch_up()
    target.catch_up()
    assert target.rows("t", "id") == [(3,), (4,)]


def test_postgres_values_are_those_of_the_log_in_a_table_and_in_a_query(db, make_publisher):
    create_samples(db)
    for setting in HOSTILE_SETTINGS:
        db.sql(f"alter database {db.name} set {setting}")
    insert_samples(db)
    settings = {"reader.mode": "full", "formatter.encoding": "avro", "audit.every": "never"}
    logged = make_publisher({**settings, "name": f"{db.name}_log"})
    query = {"query": "select * from samples", **BY_ID}
    polled = poller(make_publisher, db, {**settings, "name": f"{db.name}_poll"}, samples=BY_ID, asked=query)
    logged.catch_up()
    polled.catch_up()

    def rows(publisher, table):
        messages = publisher.messages(publisher.topic(table))
        return [repr((it.key, it.value["op"], plain(it.value["after"]), it.value.get("exact"))) for it in messages]

    assert len(rows(logged, "samples")) > 5
    assert rows(polled, "samples") == rows(polled, "asked") == rows(logged, "samples")


def test_mysql_values_are_those_of_the_binlog_in_a_table_and_in_a_view(mysql_db, make_publisher):
    columns = {
        "bigint unsigned": "18446744073709551615",
        "tinyint": "-128",
        "decimal(12,3)": "-1.5",
        "float": "0.1",
        "double": "1e-300",
        "bit(9)": "257",
        "year": "2024",
        "date": "'2024-02-29'",
        "time(3)": "'-01:02:03.4'",
        "datetime(6)": "'2024-02-03 04:05:06.000007'",
        "timestamp(2) null": "'2024-02-03 04:05:06.7'",
        "varchar(5) charset latin1": "'größe'",
        "binary(3)": "x'00ff'",
        "blob": "x'ff'",
        "enum('a', 'b')": "'b'",
        "set('a', 'b')": "'a,b'",
        "json": "'[1]'",
        "point": "point(1, 2)",
    }
    mysql_db.sql(f"""
        create table t (id int primary key, {", ".join(f"c{n} {kind}" for n, kind in enumerate(columns))});
        create view v as select * from t
    """)
    logged = make_publisher({"name": f"{mysql_db.name}_log"}, db=mysql_db)
    own = {**POLLING, "poll.delay": "0s", "formatter.encoding": "avro", "name": f"{mysql_db.name}_poll"}
    polled = make_publisher({**own, "table": blocks(mysql_db, t=BY_ID, v=BY_ID)}, db=mysql_db)
    for statement in (f"insert into t values (1, {', '.join(columns.values())})", "do 0"):
        logged.catch_up()
        polled.catch_up()
        mysql_db.sql(statement)
    [said, *same] = (
        [
            (it.key, it.value["op"], it.value["after"], it.value["exact"])
            for it in publisher.messages(publisher.topic(t))
        ]
        for publisher, t in [(logged, "t"), (polled, "t"), (polled, "v")]
    )
    assert len(said) == 1
    assert same == [said, said]
    polled.start()
    mysql_db.sql("create table added (id int primary key, v int); insert into added values (1, 2)")
    polled.wait_until(lambda: polled.topic("added") in polled.topics(), "the new table to be found")
    assert list(replay(polled.wait_for_messages(1, polled.topic("added"))).values()) == stored(mysql_db, "added")


@BOTH
def test_check_names_the_cursors_that_lose_rows_and_init_guesses_sound_ones(request, source, make_publisher):
    db = request.getfixturevalue(source)
    db.sql(f"""
        create table sound (id int primary key, updated_at {moment(db)});  create index i on sound (updated_at);
        create table loose (id int primary key, at timestamp(6) null);  insert into loose values (1, '2037-01-01');
        create table plain (n int)
    """)
    polls = {"sound": {"timestamp": "updated_at"}, "loose": BY_TIME, "absent": BY_ID}
    wanted = [
        "may be NULL",
        "has no index",
        "lies in the future",
        "plain has no `poll`",
        "matches no table",
        "no deletes",
    ]
    if not is_mysql(db):
        db.sql("create table cached (id int primary key generated always as identity (cache 20))")
        polls["cached"] = BY_ID
        wanted.append("has CACHE 20")
    publisher = poller(make_publisher, db, {"audit.every": "never"}, **polls)
    report = publisher.run("check").stdout
    assert [words for words in wanted if words not in report] == [], report
    assert "sound" not in report
    assert "GRANT SELECT ON" in publisher.run("check", "--sql").stdout

    for poll, words in [
        ({"timestamp": "id"}, "cannot poll"),
        ({"timestamp": "updated_at", "own": {"skip": ["update"]}}, "would drop new rows"),
        ({"incrementing": "nope"}, "does not have"),
        ({"query": "select nope from sound"}, "correct the `query`"),
    ]:
        publisher.configure({"table": blocks(db, sound=poll)})
        assert words in publisher.run("check", code=2 if "query" not in poll else 1).stdout

    url, brokers = publisher.settings["reader"]["url"], ",".join(publisher.kafka.brokers)
    publisher.run("init", "--poll", "--force", "--url", url, "--brokers", brokers)
    written = {
        block["match"].split(".")[1]: block["poll"] for block in tomllib.loads(publisher.config.read_text())["table"]
    }
    assert written.pop("sound") == {"incrementing": "id", "timestamp": "updated_at"}
    assert all(poll == CHANGES for poll in written.values())
    publisher.catch_up("--set", "http.listen=off", "--set", "poll.delay=0s")
    assert publisher.topic("loose") in publisher.topics()


def test_a_table_that_fails_is_set_aside_and_one_that_begins_anew_is_mended(db, make_publisher):
    for table in ("broken", "emptied", "secret"):
        db.sql(f"create table {table} (id int primary key, v int); insert into {table} values (1, 1), (2, 2)")
    settings = {"connector.on_table_error": "set-aside"}
    publisher = poller(make_publisher, db, settings, broken={"incrementing": "v"}, emptied=BY_ID, secret=BY_ID).start()
    publisher.wait_for_messages(6)
    db.sql("""
        alter table broken drop v;
        alter table secret enable row level security;
        truncate emptied; insert into emptied values (1, 7), (3, 7)
    """)
    wait_for_problem(publisher, "public.broken", "set aside")
    wait_for_problem(publisher, "public.secret", "set aside")

    def rows(table):
        return sorted(
            tuple(row.values()) for row in replay(publisher.messages(publisher.topic(table), settle=False)).values()
        )

    publisher.wait_until(lambda: rows("emptied") == [(1, 7), (3, 7)], "the topic to be mended")
    db.sql("alter table broken add v int not null default 5")
    publisher.run("snapshot", "public.broken")
    publisher.wait_until(lambda: rows("broken") == [(1, 5), (2, 5)], "the table to come back")


def test_debeziums_layout_tells_a_polled_change_from_a_snapshots_row(db, make_publisher):
    db.sql("create table t (id int primary key); insert into t values (1)")
    settings = {"formatter.layout": "debezium", "connector.snapshot_topic": "{name}.copies", "audit.every": "never"}
    publisher = poller(make_publisher, db, settings, t=BY_ID).start()
    db.sql("insert into t values (2)")
    values = {it.topic.split(".")[-1]: it.value["payload"] for it in publisher.wait_for_messages(2)}
    said = {topic: (value["op"], value["source"]["snapshot"]) for topic, value in values.items()}
    assert said == {"copies": ("r", "true"), "t": ("c", "false")}
