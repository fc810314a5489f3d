"""Holds the publisher against real Debezium.

compare    Both read the same changes, with each connector of tests/debezium. Their messages must be equal.
take-over  Debezium is stopped under pgbench, and again in the middle of a COPY. The publisher goes on from its offset,
           and the topics must hold each change once. On MySQL and MariaDB it is stopped after its snapshot, after a
           transaction, and in the middle of a large one.
apicurio   Apicurio's converters read the publisher's messages and write them again. The bytes must be the same.
record-ddl Debezium's topic of schema changes is kept as the tests' data.
"""

import argparse

from beside_debezium.apicurio import compare_converters
from beside_debezium.compare import compare, compare_binlog
from beside_debezium.ddl import record_ddl
from beside_debezium.take_over import take_over, take_over_binlog
from testbed import (
    KafkaCluster,
    PostgresServer,
    tools,
)
from testbed.mysql_server import MysqlServer
from testbed.process import run_script
from testbed.shared import start_both

MYSQL_VERSION = "8.4"


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/debezium", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=["compare", "take-over", "apicurio", "record-ddl"])
    parser.add_argument(
        "--source", choices=["postgres", "mysql", "mariadb"], default="postgres", help=f"MySQL is {MYSQL_VERSION}"
    )
    parser.add_argument("--record", action="store_true", help="compare: keep Debezium's messages as the tests' data")
    parser.add_argument("--seconds", type=float, default=20, help="take-over: how long pgbench runs (default: 20)")
    options = parser.parse_args()

    if options.check == "record-ddl" and options.source == "postgres":
        parser.error("record-ddl needs --source mysql or mariadb")

    tools.build()
    if options.check == "apicurio":
        return 0 if compare_converters(*start_both(PostgresServer(), KafkaCluster())) else 1
    if options.source != "postgres":
        with MysqlServer(version=MYSQL_VERSION if options.source == "mysql" else None) as server, KafkaCluster() as own:
            if options.check == "record-ddl":
                record_ddl(server, own)
                return 0
            if options.check == "compare":
                return 0 if compare_binlog(server, own, options.record) else 1
            return 0 if take_over_binlog(server, own) else 1
    postgres, kafka = start_both(PostgresServer(), KafkaCluster())
    if options.check == "compare":
        return 0 if compare(postgres, kafka, options.record) else 1
    return 0 if take_over(postgres, kafka, options.seconds) else 1


if __name__ == "__main__":
    run_script(main)
