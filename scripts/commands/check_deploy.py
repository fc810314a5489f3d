"""Checks each file under conf/deploy with its own tool, and the dependencies with cargo-deny. Then it runs the
instances that the Helm chart describes, as processes, against a PostgreSQL and a Kafka that it starts."""

import argparse
import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import requests

from testbed import Publisher, shared, tools, wait_until
from testbed.messages import Decoder
from testbed.ports import is_listening
from testbed.process import DEADLINE, run_script, scratch

DEPLOY = tools.CHECKOUT / "conf/deploy"
CHART: list[str | Path] = [DEPLOY / "helm", "--values", DEPLOY / "helm/example-values.yaml"]


def tool(name: str, package: str = "") -> str | Path:
    return shutil.which(name) or tools.from_conda(package or name) / name


def promtool() -> str | Path:
    def unpack(folder: Path) -> None:
        """Installing Debian's package would start a server."""
        folder.mkdir()
        if subprocess.run([tools.program("apt-get"), "-qq", "download", "prometheus"], cwd=folder).returncode != 0:
            raise tools.BedError("promtool is missing\n  fix: put it on PATH, or run apt-get update")
        tools.run("dpkg-deb", "--extract", *folder.glob("*.deb"), folder)

    return shutil.which("promtool") or tools.cached("promtool", unpack) / "usr/bin/promtool"


def dependencies() -> None:
    manifest = tools.CHECKOUT / "Cargo.toml"
    tools.run(tool("cargo-deny"), "--locked", "--manifest-path", manifest, "check", "licenses", "bans", "sources")


def alerts() -> None:
    tools.run(promtool(), "check", "rules", DEPLOY / "prometheus-alerts.yml")
    tools.run(promtool(), "test", "rules", DEPLOY / "prometheus-alerts.test.yml")


def dashboard() -> None:
    """Only its queries."""
    panels = json.loads((DEPLOY / "grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]
    rules = [{"record": f"query:{number}", "expr": query} for number, query in enumerate(queries)]
    file = scratch("dashboard") / "rules.yml"
    file.write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    tools.run(promtool(), "check", "rules", file)


def compose() -> None:
    tools.run(tool("docker-compose"), "--file", DEPLOY / "compose.yaml", "config", "--quiet")


def unit() -> None:
    file = scratch("unit") / "cdcPublisher@shop.service"
    file.write_text(
        (DEPLOY / "cdcPublisher@.service").read_text().replace("=cdcPublisher start", f"={tools.binary()} start")
    )
    # A key that it does not know is only a remark.
    if remarks := tools.run(tools.program("systemd-analyze", "systemd"), "verify", file):
        raise tools.BedError(remarks)


def chart() -> None:
    helm = tool("helm", "kubernetes-helm")
    tools.run(helm, "lint", "--strict", *CHART)
    postgres, kafka = shared.running_or_new()
    with ExitStack() as stack:
        database = stack.enter_context(postgres.create_database())
        database.sql((DEPLOY / "demo/shop.sql").read_text())
        brokers = f"--set-json=settings.connector.brokers={json.dumps(kafka.brokers)}"
        files = re.findall(r"cdcPublisher\.toml: (.*)", tools.run(helm, "template", "shop", *CHART, brokers))
        sales, stock, registry = map(json.loads, files)

        def pod(settings: str, name: str) -> Publisher:
            """With the folders that the chart mounts, and a name and a port that are free here."""
            one = stack.enter_context(Publisher(database, kafka, {"name": f"{database.name}_{name}"}))
            one.config.write_text(settings)
            (one.folder / "secrets").mkdir()
            (one.folder / "secrets/url").write_text(database.url)
            one.env |= {"CDC_NAME": one.name, "CDC_HTTP__LISTEN": f"127.0.0.1:{one.http_port}"}
            return one

        first, other, schemas = pod(sales, "sales").start(), pod(stock, "stock").start(), pod(registry, "registry")
        standby = pod(sales, "sales").start(wait=False)
        standby.wait_for_log("waiting as its standby")
        schemas.spawn("registry").wait_until(lambda: is_listening(schemas.http_port), "the registry to listen")
        for one in (first, other, standby):
            for path in ("healthz", "readyz"):
                requests.get(f"{one.http_url}/{path}", timeout=DEADLINE).raise_for_status()
        first.kill()
        database.sql("insert into orders (product, quantity) values (1, 2)")
        topics = [standby.topic("orders"), other.topic("products")]
        records = wait_until(lambda: found if len(found := kafka.read(*topics)) >= 3 else None, "three messages")
        rows = [Decoder(lambda: schemas.http_url).decode(record).value["after"] for record in records]
        wanted = [
            {"id": 1, "name": "teapot", "stock": 10},
            {"id": 2, "name": "kettle", "stock": 5},
            {"id": 1, "product": 1, "quantity": 2, "state": "new"},
        ]
        if sorted(rows, key=str) != sorted(wanted, key=str) or standby.topics() + other.topics() != topics:
            raise tools.BedError(f"the chart's publishers wrote {rows} to {standby.topics() + other.topics()}")


def main() -> int:
    checks: list[Callable[[], None]] = [dependencies, alerts, dashboard, compose, unit, chart]
    argparse.ArgumentParser(prog="scripts/check-deploy", description=__doc__).parse_args()
    os.environ["PATH"] += os.pathsep + str(Path(tools.cargo()).parent)
    tools.build()
    failed = False
    for check in checks:
        try:
            check()
            print(f"{check.__name__:<13} ok", flush=True)
        except tools.BedError as failure:
            print(f"{check.__name__:<13} FAILED: {failure}", flush=True)
            failed = True
    return int(failed)


if __name__ == "__main__":
    run_script(main)
