"""`explain` gives each verdict only where it is true."""

import json

import pytest
import requests
from confluent_kafka import Producer

LARGE = "(select string_agg(md5(n::text), '') from generate_series(1, 4096) n)"


def explain(publisher, *arguments, code=0):
    return publisher.run("explain", "--json", *arguments, code=code).json()


def verdict(publisher, *arguments, code=0):
    answer = explain(publisher, *arguments, code=code)
    return f"{answer['verdict']}: {answer['reason']}"


def changes(answer):
    return [(message["op"], message["changed"]) for message in answer["topic"]["history"]]


def test_each_verdict(db, kafka, make_publisher):
    rules = {"match": "public.orders", "where": "id < 100"}
    settings = {"connector.partitions": 12, "reader.exclude": ["public.tmp*"], "connector.on_oversize": "dead-letter"}
    publisher = make_publisher(
        {**settings, "connector.topic_config": {"max.message.bytes": "100000"}, "table": [rules]}
    )
    db.sql("""create table orders (id int primary key, state text, card text); create table tmp (id int primary key);
              create table bare (a int); alter table bare replica identity full; insert into orders values (1)""")
    publisher.start()
    db.sql("insert into orders select n, 'new', '4111 1111' from generate_series(2, 120) n")
    db.sql("update orders set state = 'paid' where id = 7; delete from orders where id = 8")
    assert 'reader.mode = "realtime"' in verdict(publisher, "public.orders", "1")
    db.sql(f"update orders set state = {LARGE} where id = 9")

    answer = explain(publisher, "public.orders", "7")
    row = {"id": 7, "state": "paid", "card": "4111 1111"}
    assert (answer["verdict"], answer["key"], answer["row"], answer["topic"]["row"]) == ("equal", {"id": 7}, row, row)
    assert changes(answer) == [("insert", {**row, "state": "new"}), ("update", {"state": "paid"})]
    messages = [message for message in publisher.messages(publisher.topic("orders")) if message.key == {"id": 7}]
    assert answer["topic"]["read"] == [f"{publisher.topic('orders')}:{messages[0].partition}"]
    assert [it["transaction"] for it in answer["topic"]["history"]] == [
        it.value["transaction"]["id"] for it in messages
    ]
    text = publisher.run("explain", "public.orders", "id=7").stdout
    assert text.startswith("public.orders id=7: EQUAL: ") and 'state="paid"\n' in text

    assert [op for op, _ in changes(explain(publisher, "public.orders", '{"id":8}'))] == ["insert", "delete"]
    assert (
        verdict(publisher, "public.orders", "-5")
        == "equal: neither the table nor the topic has a row whose key is spelled so"
    )
    assert verdict(publisher, "public.orders", "110") == 'filtered: `where = "id < 100"` does not hold for it'
    assert verdict(publisher, "public.tmp", "1") == 'filtered: the table is left out: reader.exclude has "public.tmp*"'
    assert verdict(publisher, "public.orders", "9", code=3).startswith(
        "dead-lettered: the topic's row differs in state"
    )
    for table, key, cure in [
        ("orders", "a=1", "write it as id=…"),
        ("bare", "1", "consume --table"),
        ("no", "1", "tables"),
    ]:
        assert cure in publisher.run("explain", f"public.{table}", key, code=2).stderr

    forger = Producer(kafka.client_settings())
    forged = json.dumps({"op": "delete", "table": "public.orders"})
    forger.produce(publisher.topic("orders"), forged, b'{"id":7}', partition=messages[0].partition)
    assert forger.flush(30) == 0
    assert verdict(publisher, "public.orders", "7", code=3).startswith("different: the topic lacks the row")

    publisher.stop()
    db.sql("update orders set state = 'sent' where id = 10")
    publisher.configure({"table": [{**rules, "mask": {"card": {"keep": 4}}}]})
    answer = publisher.run("explain", "--json", "public.orders", "10")
    assert (answer.json()["verdict"], answer.json()["topic"]["row"]["card"]) == ("on-its-way", "4111")
    assert "4111 1111" not in answer.stdout


@pytest.mark.parametrize(
    "settings",
    [
        {"formatter.layout": "debezium", "formatter.encoding": "json"},
        {"formatter.layout": "row", "connector.key_encoding": "avro", "connector.compact": True},
        {
            "connector.topic": "{name}.all",
            "connector.snapshot_topic": "{name}.first",
            "formatter.after_image": "updated",
        },
        {"formatter.layout": "flat", "connector.key": "none", "connector.shard_key": "v"},
    ],
    ids=["debezium", "row", "shared", "flat"],
)
def test_a_composite_key_is_followed_in_any_layout_and_topic(db, make_publisher, settings):
    publisher = make_publisher({"reader.mode": "full", "connector.partitions": 5, **settings})
    uuid = "0a0a0a0a-0000-0000-0000-000000000001"
    for name in ("t", "twin"):
        db.sql(f"""create table {name} (at timestamptz, u uuid, v int, w text, primary key (at, u));
                   alter table {name} replica identity full;
                   insert into {name} select '2024-01-01Z'::timestamptz + n * interval '1h', '{uuid}', n, '{name}'
                       from generate_series(0, 9) n""")
    publisher.catch_up()
    db.sql("update t set v = 77 where v = 1; delete from t where v = 2; delete from twin")
    publisher.catch_up()
    kept = explain(publisher, "public.t", f"u={uuid}", "at=2024-01-01 01:00Z")
    assert (kept["verdict"], kept["topic"]["row"]["w"], str(changes(kept)[-1][1]["v"])) == ("equal", "t", "77")
    gone = explain(publisher, "public.t", "2024-01-01T04:00+02:00", uuid.upper())
    assert (gone["verdict"], len(changes(gone)), changes(gone)[-1][0]) == ("equal", 2, "delete")


