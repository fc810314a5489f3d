"""A MariaDB or MySQL server of one's own, to start, stop and break."""

import os
import re
import secrets
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import pymysql
from pymysql.constants import CLIENT

from testbed import tools
from testbed.ports import free_port
from testbed.process import Process, wait_until
from testbed.server import OwnServer

Row = tuple[Any, ...]

SETTINGS: Mapping[str, object] = {
    "bind_address": "127.0.0.1",
    "skip_name_resolve": "ON",
    "character_set_server": "utf8mb4",
    "log_bin": "binlog",
    "relay_log": "relay",
    "binlog_format": "ROW",
    "binlog_row_metadata": "FULL",
    "log_slave_updates": "ON",
    "max_allowed_packet": "64M",
    "performance_schema": "OFF",
    # No test cuts the power, and a killed server loses nothing that the kernel has.
    "sync_binlog": 0,
    "innodb_flush_log_at_trx_commit": 2,
}
MARIADB: Mapping[str, object] = {"innodb_log_file_size": "32M"}
MYSQL: Mapping[str, object] = {"gtid_mode": "ON", "enforce_gtid_consistency": "ON", "loose_mysqlx": "OFF"}


def rows_of(connection: "pymysql.Connection[Any]", statements: str, *parameters: object) -> list[Row]:
    """Runs statements, and returns the rows of the last."""
    with connection.cursor() as cursor:
        cursor.execute(statements, parameters or None)
        rows = list(cursor.fetchall())
        while cursor.nextset():
            rows = list(cursor.fetchall())
        return rows


def mariadb_plugins() -> Path:
    """The folder of MariaDB's plug-ins. Debian's package of them would start a service, so it is only unpacked."""
    for folder in ("/usr/lib/mysql/plugin", "/usr/lib64/mariadb/plugin"):
        if Path(folder, "auth_ed25519.so").exists():
            return Path(folder)

    def install(folder: Path) -> None:
        folder.mkdir()
        tools.run("env", "-C", folder, "apt-get", "download", "mariadb-server")
        tools.run("dpkg-deb", "--extract", *folder.glob("*.deb"), folder)

    return tools.cached("mariadb-plugins", install) / "usr/lib/mysql/plugin"


class MysqlServer(OwnServer):
    """It is MariaDB, unless `version` or TESTBED_MYSQL names a version of MySQL. `version` may be `mariadb` too."""

    def __init__(self, settings: Mapping[str, object] | None = None, *, version: str | None = None) -> None:
        self.version = None if version == "mariadb" else version or os.environ.get("TESTBED_MYSQL")
        self.is_mariadb = not self.version
        self.has_old_words = self.is_mariadb or str(self.version).startswith("8.0")
        """Whether it takes `master` and `slave` in statements, and may not take `source` and `replica`."""
        self._program = tools.mysql(self.version) if self.version else tools.mariadb()
        self._make_folder("mysql")
        self.socket = self.folder / "socket"
        self.port = free_port()
        own = MARIADB if self.is_mariadb else MYSQL
        self.settings = {**SETTINGS, **own, "server_id": self.port, **(settings or {})}

    def start(self) -> Self:
        places = [f"--datadir={self.folder / 'data'}", f"--tmpdir={self.folder}"]
        if not (self.folder / "data").exists():
            if self.is_mariadb:
                options = ["--auth-root-authentication-method=normal", "--skip-test-db", "--innodb-log-file-size=32M"]
                self._spawn(tools.program("mariadb-install-db"), *places, *options).finish()
            else:
                self._spawn(self._program, *places, "--initialize-insecure", "--skip-log-bin").finish(180)
        settings = {**self.settings, "port": self.port, "socket": self.socket}
        options = [f"--{name}" if value is None else f"--{name}={value}" for name, value in settings.items()]
        self.process = self._spawn(self._program, *places, *options)
        self.process.wait_until(self._accepts_connections, "the database to start")
        return self

    def connect(self, **options: Any) -> "pymysql.Connection[Any]":
        """In autocommit mode, as root unless told otherwise."""
        usual = {"unix_socket": str(self.socket), "user": "root", "client_flag": CLIENT.MULTI_STATEMENTS}
        every: dict[str, Any] = {**usual, "charset": "utf8mb4", "autocommit": True, "ssl_disabled": True, **options}
        return pymysql.connect(**every)

    def sql(self, statements: str, *parameters: object) -> list[Row]:
        """Runs statements as root, and returns the rows of the last."""
        with self.connect() as connection:
            return rows_of(connection, statements, *parameters)

    def provide_md5(self) -> None:
        """MySQL has the function in a component from 9.6 on."""
        if (self._program.parents[1] / "lib/plugin/component_classic_hashing.so").exists():
            self.sql("install component 'file://component_classic_hashing'")

    def binlog_end(self) -> tuple[str, int]:
        file, offset, *_ = self.sql("show master status" if self.has_old_words else "show binary log status")[0]
        return file, offset

    def purge(self) -> None:
        """Removes all binlog files but the last. A file that is still being read or synchronised stays for a moment."""
        statements = f"purge binary logs to '{self.binlog_end()[0]}'; show binary logs"
        wait_until(lambda: len(self.sql(statements)) == 1, "the binlog to be purged")

    def replica(self, settings: Mapping[str, object] | None = None) -> "MysqlServer":
        """A running read-only server that follows this one by GTIDs, from the start of its binlog."""
        own = {**self.settings, "server_id": free_port(), **(settings or {})}
        replica = MysqlServer(own, version=self.version).start()
        user = f"r{secrets.token_hex(4)}"
        self.sql(f"create user {user}; grant replication slave on *.* to {user}")
        place = f"host = '127.0.0.1', _port = {self.port}, _user = '{user}'"
        gtids = "use_gtid = slave_pos" if self.is_mariadb else "auto_position = 1"
        replica.replication(f"change replication source to source_{place.replace(' _', ' source_')}, source_{gtids}")
        replica.replication("start replica; set global read_only = 1")
        return replica

    def replication(self, statements: str) -> None:
        """Runs statements about replication, in the words that this server takes."""
        if self.has_old_words:
            statements = re.sub(r"\breplica\b", "slave", re.sub(r"\b(replication )?source", "master", statements))
        self.sql(statements)

    def catch_up_with(self, primary: "MysqlServer") -> None:
        variable, wait = (
            ("gtid_binlog_pos", "master_gtid_wait")
            if self.is_mariadb
            else ("gtid_executed", "wait_for_executed_gtid_set")
        )
        [(gtids,)] = primary.sql(f"select @@global.{variable}")
        if self.sql(f"select {wait}(%s, 60)", gtids) != [(0,)]:
            raise tools.BedError(f"the replica did not catch up:\n{self.process.log[-4000:]}")

    def promote(self) -> None:
        self.replication("stop replica; reset replica all; set global read_only = 0")

    def stop(self) -> None:
        self.process.signal(signal.SIGTERM)
        self.process.wait()

    def _spawn(self, program: str | Path, *arguments: str) -> Process:
        return Process([program, "--no-defaults", *arguments], self.folder / "log", account=self._account)

    def _accepts_connections(self) -> bool:
        try:
            self.connect().close()
        except pymysql.OperationalError:
            return False
        return True
