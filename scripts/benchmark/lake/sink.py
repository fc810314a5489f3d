"""Apache Iceberg's own sink for Kafka Connect."""

import json
import shutil
import time
from pathlib import Path

from benchmark.lake.tables import require_equal
from benchmark.runs import JAVA_OPTIONS, Run, cpu_seconds
from testbed import Kafka, Publisher, debezium, tools
from testbed.lake import java
from testbed.lake.catalog import ICEBERG
from testbed.lake.readers import LakeTable
from testbed.process import scratch

CONNECT = "4.1.1"
"""The sink does not run on 4.4."""
ITS_TOPIC = {"formatter.layout": "row", "formatter.encoding": "json"}
"""What it reads fastest without a registry's converter: plain rows with no schema."""
SETTINGS = {
    "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
    "tasks.max": "2",
    "iceberg.tables": "public.t0",
    "iceberg.tables.auto-create-enabled": "true",
    "iceberg.catalog.type": "hadoop",
    "iceberg.control.commit.interval-ms": "2000",
    "key.converter": "org.apache.kafka.connect.storage.StringConverter",
    "value.converter": debezium.JSON_CONVERTER,
    "value.converter.schemas.enable": "false",
    "consumer.override.isolation.level": "read_committed",
    "consumer.override.max.poll.records": "5000",
    "consumer.override.max.partition.fetch.bytes": str(8 << 20),
}


def worker(kafka: Kafka) -> debezium.Connect:
    parts = [f"org.apache.iceberg:iceberg-{part}:{ICEBERG}" for part in ("kafka-connect", "parquet", "orc")]
    plugin = scratch("plugins") / "iceberg"
    plugin.mkdir()
    for class_path in (java.hadoop(), tools.jars("iceberg-sink", *parts)):
        for jar in Path(class_path).parent.glob("*.jar"):
            if not jar.name.startswith(("slf4j", "kafka-", "connect-")):
                shutil.copy(jar, plugin)
    settings = {"plugin.path": plugin.parent, "plugin.discovery": "only_scan"}
    return debezium.Connect(kafka, settings, source=None, java_options=JAVA_OPTIONS, version=CONNECT)


def _rows(table: Path) -> int:
    try:
        version = (table / "metadata/version-hint.text").read_text()
        snapshots = json.loads((table / f"metadata/v{version}.metadata.json").read_text())["snapshots"]
    except FileNotFoundError:
        return 0
    return max((int(snapshot["summary"]["total-records"]) for snapshot in snapshots), default=0)


def append(connect: debezium.Connect, publisher: Publisher, rows: int) -> Run:
    """The worker runs already. The time begins when the sink has made the table, which it does at its first message."""
    folder = scratch("lake")
    name, table = folder.name, folder / "public/t0"
    own = {"topics": publisher.topic("t0"), "iceberg.catalog.warehouse": f"file://{folder}"}
    connect.kafka.create_topics([control := f"{name}-control"])
    Path(f"/proc/{connect.pid}/clear_refs").write_text("5")
    cpu_before = cpu_seconds(connect.pid)
    connect.create(name, {**SETTINGS, **own, "iceberg.control.topic": control})
    began = checked = time.monotonic()
    while _rows(table) < rows:
        time.sleep(0.05)
        began = began if table.exists() else time.monotonic()
        if time.monotonic() > checked + 2:
            connect.check(name)
            checked = time.monotonic()
    run = Run(time.monotonic() - began, cpu_seconds(connect.pid) - cpu_before, connect.process.peak_memory())
    connect.stop_connector(name)
    connect.delete(name)
    require_equal(LakeTable(f"file://{table}"), publisher.database)
    shutil.rmtree(folder)
    return run
