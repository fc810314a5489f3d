"""`stats` and the metrics count what a consumer counts."""

import json
import os
import pty
import re
import subprocess
from collections import Counter
from contextlib import suppress

import requests
from prometheus_client.parser import text_string_to_metric_families

from testbed.process import wait_until

OPERATIONS = ("insert", "update", "delete", "truncate", "commit")


def test_counts_equal_a_consumers_also_across_a_retry(db, make_publisher):
    db.sql("create table parcels (id int primary key, n int); create table depots (id int primary key)")
    publisher = make_publisher({"formatter.commits": "per-table", "connector.compact": True}).start()
    db.sql("insert into parcels select generate_series(1, 20000), 0")
    db.admin("select pg_terminate_backend(%s)", publisher.walsender())
    db.sql("begin; delete from parcels; rollback")
    db.sql("update parcels set n = 1 where id <= 30; delete from parcels where id <= 7; insert into depots values (1)")
    db.sql("truncate depots")
    publisher.wait_confirmed()

    seen, size = Counter(), Counter()
    for message in publisher.scan():
        seen[message.topic, message.value["op"] if message.value else "other"] += 1
        size[message.topic] += len(message.raw_key) + len(message.raw_value or b"")
    assert seen[publisher.topic("parcels"), "insert"] == 20000

    stats = publisher.run("stats", "--json").json()
    assert stats["failures"] >= 1
    assert stats["total"]["messages"] == seen.total()
    for table in ("public.parcels", "public.depots"):
        topic = publisher.topic(table)
        for counted in (stats["topics"][topic], stats["tables"][table]):
            assert [counted[f"{op}s"] for op in OPERATIONS] == [seen[topic, op] for op in OPERATIONS]
            assert counted["bytes"] == size[topic]
    assert stats["latency"]["since_start"]["transactions"] == 3
    assert requests.get(f"{publisher.http_url}/stats", timeout=30).json()["total"]["messages"] == seen.total()

    families = text_string_to_metric_families(requests.get(f"{publisher.http_url}/metrics", timeout=30).text)
    samples = [sample for family in families for sample in family.samples]
    assert all(sample.name.startswith("cdc_") and sample.labels["publisher"] == publisher.name for sample in samples)
    messages = [sample for sample in samples if sample.name == "cdc_messages_total" and sample.value]
    assert {(sample.labels["topic"], sample.labels["op"]): sample.value for sample in messages} == seen
    assert [sample.value for sample in samples if sample.labels.get("le") == "+Inf"] == [3]

    report = publisher.run("stats", "table").stdout
    assert re.search(r"^TABLE +INSERTS +UPDATES +DELETES +TRUNCATES +COMMITS +MESSAGES +BYTES", report, re.MULTILINE)
    assert re.search(r"^public\.parcels +20,000 +30 +7 +0 +2 +20,046 ", report, re.MULTILINE)
    assert "TOPIC" not in report


def test_watching_goes_on_while_the_publisher_is_away(db, publisher):
    db.sql("create table parcels (id int primary key)")
    assert "is not running" in publisher.run("stats", code=1).stderr
    publisher.start()
    watch = publisher.spawn("stats", "--watch", "--json", "--interval", "100ms")
    db.sql("insert into parcels values (1)")
    watch.wait_until(lambda: '"inserts":1' in watch.log, "the insert to be counted")
    assert json.loads(watch.log.splitlines()[0])["name"] == publisher.name
    publisher.stop()
    watch.wait_until(lambda: "is not running" in watch.log, "the stop to be seen")


def slow_snapshot(db, make_publisher):
    db.sql("create table parcels (id int primary key); insert into parcels select generate_series(1, 100000); analyze")
    return make_publisher({"reader.mode": "full", "snapshot.chunk_rows": 100, "snapshot.max_rows_per_second": 500})


def test_a_snapshots_progress_is_in_the_log_and_in_stats(db, make_publisher):
    publisher = slow_snapshot(db, make_publisher).start()
    figures = r"[\d,]+ of about 100,000 rows, [\d,.]+/s, .* left"
    publisher.wait_for_log(rf"copying public\.parcels: {figures}")
    assert re.search(rf"SNAPSHOT\npublic\.parcels  {figures}", publisher.run("stats").stdout)
    assert "is copying" in publisher.run("status").stdout
    assert "\x1b" not in publisher.log


def test_a_copy_without_a_slot_still_hears_from_the_database(db, make_publisher):
    publisher = slow_snapshot(db, make_publisher).configure({"reader.mode": "snapshot"}).start(wait=False)
    publisher.wait_for_log("copying the tables")

    def silence():
        return publisher.run("stats", "--json").json()["source_silent_seconds"]

    readings = [silence()]
    publisher.wait_until(lambda: readings.append(silence()) or readings[-1] < readings[-2], "an answer")


def test_a_snapshots_progress_is_a_bar_on_a_terminal(db, make_publisher, cleanup):
    publisher = slow_snapshot(db, make_publisher)
    ours, theirs = pty.openpty()
    cleanup.callback(os.close, ours)
    os.set_blocking(ours, False)
    process = subprocess.Popen(publisher.command("start"), stderr=theirs, env={"TERM": "xterm", "LANG": "C.UTF-8"})
    cleanup.callback(os.close, theirs)
    cleanup.callback(process.wait)
    cleanup.callback(process.kill)
    screen = bytearray()

    def drawn():
        with suppress(BlockingIOError):
            screen.extend(os.read(ours, 65536))
        return re.search(r"public\.parcels .*─.* of about 100,000 rows", screen.decode(errors="replace"))

    wait_until(drawn, "a bar")
