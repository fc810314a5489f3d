"""Answers queries with Spark or ClickHouse. It runs by itself, in the Python that has them: see `engines.py`."""

import json
import sys
from collections.abc import Callable
from importlib import import_module
from multiprocessing.connection import Listener
from typing import Any


def spark(settings: dict[str, str]) -> Callable[[str], Any]:
    builder = import_module("pyspark.sql").SparkSession.builder
    session = builder.config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("ERROR")

    def plain(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return (tuple if isinstance(value, tuple) else list)(map(plain, value))
        return bytes(value) if isinstance(value, bytearray) else value

    return lambda query: plain(session.sql(query).collect())


def clickhouse(settings: dict[str, str]) -> Callable[[str], Any]:
    session = import_module("chdb.session").Session()
    for name, value in settings.items():
        session.query(f"set {name} = {value}")
    return lambda query: session.query(query, "ArrowStream").bytes()


def main(name: str, socket: str, settings: str) -> None:
    run = {"spark": spark, "clickhouse": clickhouse}[name](json.loads(settings))
    with Listener(socket) as listener, listener.accept() as connection:
        while True:
            query = connection.recv()
            try:
                connection.send((run(query), None))
            except Exception as failure:
                connection.send((None, str(failure)))


if __name__ == "__main__":
    main(*sys.argv[1:])
