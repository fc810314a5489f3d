"""Debezium's topic of schema changes, for the statements of tests/debezium/mysql/ddl.sql."""

import gzip
import json
from pathlib import Path
from typing import Any

from testbed import debezium_mysql as mysql_cases
from testbed.kafka import Kafka
from testbed.mysql import MysqlDatabase
from testbed.mysql_server import MysqlServer

BEFORE, STREAMED = (mysql_cases.FOLDER / "ddl.sql").read_text().split("-- streamed\n")


def recording(server: MysqlServer) -> Path:
    return mysql_cases.FOLDER / f"recorded-ddl-{mysql_cases.source(server)}.json.gz"


def recorded(server: MysqlServer) -> list[Any]:
    return list(json.loads(gzip.decompress(recording(server).read_bytes())))


def run(database: MysqlDatabase, statements: str) -> None:
    for statement in filter(str.strip, statements.split(";\n")):
        database.sql(statement)


def read(kafka: Kafka, topic: str, database: MysqlDatabase) -> list[Any]:
    """The keys and values of the topic, with fixed names in place of its own and the database's."""

    def plain(raw: bytes | None) -> Any:
        return json.loads((raw or b"null").decode().replace(topic, "server").replace(database.name, "shop"))

    return [{"key": plain(message.raw_key), "value": plain(message.raw_value)} for message in kafka.read(topic)]


def as_intended(theirs: list[Any]) -> list[Any]:
    """Makes the deliberate differences in Debezium's messages."""
    first = next(place for place, it in enumerate(theirs) if it["value"]["payload"]["ddl"].startswith("CREATE TABLE"))
    for payload in (message["value"]["payload"] for message in theirs[first:]):
        payload["source"]["snapshot"] = payload["source"]["snapshot"].replace("last", "true")
        for change in payload["tableChanges"]:
            payload["source"]["table"] = change["id"].split('"')[3]
            for column in (change["table"] or {}).get("columns", []):
                column["comment"] = None
    return theirs[first:]


def comparable(message: Any) -> str:
    """Without the times, and the places in the binlog."""
    payload = message["value"]["payload"]
    places = dict.fromkeys(["ts_ms", "ts_us", "ts_ns", "server_id", "gtid", "file", "pos", "thread"])
    payload = {**payload, "ts_ms": None, "source": {**payload["source"], **places}}
    return json.dumps({**message, "value": {**message["value"], "payload": payload}}, indent=0)
