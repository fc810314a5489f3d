"""Runs the recipes of docs/consumers.md with the real consumers. What each makes of the topic must equal the table.

The recipe `lake` has Spark and ClickHouse read lakes, and Spark rewrite their tables while a target writes them."""

import argparse
import json
import re
import sys
import tomllib
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from confluent_kafka import Producer

from commands import lake_recipe
from testbed import KafkaCluster, PostgresServer, Process, Publisher, debezium, tools
from testbed.kafka_cluster import QUICK_START
from testbed.process import DEADLINE, run_script, scratch
from testbed.shared import start_both

PAGE = (tools.CHECKOUT / "docs/consumers.md").read_text()
FLINK, FLINK_AVRO, SPARK = "2.2.1", "2.1.0", "4.3.0"
LONG = 15 * DEADLINE

BEFORE = """
    alter table orders add note text;
    alter table orders add kept text;
    insert into orders values
        (1, 'paid', 12.5, '2024-02-03 04:05:06.789012+02', '2024-03-01 00:00:00.5', 'a', 'b'),
        (2, default, 0, null, null, 'c', 'd');
    insert into orders (id) select generate_series(90, 95);
"""
STATES = """
    create table states (name text primary key, label text);
    insert into states values ('open', 'Open'), ('paid', 'Due'), ('größe', 'Gone');
"""
LATER_STATES = """
    truncate states;
    insert into states values ('open', 'Open'), ('paid', 'Due');
    update states set label = 'Paid' where name = 'paid';
"""
AFTER = """
    create temporary table kept as select * from orders where id < 90;
    truncate orders;
    insert into orders select * from kept;
    insert into orders values
        (3, null, -0.01, '1969-12-31 23:59:59.5+00', '1999-12-31 23:59:59'), (4, 'größe', 9999999.99, null, null);
    update orders set total = 13.75 where id = 1;
    alter table orders drop note;
    update orders set id = 5 where id = 4;
    alter table orders add coupon int;
    insert into orders (id, coupon) values (6, 10);
    delete from orders where id = 2;
"""
ROWS = """
    select concat_ws('|', id, coalesce(state, '-'), coalesce(total::text, '-'),
        coalesce(to_char(placed at time zone 'UTC', 'YYYY-MM-DD HH24:MI:SS.US'), '-'),
        coalesce(to_char(due, 'YYYY-MM-DD HH24:MI:SS.US'), '-'))
    from orders
"""


def blocks(title: str) -> list[str]:
    """The code of a section of the page."""
    [section] = [part for part in PAGE.split("\n## ") if part.startswith(title)]
    return re.findall(r"(?s)```\w+\n(.*?)```", section)


def row_text(as_text: Callable[[str], str]) -> str:
    """The SQL for a row in the form of `ROWS`."""
    return "concat_ws('|', {})".format(
        ", ".join(f"coalesce({as_text(name)}, '-')" for name in ["id", "state", "total", "placed", "due"])
    )


def environment(package: str) -> Path:
    """A Python of its own for a package that is too large for the test bed's."""

    def install(folder: Path) -> None:
        tools.run(sys.executable, "-m", "venv", folder)
        tools.run(folder / "bin/python", "-m", "pip", "install", "--quiet", package)

    return tools.cached(package.replace("==", "-"), install) / "bin/python"


def rows_of(command: list[str | Path], code: str, env: dict[str, str] | None = None) -> list[str]:
    """Runs a program with two more arguments: a file with the code, and one for the rows."""
    folder = scratch("recipe")
    (folder / "in").write_text(code)
    with Process([*command, folder / "in", folder / "out"], folder / "log", env=env) as process:
        process.finish(LONG)
    return (folder / "out").read_text().splitlines()


def run_flink(code: str, query: str) -> list[str]:
    parts = ["clients", "table-api-java", "table-runtime", "table-planner-loader", "json", "connector-base"]
    artifacts = [f"org.apache.flink:flink-{part}:{FLINK}" for part in parts]
    class_path = tools.jars(f"flink-{FLINK}", *artifacts, "org.apache.flink:flink-sql-connector-kafka:5.0.0-2.2")
    avro = f"org.apache.flink:flink-sql-avro-confluent-registry:{FLINK_AVRO}"
    class_path += ":" + tools.jars(f"flink-avro-{FLINK_AVRO}", avro, without=("*:*",))
    code = code.replace("'connector' = 'kafka',", "'connector' = 'kafka', 'scan.bounded.mode' = 'latest-offset',")
    program = tools.CHECKOUT / "scripts/testbed/RunFlink.java"
    return rows_of([tools.java(), *QUICK_START, "-Xmx1g", "-cp", class_path, program], code + query)


