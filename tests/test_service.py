"""The publisher as a service: daemon, cron, stop, logs and systemd."""

import json
import os
import re
import shutil
import signal
import socket
import stat
import subprocess
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from testbed.ports import free_port
from testbed.process import wait_until

DEPLOY = Path(__file__).parent.parent / "conf/deploy"


@pytest.fixture(autouse=True)
def parcels(db):
    db.sql("create table parcels (id int primary key)")


def daemons(publisher):
    """The ids of this publisher's living daemons."""
    found = psutil.process_iter(["cmdline"])
    return [one.pid for one in found if {"--detached", str(publisher.config)} <= set(one.info["cmdline"] or [])]


def ids(publisher):
    return [message.key["id"] for message in publisher.messages()]


def test_a_daemon_is_publishing_when_start_returns_and_gone_when_stop_does(db, publisher):
    # Through pipes, as cron runs it: this would hang if the daemon kept one open.
    started = subprocess.run(publisher.command("start", "--daemon"), capture_output=True, text=True, timeout=60)
    [pid] = daemons(publisher)
    log = publisher.folder / f"logs/{publisher.name}.log"
    assert (started.returncode, started.stderr) == (0, "")
    assert started.stdout == (
        f"{publisher.name} is publishing, as process {pid}\n  log:  {log}\n  page: {publisher.http_url}/\n"
    )
    assert os.getsid(pid) == pid
    assert stat.S_IMODE((publisher.state_folder / "control.sock").stat().st_mode) == 0o600

    for again in (["start"], ["start", "--daemon"], ["teardown", "--yes"]):
        assert f"already running, as process {pid}" in publisher.run(*again, code=1).stderr

    db.sql("insert into parcels select generate_series(1, 5000)")
    stopped = publisher.run("stop", "--drain").stdout
    assert publisher.run("status", code=2).stdout.startswith(f"CRITICAL: {publisher.name} is not running: `stop` ended")
    for text in (stopped, log.read_text()):
        assert f"the slot {publisher.slot} now holds WAL" in text
        assert "cdcPublisher teardown" in text
    assert ids(publisher) == list(range(1, 5001))
    assert publisher.run("stop").stdout == f"{publisher.name} is not running\n"
    assert "nothing was drained" in publisher.run("stop", "--drain", code=1).stderr


def test_twenty_ensures_leave_one_publisher_which_comes_back_after_a_kill_but_not_after_stop(db, publisher):
    calls = [publisher.spawn("start", "--ensure") for _ in range(20)]
    spoke = [output for call in calls if (output := call.finish())]
    [first] = daemons(publisher)
    assert len(spoke) == 1
    assert f"as process {first}" in spoke[0]

    db.sql("insert into parcels values (1)")
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: "not running" in publisher.run("status", code=None).stdout, "the daemon to die")
    db.sql("insert into parcels values (2)")
    publisher.run("start", "--ensure")
    [second] = daemons(publisher)
    assert second != first

    publisher.run("stop", "--drain")
    ensured = publisher.run("start", "--ensure")
    assert ensured.stdout + ensured.stderr == ""
    assert "not running" in publisher.run("status", code=2).stdout
    assert ids(publisher) == [1, 2]

    publisher.catch_up()
    assert "is publishing" in publisher.run("start", "--ensure").stdout


def test_a_failed_start_up_is_reported_to_the_daemons_caller(db, publisher):
    wrong = db.url.replace(db.password, "not-the-password")
    refused = publisher.run("start", "--daemon", "--set", f"reader.url={wrong}", code=1)
    assert re.fullmatch(r"error: .*password authentication failed.*\n  fix: .*password.*\n", refused.stderr)
    log = (publisher.folder / f"logs/{publisher.name}.log").read_text()
    assert "password authentication failed" in log
    assert "not-the-password" not in log
    assert re.search("is not running: it failed at .*password.*; fix: ", publisher.run("status", code=2).stdout)

    assert "reader.tabels" in publisher.run("start", "--ensure", "--set", "reader.tabels=[]", code=2).stderr
    with closing(socket.create_server(("127.0.0.1", publisher.http_port))):
        assert "http.listen" in publisher.run("start", "--daemon", code=1).stderr

    nobody = f"127.0.0.1:{free_port()}"
    assert nobody in publisher.run("start", "--daemon", "--set", f"connector.brokers=['{nobody}']", code=1).stderr
    assert daemons(publisher) == []
    publisher.catch_up()
    assert "no process holds the lock" in publisher.run("status", code=2).stdout


