"""HDFS and a Hive metastore. Given a KDC, each demands Kerberos."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self
from xml.sax.saxutils import escape

from testbed import tools
from testbed.kdc import REALM, Kdc
from testbed.lake import java
from testbed.ports import free_port, is_listening
from testbed.process import DEADLINE, Process, scratch
from testbed.server import OwnServer

USER = f"etl@{REALM}"


@functools.cache
def _login(kdc: Kdc) -> dict[str, object]:
    return {"target.kerberos.principal": USER, "target.kerberos.keytab": str(kdc.keytab(USER))}


def _servers() -> str:
    return tools.jars("minidfs", "org.apache.hadoop:hadoop-client-minicluster:3.5.0")


def _write_site(file: Path, properties: Mapping[str, object]) -> None:
    each = "<property><name>{}</name><value>{}</value></property>\n"
    lines = [each.format(name, escape(str(value))) for name, value in properties.items()]
    file.write_text(f"<configuration>\n{''.join(lines)}</configuration>\n")


class _HadoopServer(OwnServer):
    """`settings` and `env` lead a target to it. `conf_dir` has its XML files."""

    def __init__(self, name: str, kdc: Kdc | None) -> None:
        self.folder, self.port, self.kdc = scratch(name), free_port(), kdc
        self.conf_dir = self.folder / "conf"
        self.conf_dir.mkdir()
        self.env = dict(kdc.env) if kdc else {}
        self.settings = dict(_login(kdc)) if kdc else {}
        self._options = [
            f"-Djava.io.tmpdir={self.folder}",
            f"-Dderby.system.home={self.folder}",
            "-Dfile.encoding=UTF-8",
        ]
        self._options += [f"-Djava.security.krb5.conf={kdc.configuration}"] if kdc else []

    def stop(self) -> None:
        self.process.close()

    def _run_client(self, command: list[str]) -> str:
        env, log = {**self.env, "LC_ALL": "C.UTF-8"}, self.folder / "client.log"
        if self.kdc:
            env["KRB5CCNAME"] = f"{self.folder}/tickets"
            Process(["kinit", "-kt", str(self.settings["target.kerberos.keytab"]), USER], log, env=env).finish()
        return Process(command, log, env=env).finish(3 * DEADLINE)


class Hdfs(_HadoopServer):
    """`url` is a lake in a folder that anybody may write. With Kerberos, calls and data are encrypted."""

    def __init__(self, kdc: Kdc | None = None) -> None:
        super().__init__("hdfs", kdc)
        self.root = f"hdfs://localhost:{self.port}"
        self.url = f"{self.root}/open/lake"
        self.settings |= {"target.url": self.url, "target.hdfs.conf_dir": str(self.conf_dir)}
        self.properties: dict[str, object] = {
            "dfs.replication": 1,
            "dfs.blocksize": 4 << 20,
            "dfs.namenode.safemode.extension": 0,
            "hadoop.proxyuser.hive.hosts": "*",
            "hadoop.proxyuser.hive.users": "*",
        }
        if kdc:
            self.properties |= {
                "hadoop.security.authentication": "kerberos",
                "hadoop.rpc.protection": "privacy",
                "dfs.data.transfer.protection": "privacy",
                "dfs.encrypt.data.transfer.cipher.suites": "AES/CTR/NoPadding",
                "dfs.block.access.token.enable": "true",
                "ignore.secure.ports.for.testing": "true",
            }
            keytab = kdc.keytab("hdfs/localhost")
            for node in ("namenode", "datanode"):
                self.properties[f"dfs.{node}.kerberos.principal"] = f"hdfs/localhost@{REALM}"
                self.properties[f"dfs.{node}.keytab.file"] = keytab
            self.properties["dfs.web.authentication.kerberos.principal"] = f"HTTP/localhost@{REALM}"
            self.properties["dfs.web.authentication.kerberos.keytab"] = kdc.keytab("HTTP/localhost")
        for site in ("core-site.xml", "hdfs-site.xml"):
            _write_site(self.conf_dir / site, self.properties)

    def start(self) -> Self:
        command = java.command("MiniDfs", f"{java.hadoop()}:{_servers()}:{self.conf_dir}/.", *self._options)
        self.process = Process([*command, self.folder / "data", str(self.port)], self.folder / "log", env=self.env)
        self.process.wait_until(lambda: "HDFS is ready" in self.process.log, "HDFS to be ready", 3 * DEADLINE)
        return self

    def shell(self, *arguments: str | Path) -> str:
        """Runs `hdfs dfs`."""
        options = [*java.OPTIONS, *self._options, "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
        program = ["-cp", f"{java.hadoop()}:{self.conf_dir}", "org.apache.hadoop.fs.FsShell", "-fs", self.root]
        return self._run_client([tools.java(), *options, *program, *map(str, arguments)])

    def leave_open(self, url: str) -> None:
        """Leaves the file under the lease of a writer that has died."""
        self._run_client([*java.command("LeaveOpen", f"{java.hadoop()}:{self.conf_dir}/.", *self._options), url])

    def download(self, folder: str) -> Path:
        """A copy of a folder of the lake, made by Hadoop's own client, for the engines that cannot read HDFS."""
        copy = scratch("from-hdfs") / "lake"
        self.shell("-get", f"{self.url}/{folder}", copy)
        return copy


