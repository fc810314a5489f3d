"""An empty database of any kind, on a server of its own, for a target to write."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from testbed.database import Database
from testbed.mysql import MysqlDatabase
from testbed.mysql_server import MysqlServer
from testbed.postgres_server import PostgresServer

COPIES = ("postgres", "mariadb", "mysql")
USUAL_MYSQL = "8.4"

SUBSCRIBER = {
    "max_logical_replication_workers": 90,
    "max_worker_processes": 100,
    "wal_retrieve_retry_interval": "50ms",
}
"""Lets PostgreSQL run many subscriptions beside the target, and start each at once."""


@dataclass(frozen=True)
class Copy:
    server: PostgresServer | MysqlServer
    database: Database | MysqlDatabase


@contextmanager
def open_copy(kind: str, version: str | None = None) -> Iterator[Copy]:
    if kind == "postgres":
        with PostgresServer(SUBSCRIBER, version=version) as postgres:
            yield Copy(postgres, postgres.create_database())
    else:
        with MysqlServer(version=(version or USUAL_MYSQL) if kind == "mysql" else kind) as mysql:
            mysql.provide_md5()
            yield Copy(mysql, MysqlDatabase(mysql))