def test_what_a_database_and_a_lake_have(mysql_db, make_publisher, make_target, make_db, make_lake):
    publisher = make_publisher({"reader.mode": "full"}, db=mysql_db)
    target = make_target(publisher, make_db(), {"target.on_error": "dead-letter", "target.table": "public.{table}"})
    lake = make_lake({"target.on_error": "dead-letter"}, source=publisher)
    table = f"{mysql_db.name}.t"
    mysql_db.sql("set sql_mode = ''")
    mysql_db.sql("create table t (code varchar(9) primary key, day date)")
    mysql_db.sql("insert into t values ('it''s', '2024-01-01'), ('b', '2024-01-02'), ('c', null), ('d', '0000-00-00')")
    target.sync()
    lake.catch_up()
    mysql_db.sql("update t set day = '2025-01-01' where code = 'b'")
    publisher.catch_up()
    target.copy.sql("update t set day = '2020-01-01' where code = 'c'")

    def verdicts(key, code=0):
        answer = explain(publisher, table, key, "--target", str(target.config), "--target", str(lake.config), code=code)
        return [answer["verdict"], *(it["verdict"] for it in answer["targets"])]

    assert verdicts("it's") == ["equal"] * 3
    assert verdicts("b") == ["on-its-way"] * 3
    assert verdicts("c", code=3) == ["different", "different", "equal"]
    assert verdicts("d", code=3) == ["dead-lettered"] * 3
    answer = explain(target, table, "c", "--source", str(publisher.config), code=3)
    assert answer["targets"][0]["row"] == {"code": "c", "day": "2020-01-01"}
    assert answer["reason"].startswith(f"in target {target.name}, its row differs in day")
    for service, written in ((target, "public.t (mirror)"), (lake, f"{table} (mirror)")):
        listed = {it["table"]: it for it in service.run("tables", "--json").json()["tables"]}
        assert (listed[table]["target_table"], listed[table]["topics"]) == (written, [publisher.topic(table)])


def test_a_rule_is_blamed_only_for_what_it_drops_and_only_the_settings_in_force_count(db, make_publisher):
    publisher = make_publisher({"table": [{"match": "public.t", "skip": ["delete"], "when_changed": ["a"]}]})
    db.sql("create table t (id numeric(4,1) primary key, a int, b int); alter table t replica identity full")
    publisher.catch_up()
    db.sql("insert into t select n, 0, 0 from generate_series(1, 3) n")
    publisher.catch_up()
    db.sql("delete from t where id = 1; update t set b = 1 where id = 2; update t set a = 1 where id = 3")
    db.sql("insert into t values (4)")
    publisher.run("checkpoint", "reset", "--from", "now", "--yes")
    publisher.start()
    assert verdict(publisher, "public.t", "1").endswith("`skip` leaves out deletes")
    assert verdict(publisher, "public.t", "2").endswith("`when_changed` leaves out updates of these columns")
    assert [explain(publisher, "public.t", key, code=3)["verdict"] for key in "34"] == ["different"] * 2
    assert "cannot hold that value" in publisher.run("explain", "public.t", "2.04", code=2).stderr
    publisher.configure({"connector.topic": "{name}.other"})
    assert "could be wrong: connector.topic" in publisher.run("explain", "public.t", "2", code=2).stderr


def test_a_value_stays_hidden_under_its_earlier_names(db, make_publisher):
    publisher = make_publisher({"http.rows": True, "http.console_password": "a console password"})
    db.sql("create table a (id int primary key, card text); create table b (id int primary key, card text)")
    publisher.catch_up()
    db.sql("insert into a values (1, 'SECRET'); insert into b values (1, 'SECRET')")
    publisher.catch_up()
    db.sql("alter table a rename card to pan; alter table b rename to c")
    rules = [{"match": "public.a", "mask": {"pan": "null"}}, {"match": "public.c", "mask": {"card": "null"}}]
    publisher.configure({"table": rules}).start()
    assert "SECRET" not in publisher.run("explain", "public.a", "1", code=None).stdout
    for table in "ab":
        asked = {"json": {"topic": publisher.topic(table)}, "headers": {"Authorization": "Bearer a console password"}}
        page = requests.post(f"{publisher.http_url}/console/messages", timeout=30, **asked)
        assert page.json()["messages"] and "SECRET" not in page.text