def flink_json(_: Publisher, code: str) -> list[str]:
    return run_flink(code, f"select {row_text(lambda name: f'cast({name} as string)')} from orders")


def flink_avro(publisher: Publisher, code: str) -> list[str]:
    """Also holds the join against the database's own, and the windows against the topic's inserts."""
    query = f"""
        select {row_text(lambda name: f"cast({name} as string)")} from orders
        union all select concat_ws('|', 'join', cast(id as string), label) from labelled_orders
        union all select concat_ws('|', 'window', date_format(window_start, 'HH:mm'), cast(placed as string),
            cast(coalesce(total, 0) as string)) from sales_by_minute
    """
    joined = publisher.database.sql("select concat_ws('|', 'join', id, label) from orders join states on name = state")
    totals = defaultdict(list)
    for value in (message.value for message in publisher.messages(publisher.topic("orders"))):
        if value["op"] == "insert":
            totals[f"{value['transaction']['committed_at']:%H:%M}"].append(value["after"]["total"] or 0)
    windows = [f"window|{minute}|{len(amounts)}|{sum(amounts):.2f}" for minute, amounts in totals.items()]
    rows = run_flink(code, query)
    for wanted in [row for (row,) in joined] + windows:
        assert wanted in rows, (wanted, rows)
        rows.remove(wanted)
    return rows


