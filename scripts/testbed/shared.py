"""The PostgreSQL and Kafka that ordinary tests share, and the command that keeps them running between test runs."""

import argparse
import dataclasses
import json
import os
import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from testbed import tools
from testbed.database import Postgres
from testbed.kafka import Kafka
from testbed.kafka_cluster import KafkaCluster
from testbed.postgres_server import PostgresServer
from testbed.process import leave_running, run_script, wait_until

VARIABLE = "TESTBED_SERVERS"
"""Names the file that says where running servers are."""


def start_both(postgres: PostgresServer, kafka: KafkaCluster) -> tuple[PostgresServer, KafkaCluster]:
    """Starts the two side by side. They run until this program ends."""
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(postgres.start)
        kafka.start()
        return starting.result(), kafka


def describe(postgres: Postgres, kafka: Kafka, file: Path, keeper: int) -> None:
    """Writes the file through which other processes find the servers, for as long as `keeper` lives."""
    description = {
        "keeper": [keeper, psutil.Process(keeper).cmdline()],
        "postgres": dataclasses.asdict(postgres),
        "kafka": dataclasses.asdict(kafka),
    }
    draft = file.with_suffix(".new")
    draft.touch(0o600)
    draft.write_text(json.dumps(description))
    draft.replace(file)


def attach(file: Path) -> tuple[Postgres, Kafka]:
    if not _keeper(file):
        raise tools.BedError(f"the servers of {file} are not running\n  fix: scripts/servers up, or unset {VARIABLE}")
    description = json.loads(file.read_text())
    return Postgres(**description["postgres"]), Kafka(**description["kafka"])


def running_or_new() -> tuple[Postgres, Kafka]:
    """The servers of `scripts/servers up` if the environment names them, and else two for this program alone."""
    file = os.environ.get(VARIABLE)
    return attach(Path(file)) if file else start_both(PostgresServer(), KafkaCluster())


def _keeper(file: Path) -> psutil.Process | None:
    with suppress(FileNotFoundError, psutil.Error):
        pid, command = json.loads(file.read_text())["keeper"]
        if (process := psutil.Process(pid)).cmdline() == command:
            return process
    return None


def _up(file: Path) -> None:
    if not _keeper(file):
        describe(*start_both(PostgresServer(), KafkaCluster()), file, keeper=leave_running())
    postgres, kafka = attach(file)
    print(f"export {VARIABLE}={shlex.quote(str(file))}")
    print(f"# PostgreSQL {postgres.version}: {postgres.url()}")
    print(f"# Kafka: {','.join(kafka.brokers)}")


def _down(file: Path) -> None:
    if keeper := _keeper(file):
        keeper.terminate()
        wait_until(lambda: not keeper.is_running() or keeper.status() == psutil.STATUS_ZOMBIE, "the servers to stop")
    file.unlink(missing_ok=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/servers", description="Keeps the tests' shared servers running.")
    parser.add_argument("action", choices=["up", "down"])
    action = parser.parse_args().action
    file = Path(os.environ.get(VARIABLE) or tools.cache() / "servers.json").absolute()
    with tools.locked("servers"):
        (_up if action == "up" else _down)(file)
    return 0


if __name__ == "__main__":
    run_script(main)
