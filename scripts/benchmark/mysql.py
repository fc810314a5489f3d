"""Has the publisher and Debezium take turns at the same binlog of MySQL, and then at the same table."""

from contextlib import ExitStack
from dataclasses import replace

from benchmark import runs
from benchmark.postgres import Bench
from benchmark.report import Compared
from benchmark.runs import DEBEZIUM, JAVA_OPTIONS, PRODUCT, Runs, note
from benchmark.works import WORKS, Work
from testbed import debezium, debezium_mysql
from testbed.mysql import MysqlDatabase, MysqlPublisher
from testbed.mysql_server import MysqlServer

VERSION = "8.4"
WORK = replace(WORKS["backlog"], title=f"MySQL {VERSION}, 1,000 rows a transaction")
SNAPSHOT = f"MySQL {VERSION}, snapshot"

TABLE = """
    create table t0 (
        id bigint primary key, account int, amount decimal(12,2), happened timestamp(6),
        kind varchar(20), note varchar(40), settled boolean, score double
    )"""
INSERT = """
    insert into t0 with recursive s (n) as (select {first} union all select n + 1 from s where n < {last})
    select n, n % 10007, (n % 100003) / 100, now(6), concat('kind-', n % 7), left(sha2(n, 256), 32),
        n % 2, n / 7e0 from s"""


def connector(connect: debezium.Connect, database: MysqlDatabase, name: str, snapshot: str) -> dict[str, str]:
    own = {"topic.prefix": "shared", "snapshot.mode": snapshot}
    return {**debezium_mysql.connector(database, connect.kafka, name), **debezium.TUNED, **own}


def stopped_connector(connect: debezium.Connect, database: MysqlDatabase, name: str) -> None:
    """Leaves it with the table's schema, and an offset at the binlog's present end."""
    connect.create(name, connector(connect, database, name, "no_data"))
    connect.process.wait_until(lambda: connect.offsets(name)["offsets"], "Debezium to store an offset")
    connect.stop_connector(name)


def compare(bench: Bench, work: Work, with_debezium: bool) -> Compared:
    """The first turn warms Debezium up, and does not count."""
    note(f"{work.title}: {work.rows:,} rows")
    with ExitStack() as stack:
        server = stack.enter_context(MysqlServer({"innodb_buffer_pool_size": "512M"}, version=VERSION))
        database = stack.enter_context(MysqlDatabase(server))
        database.sql(TABLE)
        server.sql(f"grant reload, show databases on *.* to {database.name}")
        bench.kafka.create_topic(topic := f"shared.{database.name}.t0")
        stack.callback(bench.kafka.delete_topics, topic)
        worker = debezium.Connect(bench.kafka, source="mysql", java_options=JAVA_OPTIONS) if with_debezium else None
        connect = stack.enter_context(worker) if worker else None

        def new_publisher(tag: object, mode: str) -> MysqlPublisher:
            shared = {"connector.topic": "shared.{schema}.{table}"} if mode == "realtime" else {}
            settings = {"name": f"{database.name}_{tag}_", "reader.mode": mode, **shared}
            return MysqlPublisher(database, bench.kafka, settings, binary=bench.binary)

        def take_turn(publisher: MysqlPublisher, results: Runs, is_snapshot: bool = False) -> None:
            turn = {PRODUCT: runs.of_product([publisher], work.rows, [] if is_snapshot else [topic])}
            if connect:
                name = f"debezium{publisher.name}"
                config = connector(connect, database, name, "initial") if is_snapshot else None
                turn[DEBEZIUM] = runs.of_debezium(connect, name, config, [topic], work.rows)
            runs.record(turn, work.rows, results)

        publishers = [new_publisher(number, "realtime") for number in range(bench.runs + 1)]
        for publisher in publishers:
            publisher.catch_up()
            if connect:
                stopped_connector(connect, database, f"debezium{publisher.name}")
        for first in range(1, work.rows + 1, work.per_transaction):
            database.sql(INSERT.format(first=first, last=min(first + work.per_transaction - 1, work.rows)))

        backlog: Runs = {}
        for number, publisher in enumerate(publishers):
            take_turn(publisher, backlog if number else {})
        note(SNAPSHOT)
        snapshot: Runs = {}
        for number in range(bench.runs):
            take_turn(new_publisher(f"snapshot{number}", "full"), snapshot, is_snapshot=True)
        return {work.title: (work.rows, backlog), SNAPSHOT: (work.rows, snapshot)}
