"""Databases as ODBC reaches them, through Debian's drivers."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from testbed import tools
from testbed.database import Database
from testbed.mysql import MysqlDatabase

DRIVERS = ("PostgreSQL Unicode", "MariaDB Unicode", "SQLite3")


class SqliteDatabase:
    """A file. It borrows the name of another database, whose clean-up removes the topics of that name."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self.path = folder / f"{name} é.db"
        self.url = f"odbc:Driver=SQLite3;Database={self.path}"
        self.sql("pragma journal_mode = wal")

    def sql(self, statements: str, *parameters: object) -> list[tuple[Any, ...]]:
        """Runs one statement, or without parameters a script, which returns no rows."""
        with closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as connection:
            if ";" in statements and not parameters:
                return connection.executescript(statements).fetchall()
            return connection.execute(statements.replace("%s", "?"), parameters).fetchall()

    def slots(self) -> list[str]:
        return []


def install() -> None:
    registered = Path("/etc/odbcinst.ini")
    tools.require(
        lambda: registered.exists() and all(f"[{name}]" in registered.read_text() for name in DRIVERS),
        "unixodbc odbc-postgresql odbc-mariadb libsqliteodbc",
        "unixODBC postgresql-odbc mariadb-connector-odbc sqliteodbc",
        "unixodbc psqlodbc mariadb-connector-odbc sqliteodbc",
    )


def odbc_url(database: Database | MysqlDatabase | SqliteDatabase, driver: str = "") -> str:
    install()
    if isinstance(database, SqliteDatabase):
        return database.url
    driver = driver or DRIVERS[isinstance(database, MysqlDatabase)]
    login = f"Database={database.name};UID={database.name};PWD={database.password}"
    return f"odbc:Driver={{{driver}}};Server=127.0.0.1;Port={database.server.port};{login}"
