"""`consume`, and with it the reading of topics."""

import datetime
import json
import signal
import socket
import subprocess

import pytest
from confluent_kafka import Producer

from testbed import Kafka, free_port


@pytest.fixture
def write(kafka, publisher):
    """Writes values to one of the publisher's topics, as if it had."""
    producer = Producer(kafka.client_settings())

    def write(table, *values, writer=publisher.name, **options):
        topic = table if table.startswith(publisher.name) else publisher.topic(table)
        if topic not in kafka.topics():
            kafka.create_topic(topic)
        for value in values:
            producer.produce(topic, value, headers={"cdc.publisher": writer}, **options)
        assert producer.flush(30) == 0

    return write


def values(publisher, *arguments):
    return [line["value"] for line in publisher.run("consume", *arguments).json_lines()]


def printed(process):
    return [json.loads(line)["value"] for line in process.log.split("\n")[:-1] if line.startswith("{")]


@pytest.mark.parametrize(
    "common", [{}, {"formatter": {"layout": "row", "timestamps": "millis"}}], ids=["envelope", "row"]
)
def test_every_encoding_is_shown_as_json_would_be(db, make_publisher, common):
    db.sql("""create table t (id int primary key, ok boolean, big bigint, r real, f float8, price numeric(9,2),
        wide numeric(38,30), raw bytea, day date, clock time, local timestamp, utc timestamptz, u uuid, "é s" text,
        prices numeric(4,1)[])""")
    variants = [
        {"formatter.encoding": "json"},
        {"connector.key_encoding": "avro"},
        {"formatter.framing": "none", "connector.key_encoding": "avro"},
        {"formatter.encoding": "avro-json"},
    ]
    publishers = [make_publisher({**common, **own, "name": f"{db.name}_{n}"}) for n, own in enumerate(variants)]
    for publisher in publishers:
        publisher.catch_up()
    db.sql(r"""insert into t values (1, true, -9223372036854775807, 0.1, 1e-300, -0.05, 1e-30, '\x00ff', '1969-12-31',
        '23:59:59.5', '1969-12-31 23:59:59.999999', '2024-02-29 12:00+02', gen_random_uuid(), E'"a"\n😀', '{1.5,null}')""")
    db.sql("""insert into t (id, r, f, price, day, clock, local, utc)
        values (2, 'NaN', '-Infinity', 'NaN', 'infinity', '24:00', 'infinity', '-infinity')""")
    db.sql("update t set price = 0 where id = 2; delete from t where id = 1")
    shown = []
    for publisher in publishers:
        publisher.catch_up()
        shown.append([(line["key"], line["value"]) for line in publisher.run("consume").json_lines()])
    published = [(message.key, message.value) for message in publishers[0].messages()]
    assert len(published) == 4
    for variant, messages in zip(variants, shown, strict=True):
        for (key, value), (wanted_key, wanted) in zip(messages, published, strict=True):
            assert key == wanted_key, variant
            assert value == wanted, variant


def test_a_line_has_the_records_place_and_anything_can_be_shown(publisher, write):
    write("t", b'{"n":\n1.10000000000000000001}', key=b"7")
    write("t", None, b"", b"\xff\xfe", b"\0\0\0\0\0x")
    result = publisher.run("consume")
    assert result.stdout.split("\n")[0] == (
        f'{{"topic":"{publisher.topic("t")}","partition":0,"offset":0,"key":"7",'
        f'"headers":{{"cdc.publisher":"{publisher.name}"}},"value":{{"n": 1.10000000000000000001}}}}'
    )
    assert [(line["value"], line.get("error")) for line in result.json_lines()[1:]] == [
        (None, None),
        ("", None),
        ({"base64": "//4="}, None),
        ({"base64": "AAAAAAB4"}, "the registry has no schema 0"),
    ]


def test_by_default_it_shows_what_this_publisher_wrote_and_patterns_show_all(publisher, write):
    nothing = publisher.run("consume")
    assert (nothing.stdout, nothing.stderr) == ("", f"{publisher.name} has no topics yet\n")
    write("a", "theirs", writer="other")
    write("a", "a1", "a2")
    write("b", "b1")
    write(f"{publisher.name}-elsewhere", "e1")
    assert sorted(values(publisher)) == ["a1", "a2", "b1"]
    assert values(publisher, f"{publisher.name}*.a") == ["theirs", "a1", "a2"]
    assert values(publisher, publisher.topic("a"), "--max", "2") == ["theirs", "a1"]
    assert values(publisher, "--max", "0") == []
    assert "no topic matches no.such" in publisher.run("consume", "no.such", code=1).stderr
    publisher.configure({"connector.topic_replace": [{"pattern": r"\.public\.e", "with": "-elsewhere"}]})
    assert sorted(values(publisher)) == ["a1", "a2", "b1", "e1"]


def test_it_starts_from_a_time_or_an_age(publisher, write):
    now = datetime.datetime.now(datetime.UTC)
    for hours in (3, 1):
        write("t", f"{hours}h", timestamp=int((now - datetime.timedelta(hours=hours)).timestamp() * 1000))
    between = now - datetime.timedelta(hours=2)
    publisher.env["TZ"] = "EAST-9"
    local = (between + datetime.timedelta(hours=9)).strftime("%Y-%m-%d %H:%M")
    for start, want in {
        between.isoformat(): ["1h"],
        local: ["1h"],
        "2h": ["1h"],
        "1m": [],
        "1960-01-01": ["3h", "1h"],
    }.items():
        assert values(publisher, "--from", start) == want, start
    assert "or an age such as 10m" in publisher.run("consume", "--from", "soon", code=2).stderr