class Metastore(_HadoopServer):
    """Hive 4's. `protection` is SASL's: `authentication`, `integrity` or `privacy`. Spark needs version 4.0.0, the last
    that has the call `get_table`."""

    def __init__(
        self, kdc: Kdc | None = None, hdfs: Hdfs | None = None, protection: str = "privacy", version: str = "4.0.1"
    ) -> None:
        super().__init__("hive", kdc)
        self._server = f"org.apache.hive:hive-standalone-metastore-server:{version}"
        self.url = f"thrift://localhost:{self.port}"
        self.settings["target.hive"] = self.url
        core = dict(hdfs.properties) if hdfs else {}
        own: dict[str, object] = {
            "metastore.thrift.uris": self.url,
            "metastore.thrift.bind.host": "localhost",
            "metastore.warehouse.dir": f"file://{self.folder}/managed",
            "metastore.warehouse.external.dir": f"file://{self.folder}/external",
            "metastore.schema.verification": "false",
            "metastore.expression.proxy": "org.apache.hadoop.hive.metastore.DefaultPartitionExpressionProxy",
            "metastore.task.threads.always": "org.apache.hadoop.hive.metastore.events.EventCleanerTask",
            "metastore.task.threads.remote": "org.apache.hadoop.hive.metastore.events.EventCleanerTask",
            "javax.jdo.option.ConnectionURL": f"jdbc:derby:{self.folder}/derby;create=true",
        }
        if kdc:
            principal = self.settings["target.kerberos.hive_principal"] = f"hive/_HOST@{REALM}"
            core |= {"hadoop.security.authentication": "kerberos", "hadoop.rpc.protection": protection}
            own["metastore.sasl.enabled"] = "true"
            own["metastore.kerberos.principal"] = principal.replace("_HOST", "localhost")
            own["metastore.kerberos.keytab.file"] = kdc.keytab("hive/localhost")
        for site in ("core-site.xml", "hdfs-site.xml"):
            _write_site(self.conf_dir / site, core)
        _write_site(self.conf_dir / "metastore-site.xml", own)

    def _class_path(self) -> str:
        unwanted = ("jdk.tools:*", "org.apache.hadoop:*", "org.slf4j:slf4j-log4j12", "log4j:log4j")
        hive = tools.jars("hive", self._server, without=unwanted)
        return f"{java.hadoop()}:{hive}:{_servers()}:{self.conf_dir}/."

    def start(self) -> Self:
        command = java.command("Metastore", self._class_path(), *self._options)
        self.process = Process([*command, str(self.port)], self.folder / "log", env=self.env)
        self.process.wait_until(lambda: is_listening(self.port), "the metastore to listen", 3 * DEADLINE)
        return self

    def tables(self) -> dict[str, Any]:
        """By `database.table`: its type, location, serde, parameters, columns, partition_keys and partitions."""
        output = self._run_client(java.command("HiveTables", self._class_path(), *self._options))
        return dict(json.loads(output.splitlines()[-1]))