def spark(_: Publisher, code: str) -> list[str]:
    python = environment(f"pyspark=={SPARK}")
    everything = tools.jars(
        f"spark-{SPARK}", *(f"org.apache.spark:spark-{part}_2.13:{SPARK}" for part in ["avro", "sql-kafka-0-10"])
    )
    wanted = ("spark-avro", "spark-sql-kafka", "spark-token-provider", "kafka-clients", "commons-pool2")
    settings = {
        "spark.master": "local[1]",
        "spark.driver.extraClassPath": ":".join(
            str(jar) for jar in Path(everything).parent.iterdir() if jar.name.startswith(wanted)
        ),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(scratch("warehouse")),
    }
    row = row_text(
        lambda name: (
            f"date_format({name}, 'yyyy-MM-dd HH:mm:ss.SSSSSS')" if name in ("placed", "due") else f"string({name})"
        )
    )
    start = f"import sys, pyspark.sql\nspark = pyspark.sql.SparkSession.builder.config(map={settings}).getOrCreate()\n"
    end = f"open(sys.argv[1], 'w').writelines(row[0] + '\\n' for row in orders.selectExpr({row!r}).collect())\n"
    return rows_of([python], start + code + end, {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": str(python)})


def clickhouse(publisher: Publisher, code: str) -> list[str]:
    messages = scratch("clickhouse") / "messages"
    messages.write_bytes(b"".join(message.raw_value or b"" for message in publisher.messages()))
    engine = re.search(r"(?s)ENGINE = Kafka\(.*'(\w+)'\)\s*(SETTINGS .*?);", code)
    assert engine
    statements = [
        *code.replace(engine[0], "ENGINE = Null;").split(";")[:-1],
        f"insert into orders_queue from infile '{messages}' {engine[2]} format {engine[1]}",
    ]
    row = row_text(lambda name: "toDecimalString(total, 2)" if name == "total" else f"toString({name})")
    program = (
        "import sys, chdb.session\nsession = chdb.session.Session()\n"
        f"for statement in {statements}: session.query(statement)\n"
        f"open(sys.argv[1], 'wb').write(session.query({f'select {row} from orders'!r}, 'TSVRaw').bytes())\n"
    )
    return rows_of([environment("chdb==4.4.0")], program)


def connect(publisher: Publisher, code: str) -> list[str]:
    file = scratch("sink") / "orders.txt"
    file.touch()
    count = sum(message.value is not None for message in publisher.messages())
    with debezium.Connect(publisher.kafka) as worker:
        worker.create("sink", {**json.loads(code), "file": str(file)})

        def is_whole() -> bool:
            worker.check("sink")
            return file.read_text().count("}\n") >= count

        worker.process.wait_until(is_whole, f"{count} lines in the sink's file", LONG)
        worker.stop()
    rows = {}
    for line in file.read_text().splitlines():
        row = dict(field.split("=", 1) for field in line.removeprefix("Struct{").removesuffix("}").split(","))
        placed = row.get("placed", "-").replace("T", " ").removesuffix("Z")
        # The file sink prints a timestamp of Connect's without its fraction.
        due = "due" in row and f"{datetime.strptime(row['due'], '%a %b %d %H:%M:%S UTC %Y')}"
        rows[row["id"]] = row["__deleted"] == "false" and "|".join(
            [row["id"], row.get("state", "-"), row.get("total", "-"), placed, due or "-"]
        )
    return [row for row in rows.values() if row]


def jdbc(publisher: Publisher, code: str) -> list[str]:
    """Ends with a row whose message has a `cdc.exact` header, which the sink must get past."""
    source, config = publisher.database, json.loads(code)
    source.sql("insert into orders (id, total, placed, due) values (7, 'NaN', null, '10000-01-01')")
    source.sql("delete from orders where id = 7; insert into orders (id) values (8)")
    publisher.catch_up()
    assert any("cdc.exact" in message.headers for message in publisher.messages())
    settings = {"plugin.path": debezium.jdbc_sink_plugins()}
    with source.server.create_database() as target, debezium.Connect(publisher.kafka, settings, source=None) as worker:
        target.psql(blocks("# Reading")[0])
        login = {"connection.username": target.name, "connection.password": target.password}
        url = f"jdbc:postgresql://127.0.0.1:{source.server.port}/{target.name}"
        worker.create("sink", {**config, **login, "connection.url": url})

        def is_whole() -> bool:
            worker.check("sink")
            stored = {
                entry["partition"]["kafka_partition"]: entry["offset"]["kafka_offset"]
                for entry in worker.offsets("sink")["offsets"]
            }
            return all(stored.get(message.partition, 0) > message.offset for message in publisher.messages())

        worker.process.wait_until(is_whole, "the sink to store its offsets", LONG)
        worker.stop()
        return [row for (row,) in target.sql(ROWS)]


RECIPES = {
    "Flink SQL with Avro": flink_avro,
    "Flink SQL with Debezium's JSON": flink_json,
    "Spark": spark,
    "ClickHouse": clickhouse,
    "Kafka Connect": connect,
    "A database through JDBC": jdbc,
}


def publish(publisher: Publisher, has_states: bool) -> None:
    """Publishes the table's history, and then a deleted row's first message again, in an aborted transaction."""
    publisher.database.psql(blocks("# Reading")[0] + BEFORE + STATES * has_states)
    publisher.catch_up()
    publisher.database.psql(AFTER + LATER_STATES * has_states)
    publisher.catch_up(timeout=LONG)
    publisher.run("snapshot", "--truncate", "public.orders")
    publisher.catch_up(timeout=LONG)
    publisher.database.psql("update orders set total = 14 where id = 1")
    publisher.catch_up()
    old = next(message for message in publisher.messages() if message.key.get("payload", message.key) == {"id": 2})
    # With the highest position, it would win in a consumer that took it.
    value = (old.raw_value or b"").replace(old.position.encode(), b"F" + old.position.encode()[1:])
    producer = Producer({**publisher.kafka.client_settings(), "transactional.id": f"{publisher.name}-aborted"})
    producer.init_transactions(DEADLINE)
    producer.begin_transaction()
    producer.produce(old.topic, value, old.raw_key, old.partition)
    producer.flush(DEADLINE)
    producer.abort_transaction(DEADLINE)


def main() -> int:
    names = {title.split()[-1].lower(): title for title in RECIPES}
    parser = argparse.ArgumentParser(prog="scripts/recipes", description=__doc__)
    parser.add_argument("--only", choices=[*names, "lake"], action="append", help="run only this recipe")
    options = parser.parse_args()

    tools.build()
    postgres, kafka = start_both(PostgresServer(), KafkaCluster())
    chosen = options.only or [*names, "lake"]
    equal = "lake" not in chosen or lake_recipe.run(postgres, kafka)
    for title in (names[name] for name in chosen if name in names):
        settings, *parts = blocks(title)
        code = "".join(parts)
        with postgres.create_database() as database, Publisher(database, kafka, tomllib.loads(settings)) as publisher:
            publish(publisher.configure({"reader.mode": "full", "connector.partitions": 2}), "states" in code)
            places = {
                "shop.": f"{publisher.name}.",
                "kafka:9092": kafka.brokers[0],
                "http://127.0.0.1:8686": publisher.registry_url(),
            }
            for written, real in places.items():
                code = code.replace(written, real)
            found = sorted(RECIPES[title](publisher, code))
            table = sorted(row for (row,) in database.sql(ROWS))
            if title == "Kafka Connect":
                table = [re.sub(r"\.\d+$", "", row) for row in table]
            elif title == "Flink SQL with Avro":
                table = [re.sub(r"(\.\d{3})\d{3}", r"\1", row) for row in table]
            print(f"{'ok' if found == table else 'FAILED':6} {title}: {len(found)} rows", flush=True)
            if found != table:
                print("the table:", *table, "the consumer:", *found, sep="\n")
                equal = False
    return 0 if equal else 1


if __name__ == "__main__":
    run_script(main)
