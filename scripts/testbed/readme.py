"""Follows the README's five-minute start, word for word."""

import json
import os
import re
import subprocess
from pathlib import Path

from testbed import tools
from testbed.database import Database
from testbed.kafka import Kafka
from testbed.ports import free_port
from testbed.process import DEADLINE, clean_environment, wait_until
from testbed.publisher import Publisher


def follow(binary: Path, database: Database, kafka: Kafka) -> None:
    """Fails unless the README's commands publish a table's old row and a new one, with this program."""
    section = (tools.CHECKOUT / "README.md").read_text().split("## Five minutes")[1]
    commands = section.split("```sh\n")[1].split("```")[0].splitlines()
    database.sql("create table orders (id int primary key, state text); insert into orders values (7, 'new')")
    # The publisher is there for its folder, and to end a daemon that a failure leaves behind.
    with Publisher(database, kafka, binary=binary) as owner:
        owner.config.unlink()
        environment = {
            **clean_environment(),
            "PATH": f"{binary.parent}{os.pathsep}/usr/bin{os.pathsep}/bin",
            "CDC_HTTP__LISTEN": f"127.0.0.1:{free_port()}",
        }

        def run(line: str) -> str:
            line = re.sub(r"postgres://\S+", database.url, line).replace("kafka:9092", ",".join(kafka.brokers))
            done = subprocess.run(
                ["/bin/sh", "-c", line],
                cwd=owner.folder,
                env=environment,
                capture_output=True,
                text=True,
                timeout=DEADLINE,
            )
            if done.returncode != 0:
                raise tools.BedError(f"`{line}` ended with {done.returncode}:\n{done.stdout}{done.stderr}")
            return done.stdout

        def published(count: int) -> None:
            wait_until(lambda: f"Published   {count} message" in run("cdcPublisher stats"), f"{count} message(s)")

        outputs = {}
        for line in commands:
            command = line.split()[1]
            outputs[command] = run(line)
            if command == "start":
                published(1)
                database.sql("update orders set state = 'paid' where id = 7")
                published(2)
    values = [json.loads(line)["value"] for line in outputs["consume"].splitlines()]
    seen = [(value["op"], value["after"]["state"]) for value in values]
    if seen != [("snapshot", "new"), ("update", "paid")] or "has stopped" not in outputs["stop"]:
        raise tools.BedError(f"the README's commands printed {outputs}")
