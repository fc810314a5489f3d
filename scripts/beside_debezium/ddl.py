"""Records Debezium's topic of schema changes, which tests/test_schema_change_topic.py compares the publisher's with."""

import gzip
import json

from testbed import debezium
from testbed import debezium_ddl as ddl
from testbed import debezium_mysql as mysql_cases
from testbed.kafka import Kafka
from testbed.mysql import MysqlDatabase
from testbed.mysql_server import MysqlServer


def record_ddl(server: MysqlServer, kafka: Kafka) -> None:
    with MysqlDatabase(server) as database, debezium.Connect(kafka, source=mysql_cases.source(server)) as worker:
        name = f"{database.name}_ddl"
        ddl.run(database, ddl.BEFORE)
        worker.create(name, mysql_cases.connector(database, kafka, name))

        def has(statement: str) -> bool:
            worker.check(name)
            return name in kafka.topics(name) and statement in json.dumps(ddl.read(kafka, name, database))

        worker.process.wait_until(lambda: has("CREATE TABLE `orders`"), "Debezium's snapshot", 600)
        worker.process.wait_until(lambda: "Connected to binlog" in worker.process.log, "Debezium to stream", 600)
        ddl.run(database, ddl.STREAMED + "create table the_end (id int);\n")
        worker.process.wait_until(lambda: has("the_end"), "Debezium's last message", 600)
        messages = ddl.read(kafka, name, database)[:-1]
        kafka.delete_topics(*kafka.topics(name), f"history-{name}")
    ddl.recording(server).write_bytes(gzip.compress(json.dumps(messages).encode(), mtime=0))