def test_the_sample_crontab_works_in_crons_environment_and_a_deep_folder(db, publisher):
    secret = publisher.folder / "password"
    secret.write_text(db.password + "\n")
    url = db.url.replace(db.password, f"${{file:{secret}}}")
    publisher.configure({"reader.url": url, "checkpoint.dir": "deep/" * 30 + "state"})
    ensure, status = (
        line.split(None, 5)[5] for line in (DEPLOY / "crontab").read_text().splitlines() if line[:1] == "*"
    )

    def cron(line):
        environment = {"PATH": f"{publisher.binary.parent}:/usr/bin:/bin", "SETTINGS": str(publisher.config)}
        done = subprocess.run(
            ["/bin/sh", "-c", line], env=environment, cwd="/", capture_output=True, text=True, timeout=60
        )
        return done.returncode, done.stdout + done.stderr

    assert cron(status)[0] == 2
    assert "is publishing" in cron(ensure)[1]
    secret.unlink()
    assert cron(ensure) == cron(status) == (0, "")
    publisher.run("stop")


def test_a_daemons_log_rotates(publisher):
    publisher.configure({"log.max_size": "300B", "log.keep": 2})
    for _ in range(2):
        publisher.run("start", "--daemon")
        publisher.run("stop")
    files = sorted((publisher.folder / "logs").iterdir())
    assert [file.name for file in files] == [f"{publisher.name}.log{end}" for end in ("", ".1", ".2")]
    assert all(file.stat().st_size <= 300 or file.read_text().count("\n") == 1 for file in files)
    assert "holds WAL" in files[0].read_text()


def test_json_logs_are_json_to_the_last_line_and_hold_the_statistics(db, publisher):
    publisher.configure({"log.format": "json", "log.stats_on_exit": True}).catch_up()
    db.sql("insert into parcels values (1), (2)")
    lines = [json.loads(line) for line in publisher.catch_up().stderr.splitlines()]
    assert all({"timestamp", "level", "message"} <= line.keys() for line in lines)
    assert [json.loads(line["stats"])["total"]["inserts"] for line in lines if "stats" in line] == [2]

    failed = publisher.catch_up("--set", f"reader.url={db.url.replace(db.password, 'wrong')}", code=1)
    assert [json.loads(line)["level"] for line in failed.stderr.splitlines()][-1] == "ERROR"


def test_systemd_hears_of_readiness_life_and_the_end(publisher, cleanup):
    listener = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    publisher.env["NOTIFY_SOCKET"] = str(publisher.folder / "notify")
    listener.bind(publisher.env["NOTIFY_SOCKET"])
    listener.settimeout(60)

    def hear(word):
        while word not in listener.recv(4096).decode():
            pass

    publisher.start(wait=False)
    hear("READY=1")
    assert publisher.run("stats", "--json").json()["state"] == "streaming"
    hear("STATUS=idle")
    hear("WATCHDOG=1")
    publisher.stop(signal.SIGINT)
    hear("STOPPING=1")
    assert f"the slot {publisher.slot} now holds WAL" in publisher.log


def test_every_command_has_help_a_manual_page_completions_and_a_place_in_the_docs(publisher, tmp_path):
    listed = publisher.run("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    commands = set(re.findall(r"^  (\w+)", listed, re.MULTILINE)) - {"help"}
    assert commands >= {"init", "check", "start", "stop", "status", "stats", "tail"}
    publisher.run("man", "--dir", str(tmp_path))
    assert publisher.run("man").stdout.count(".TH cdcPublisher 1") == 1
    completions = publisher.run("completions", "bash").stdout
    subprocess.run([shutil.which("bash"), "-n"], input=completions, text=True, check=True)
    docs = (DEPLOY.parent.parent / "docs/commands.md").read_text()
    for command in commands:
        assert (tmp_path / f"cdcPublisher-{command}.1").exists()
        assert f"cdcPublisher,{command})" in completions
        assert f"`{command}" in docs


def test_overrides_count_on_both_sides_of_the_command_and_a_closed_pipe_is_no_error(publisher):
    assert "before is not running" in publisher.run("--set", "name=before", "stop", "--set=log.keep=1").stdout
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(publisher.command("man"), stdout=writing, stderr=subprocess.PIPE, timeout=60)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")
