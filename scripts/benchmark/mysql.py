"""Has the publisher and Debezium take turns at the same binlog of MySQL."""

from contextlib import ExitStack
from dataclasses import replace

from benchmark import runs
from benchmark.postgres import Bench
from benchmark.runs import DEBEZIUM, JAVA_OPTIONS, PRODUCT, Runs, note
from benchmark.works import WORKS, Work
from testbed import debezium
from testbed.mysql import MysqlDatabase, MysqlPublisher
from testbed.mysql_server import MysqlServer

VERSION = "8.4"
WORK = replace(WORKS["backlog"], title=f"MySQL {VERSION}, 1,000 rows a transaction")

TABLE = """
    create table t0 (
        id bigint primary key, account int, amount decimal(12,2), happened timestamp(6),
        kind varchar(20), note varchar(40), settled boolean, score double
    )"""
INSERT = """
    insert into t0 with recursive s (n) as (select {first} union all select n + 1 from s where n < {last})
    select n, n % 10007, (n % 100003) / 100, now(6), concat('kind-', n % 7), left(sha2(n, 256), 32),
        n % 2, n / 7e0 from s"""


def stopped_connector(connect: debezium.Connect, database: MysqlDatabase, name: str, server_id: int) -> None:
    """Leaves it with the table's schema, and an offset at the binlog's present end."""
    config = {
        "connector.class": "io.debezium.connector.mysql.MySqlConnector",
        "database.hostname": "127.0.0.1",
        "database.port": str(database.server.port),
        "database.user": database.name,
        "database.password": database.password,
        "database.server.id": str(server_id),
        "database.include.list": database.name,
        "topic.prefix": name,
        "snapshot.mode": "no_data",
        "snapshot.locking.mode": "none",
        "schema.history.internal.kafka.bootstrap.servers": ",".join(connect.kafka.brokers),
        "schema.history.internal.kafka.topic": f"history-{name}",
        "key.converter": debezium.JSON_CONVERTER,
        "value.converter": debezium.JSON_CONVERTER,
    }
    connect.create(name, {**config, **debezium.TUNED})
    connect.process.wait_until(lambda: connect.offsets(name)["offsets"], "Debezium to store an offset")
    connect.stop_connector(name)


def compare(bench: Bench, work: Work, with_debezium: bool) -> Runs:
    """The first turn warms Debezium up, and does not count."""
    note(f"{work.title}: {work.rows:,} rows")
    with ExitStack() as stack:
        server = stack.enter_context(MysqlServer({"innodb_buffer_pool_size": "512M"}, version=VERSION))
        database = stack.enter_context(MysqlDatabase(server))
        database.sql(TABLE)
        server.sql(f"grant reload, show databases on *.* to {database.name}")
        worker = debezium.Connect(bench.kafka, source="mysql", java_options=JAVA_OPTIONS) if with_debezium else None
        connect = stack.enter_context(worker) if worker else None
        names = [{"name": f"{database.name}_{number}_"} for number in range(bench.runs + 1)]
        publishers = [MysqlPublisher(database, bench.kafka, name, binary=bench.binary) for name in names]
        for number, publisher in enumerate(publishers, 1):
            publisher.catch_up()
            if connect:
                stopped_connector(connect, database, f"debezium{number}", number)
        for first in range(1, work.rows + 1, work.per_transaction):
            database.sql(INSERT.format(first=first, last=min(first + work.per_transaction - 1, work.rows)))

        results: Runs = {}
        for number, publisher in enumerate(publishers, 1):
            turn = {PRODUCT: runs.of_product([publisher], work.rows)}
            if connect:
                name = f"debezium{number}"
                turn[DEBEZIUM] = runs.of_debezium(connect, name, None, [f"{name}.{database.name}.t0"], work.rows)
            runs.record(turn, work.rows, results if number > 1 else {})
        return results