def test_aborted_and_open_transactions_are_left_out(kafka, publisher):
    topic = publisher.topic("t")
    kafka.create_topic(topic)
    producer = Producer({**kafka.client_settings(), "transactional.id": publisher.name})
    producer.init_transactions(30)
    for value, end in [("a", "commit"), ("b", "abort"), ("c", "commit"), ("d", "abort"), ("open", None)]:
        producer.begin_transaction()
        producer.produce(topic, value)
        assert producer.flush(30) == 0
        if end:
            getattr(producer, f"{end}_transaction")(30)
    assert values(publisher, topic) == ["a", "c"]
    producer.abort_transaction(30)


def test_following_notices_new_messages_partitions_and_topics(kafka, publisher, write):
    write("a", "old")
    process = publisher.spawn("consume", "--from", "latest")
    process.wait_until(lambda: "following 1 topic" in process.log, "the start")
    write("a", "new")
    write("b", "topic")
    kafka.add_partitions(publisher.topic("a"), 2)
    producer = Producer(kafka.client_settings())
    producer.produce(publisher.topic("a"), "partition", partition=1, headers={"cdc.publisher": publisher.name})
    producer.flush(30)
    process.wait_until(lambda: len(printed(process)) >= 3, "three messages")
    process.signal(signal.SIGINT)
    process.finish()
    assert sorted(printed(process)) == ["new", "partition", "topic"]


@pytest.mark.parametrize(("count", "arguments"), [(5000, []), (1, ["--follow"])], ids=["busy", "idle"])
def test_a_closed_pipe_ends_it_quietly(publisher, write, count, arguments):
    write("t", *["x" * 100] * count)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(publisher.command("consume", *arguments), **pipes) as process:
        try:
            assert json.loads(process.stdout.readline())["offset"] == 0
            process.stdout.close()
            assert process.wait(30) == 0
            assert b"error" not in process.stderr.read()
        finally:
            process.kill()


def test_a_broker_that_is_down_is_named_with_the_cure(make_publisher):
    broker = f"127.0.0.1:{free_port()}"
    said = make_publisher(kafka=Kafka([broker])).run("consume", code=1).stderr
    assert said.startswith(f"error: cannot reach Kafka at {broker}: ")
    assert "Connection refused" in said
    assert "fix: check that the brokers run" in said


def test_a_signal_ends_the_wait_for_a_broker_that_says_nothing(make_publisher):
    with socket.create_server(("127.0.0.1", free_port())) as silent:
        silent.settimeout(30)
        process = make_publisher(kafka=Kafka([f"127.0.0.1:{silent.getsockname()[1]}"])).spawn("consume")
        with silent.accept()[0]:
            process.signal(signal.SIGTERM)
            assert (process.wait(), process.log) == (1, "error: interrupted\n")


def test_a_property_that_breaks_the_promise_is_refused(make_publisher):
    said = make_publisher({"connector.properties": {"acks": "1"}}).run("consume", code=2).stderr
    assert "connector.properties: acks: this setting could lose messages" in said


def test_it_picks_a_key_a_table_and_a_span_of_time(db, make_publisher, write):
    shared = {"match": "public.s*", "topic": "{name}.shared"}
    publisher = make_publisher({"table": [shared], "connector.key_encoding": "avro"})
    db.sql("; ".join(f"create table {name} (a int, b text, primary key (a, b))" for name in ("own", "s1", "s2")))
    publisher.catch_up()
    db.sql("; ".join(f"insert into {name} values (1, 'x'), (1, 'y'), (-2, 'x')" for name in ("own", "s1", "s2")))
    publisher.catch_up()

    def rows(*arguments):
        return sorted((it["table"][7:], *it["after"].values()) for it in values(publisher, *arguments))

    assert rows("--table", "public.s1", "--key", "a=1") == [("s1", 1, "x"), ("s1", 1, "y")]
    assert rows("--table", "public.own", "--table", "public.s2", "--key", "-2", "--key", "x") == [
        ("own", -2, "x"),
        ("s2", -2, "x"),
    ]
    assert rows("--key", '{"b":"y","a":1}') == [(name, 1, "y") for name in ("own", "s1", "s2")]
    assert "matches no table" in publisher.run("consume", "--table", "public.typo", code=2).stderr

    debezium = make_publisher(
        {
            "name": f"{db.name}_d",
            "formatter.layout": "debezium",
            "connector.topic": "{name}.all",
            "connector.compact": True,
        }
    )
    debezium.catch_up()
    db.sql("delete from s1; delete from s2; truncate own")
    for one in (publisher, debezium):
        one.catch_up()
    assert [it and it["op"] for it in values(debezium, "--table", "public.s1")] == ["d", None] * 3
    assert [it["op"] for it in values(publisher, "--table", "public.own", "--key", "a=-2")][:2] == [
        "insert",
        "truncate",
    ]

    now = datetime.datetime.now(datetime.UTC).timestamp()
    for hours in (5, 3, 1):
        write("old", f"{hours}h", timestamp=int((now - hours * 3600) * 1000))
    assert values(publisher, publisher.topic("old"), "--from", "4h", "--until", "2h") == ["3h"]
