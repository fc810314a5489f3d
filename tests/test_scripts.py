"""The demo and the benchmark work, from any folder."""

import os
import re
import signal
import subprocess
from pathlib import Path

from testbed import Process, tools, wait_until
from testbed.ports import is_listening


def script(folder, name, *arguments):
    command = [tools.CHECKOUT / "scripts" / name, *arguments]
    return Process(command, folder / "log", env={"TESTBED_BINARY": str(tools.binary())})


def test_the_demo_loses_nothing_and_can_be_kept_running(tmp_path):
    with script(tmp_path, "demo", "--keep") as demo:
        shown = demo.finish(timeout=300)
    keeper = int(re.search(r"Stop and remove +kill (\d+)", shown)[1])
    try:
        assert re.search(r"update orders set state =.*│ update  shop.public.orders", shown)
        assert re.search(r"[1-9][\d,]* changes: 0 lost, 0 repeated, 0 out of order", shown)
        assert re.search(r"reads of the copy: 0 saw half a sale. Its [1-9][\d,]* orders equal the source's", shown)
        assert re.search(r"(?s)iceberg_scan.*teapot.*PostgreSQL gives the same answers", shown)
        statistics = re.search(r"Statistics +(.*--config (.*))", shown)
        assert "shop.public.orders" in subprocess.check_output(statistics[1], shell=True, text=True)
    finally:
        os.kill(keeper, signal.SIGTERM)
    wait_until(lambda: not Path(statistics[2]).exists(), "the demo's folder to go")
    assert not any(is_listening(int(port)) for port in re.findall(r"127\.0\.0\.1:(\d+)", shown))


def test_the_benchmark_reports_the_work_that_is_asked_for(tmp_path):
    with script(tmp_path, "bench", "single", "snapshot", "--scale=0.002", "--runs=1", "--no-debezium") as bench:
        report = bench.finish(timeout=300)
    measured = re.findall(r"(?m)^\| ([^|]+) \| ([\d,]+) \| [\d,]+k .* \| \d+% \|$", report)
    assert measured == [("Backlog, one row a transaction", "800"), ("Snapshot", "2,000")]


def test_the_benchmark_of_a_target_reports_each_follower(tmp_path):
    parts = ["target-inserts", "target-updates", "target-memory"]
    with script(tmp_path, "bench", *parts, "--scale=0.002", "--runs=1", "--no-debezium") as bench:
        report = bench.finish(timeout=300)
    followers = re.findall(r"(?m)^\| ([^|]+) \| [\d,]+k \|", report)
    assert followers == ["cdcPublisher", "Subscription", "`COPY`", "cdcPublisher", "Subscription"]
    assert "One transaction of 10,000 rows is applied" in report
