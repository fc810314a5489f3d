"""The PostgreSQL and Kafka that ordinary tests share, and the command that keeps them running between test runs."""

import argparse
import dataclasses
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from testbed import tools
from testbed.database import Postgres
from testbed.kafka import Kafka
from testbed.kafka_cluster import KafkaCluster
from testbed.postgres_server import PostgresServer
from testbed.process import DEADLINE, run_script, wait_until

VARIABLE = "TESTBED_SERVERS"
"""Names the file that says where running servers are."""


@contextmanager
def running(postgres: PostgresServer, kafka: KafkaCluster) -> Iterator[tuple[PostgresServer, KafkaCluster]]:
    """Starts the two side by side, and closes both at the end."""
    with closing(postgres), closing(kafka):
        with ThreadPoolExecutor() as pool:
            starting = pool.submit(postgres.start)
            kafka.start()
            starting.result()
        yield postgres, kafka


def describe(postgres: Postgres, kafka: Kafka, file: Path) -> None:
    """Writes the file through which other processes find the servers, for as long as this one lives."""
    description = {
        "keeper": [os.getpid(), psutil.Process().cmdline()],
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


def _keeper(file: Path) -> psutil.Process | None:
    with suppress(FileNotFoundError, psutil.Error):
        pid, command = json.loads(file.read_text())["keeper"]
        if (process := psutil.Process(pid)).cmdline() == command:
            return process
    return None


def _keep(file: Path) -> None:
    with running(PostgresServer(), KafkaCluster()) as servers:
        describe(*servers, file)
        try:
            signal.pause()
        finally:
            file.unlink(missing_ok=True)


def _up(file: Path) -> None:
    if not _keeper(file):
        tools.postgres()
        tools.kafka()
        log = file.with_suffix(".log")
        with log.open("w") as output:
            command = [sys.executable, "-m", "testbed.shared", "keep"]
            keeper = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        try:
            wait_until(lambda: _keeper(file) or keeper.poll() is not None, "the servers to start", 3 * DEADLINE)
        except BaseException:
            keeper.terminate()
            raise
        if not _keeper(file):
            raise tools.BedError(f"the servers did not start:\n{log.read_text()}")
    postgres, kafka = attach(file)
    print(f"export {VARIABLE}={file}")
    print(f"# PostgreSQL {postgres.version}: {postgres.url()}\n# Kafka: {','.join(kafka.brokers)}")


def _down(file: Path) -> None:
    if keeper := _keeper(file):
        keeper.terminate()
        wait_until(lambda: not keeper.is_running() or keeper.status() == psutil.STATUS_ZOMBIE, "the servers to stop")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/servers", description="Keeps the tests' shared servers running.")
    parser.add_argument("action", choices=["up", "down", "keep"], help="keep is up, in the foreground")
    action = parser.parse_args().action
    file = Path(os.environ.get(VARIABLE) or tools.cache() / "servers.json").absolute()
    if action == "keep":
        _keep(file)
    else:
        with tools.locked("servers"):
            (_up if action == "up" else _down)(file)
    return 0


if __name__ == "__main__":
    run_script(main)
