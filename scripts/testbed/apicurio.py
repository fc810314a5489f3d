"""Apicurio Registry, a real schema registry that speaks Confluent's API."""

from contextlib import suppress
from pathlib import Path
from typing import Self

import requests

from testbed import tools
from testbed.ports import free_port
from testbed.process import DEADLINE, Process, scratch

VERSION = "2.3.1.Final"


def _install(folder: Path) -> None:
    tools.java()
    maven = tools.program("mvn", "maven")
    artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
    with tools.locked("maven"):
        tools.run(maven, "-q", "-B", "dependency:copy", artifact, f"-DoutputDirectory={folder}")
    [archive] = folder.glob("*.tar.gz")
    tools.run("tar", "-xzf", archive, "-C", folder)
    archive.unlink()


def jar() -> Path:
    [found] = tools.cached(f"apicurio-{VERSION}", _install).glob("*-runner.jar")
    return found


def converter_jars() -> str:
    """Its converters for Kafka Connect."""
    return tools.jars("apicurio-converter", "io.apicurio:apicurio-registry-utils-converter:2.6.13.Final")


class Apicurio:
    """Runs on loopback within a `with` block, and keeps its schemas in memory. It begins with no rules."""

    def __enter__(self) -> Self:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
        self.own_url = f"http://127.0.0.1:{port}/apis/registry/v2"
        options = ["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        options += ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
        self._process = Process([tools.java(), *options, "-jar", jar()], scratch("apicurio") / "log")
        self._process.wait_until(self._answers, "Apicurio to answer", 3 * DEADLINE)
        return self

    def __exit__(self, *_: object) -> None:
        self._process.close()

    def _answers(self) -> bool:
        with suppress(requests.RequestException):
            return requests.get(f"{self.url}/subjects", timeout=DEADLINE).ok
        return False

    def subjects(self, word: str) -> list[str]:
        """Those with this word in their names."""
        return sorted(name for name in requests.get(f"{self.url}/subjects", timeout=DEADLINE).json() if word in name)

    def set_compatibility(self, level: str, subject: str = "") -> None:
        """For one subject, or else for all."""
        address = f"{self.url}/config/{subject}".rstrip("/")
        answer = requests.put(address, json={"compatibility": level}, timeout=DEADLINE)
        # NONE removes the rule, and there may be none.
        if (level, answer.status_code) != ("NONE", 404):
            answer.raise_for_status()
