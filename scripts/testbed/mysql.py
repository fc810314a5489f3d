"""The use of a running MariaDB or MySQL server: a database and an account for each test, and a publisher of it."""

import secrets
from contextlib import suppress
from typing import Any, Self, cast

import pymysql

from testbed.database import Database
from testbed.kafka import Kafka
from testbed.mysql_server import MysqlServer, Row, rows_of
from testbed.process import DEADLINE
from testbed.publisher import Publisher, Settings


class MysqlDatabase:
    """The application is root. The publisher's account has the database's name, and the least rights that will do."""

    def __init__(self, server: MysqlServer, name: str = "") -> None:
        self.server = server
        self.name = name or f"t{secrets.token_hex(4)}"
        self.password = f"pw{secrets.token_hex(8)}"
        self._session: pymysql.Connection[Any] | None = None
        server.sql(f"""
            create database {self.name};
            create user {self.name} identified by '{self.password}';
            grant replication slave, replication client on *.* to {self.name};
            grant select{"" if server.is_mariadb else ", lock tables"} on {self.name}.* to {self.name}
        """)

    @property
    def url(self) -> str:
        return f"mysql://{self.name}:{self.password}@127.0.0.1:{self.server.port}/{self.name}"

    def connect(self, **options: Any) -> "pymysql.Connection[Any]":
        """A session of its own, for transactions that overlap."""
        return self.server.connect(database=self.name, **options)

    def sql(self, statements: str, *parameters: object) -> list[Row]:
        """Runs statements in one lasting session, each a transaction of its own, and returns the rows of the last."""
        self._session = self._session or self.connect()
        return rows_of(self._session, statements, *parameters)

    def value(self, query: str, *parameters: object) -> Any:
        [(value,)] = self.sql(query, *parameters)
        return value

    def sessions(self) -> list[int]:
        """The ids of the publisher's."""
        query = "select id from information_schema.processlist where user = %s order by id"
        return [number for (number,) in self.server.sql(query, self.name)]

    def disconnect(self) -> None:
        if self._session:
            self._session.close()
        self._session = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()
        with suppress(pymysql.OperationalError):
            self.server.sql(f"set lock_wait_timeout = 5; drop database if exists {self.name}")


class MysqlPublisher(Publisher):
    def __init__(self, database: MysqlDatabase, kafka: Kafka, settings: Settings | None = None, **options: Any) -> None:
        super().__init__(cast(Database, database), kafka, settings, **options)
        self._mysql = database

    def topic(self, table: str) -> str:
        return super().topic(table if "." in table else f"{self._mysql.name}.{table}")

    def walsender(self) -> int | None:
        """The server does not tell a stream from a look at its binlog, so this counts the starts that got to one."""
        return self.log.count("streaming database") or None

    def wait_confirmed(self, timeout: float = DEADLINE) -> None:
        """Waits until the checkpoint has passed all that is in the binlog now."""
        file, offset = self._mysql.server.binlog_end()

        def has_passed() -> bool:
            high, low = (self.run("stats", "--json").json()["checkpoint"] or {"lsn": "0/0"})["lsn"].split("/")
            return int(high, 16) << 32 | int(low, 16) >= int(file.split(".")[-1]) << 40 | offset

        self.wait_until(has_passed, f"the checkpoint to reach {file}:{offset}", timeout)
