"""MariaDB or MySQL as the source of a torture run."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pymysql
from pymysql.constants import ER

from faults.source import KEYED, TABLES, Source, Values
from testbed import Kafka, Publisher
from testbed.copies import USUAL_MYSQL
from testbed.mysql import MysqlDatabase, MysqlPublisher
from testbed.mysql_server import MysqlServer, rows_of
from testbed.publisher import Settings

LEDGER = """
create database ledger;
create table ledger.counter (commits bigint);
insert into ledger.counter values (0);
create table ledger.commits (xid bigint primary key, number bigint);
create table ledger.changes (
    line bigint auto_increment primary key, xid bigint,
    name varchar(20), op varchar(6), id bigint, stamp bigint, amount int, digest char(32)
)
"""

COMMIT = """
update ledger.counter set commits = commits + 1;
insert into ledger.commits select @xid, commits from ledger.counter;
commit
"""


def _triggers(table: str) -> Iterator[str]:
    record = f"insert into ledger.changes (xid, name, op, id, stamp, amount, digest) values (@xid, '{table}'"
    gone = f"{record}, 'delete', old.id, null, null, null)"
    values = "new.id, new.stamp, new.amount, md5(new.body))"
    bodies = {
        "insert": f"{record}, 'insert', {values}",
        "delete": gone,
        "update": f"""begin
            if old.id <> new.id then {gone}; end if;
            {record}, if(old.id <> new.id, 'insert', 'update'), {values};
        end""",
    }
    return (f"create trigger {table}_{op} after {op} on {table} for each row {body}" for op, body in bodies.items())


class MysqlSession:
    def __init__(self, database: MysqlDatabase) -> None:
        self._connection = database.connect(init_command="set session transaction isolation level read committed")
        self._log = database.server.folder / "log"

    def execute(self, statement: str, *parameters: object) -> None:
        if statement == "begin":
            statement = f"set @xid = {secrets.randbits(62)}; begin"
        with self._unharmed():
            rows_of(self._connection, statement, *parameters)

    def load(self, table: str, rows: Iterable[Values]) -> None:
        with self._unharmed():
            self._connection.cursor().executemany(f"insert into {table} values (%s, %s, %s, %s)", list(rows))

    def commit(self) -> None:
        with self._unharmed():
            rows_of(self._connection, COMMIT)

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _unharmed(self) -> Iterator[None]:
        """InnoDB logs the writers' deadlocks over rows. Any other is over a table's lock, and so the publisher's."""
        try:
            yield
        except pymysql.OperationalError as error:
            if error.args[0] == ER.LOCK_DEADLOCK:
                [(session,)] = rows_of(self._connection, "select connection_id()")
                if f" thread id {session},".encode() not in self._log.read_bytes():
                    raise AssertionError("the publisher has made a transaction of the application fail") from error
            raise


class MysqlSource:
    mishaps = (pymysql.OperationalError, pymysql.InterfaceError, pymysql.IntegrityError)

    def __init__(self, server: MysqlServer) -> None:
        self.server = server
        server.provide_md5()
        self._database = database = MysqlDatabase(server)
        self.url = database.url
        database.sql(LEDGER)
        for table in TABLES:
            key = "primary key" if table in KEYED else ""
            self.add_table(table, f"id bigint {key}, stamp bigint, amount int, body mediumtext")

    def add_table(self, table: str, columns: str) -> None:
        self._database.sql(f"create table {table} ({columns})")
        for trigger in _triggers(table):
            self._database.sql(trigger)

    def session(self) -> MysqlSession:
        return MysqlSession(self._database)

    def publisher(self, kafka: Kafka, settings: Settings) -> Publisher:
        return MysqlPublisher(self._database, kafka, settings)

    def end_a_session(self, choose: Callable[[Sequence[int]], int]) -> None:
        if sessions := self._database.sessions():
            # It may have ended by itself.
            with suppress(pymysql.OperationalError):
                self.server.sql(f"kill {choose(sessions)}")

    def query(self, statement: str) -> Sequence[tuple[Any, ...]]:
        return self.server.sql(f"use {self._database.name}; {statement}")


@contextmanager
def _open(version: str | None) -> Iterator[Source]:
    # A server that is killed keeps its binlog and its tables in step only if it writes both at each commit.
    durable = {"sync_binlog": 1, "innodb_flush_log_at_trx_commit": 1}
    telling = {"innodb_print_all_deadlocks": "ON", "loose_log_error_verbosity": 3}
    with MysqlServer({**durable, **telling}, version=version) as server:
        yield MysqlSource(server)


@contextmanager
def open_mariadb(_: str | None = None) -> Iterator[Source]:
    with _open(None) as source:
        yield source


@contextmanager
def open_mysql(version: str | None = None) -> Iterator[Source]:
    with _open(version or USUAL_MYSQL) as source:
        yield source
