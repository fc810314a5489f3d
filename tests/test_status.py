"""`status` and the health routes follow progress, and not just the process."""

import requests


def status(publisher, *arguments):
    return publisher.run("status", "--json", *arguments, code=None).json()


def wait_for(publisher, level, conditions, *arguments):
    def reached():
        now = status(publisher, *arguments)
        return now if now["level"] == level and now["condition"] in conditions.split() else None

    return publisher.wait_until(reached, f"status to be {level} and {conditions}")


def probes(publisher):
    return [requests.get(f"{publisher.http_url}/{path}", timeout=30).status_code for path in ("healthz", "readyz")]


def test_it_stays_ok_while_idle_and_turns_critical_when_kafka_is_frozen(db, make_publisher, private_kafka):
    db.sql("create table parcels (id int primary key)")
    kafka = private_kafka()
    publisher = make_publisher({"status.warn_lag": "1s", "status.max_lag": "2s"}, kafka=kafka).start()
    wait_for(publisher, "ok", "idle")
    began = publisher.run("stats", "--json").json()["uptime_seconds"]

    def idle_for_twice_the_threshold():
        assert publisher.run("status").stdout.startswith(f"OK: {publisher.name} is idle: 0 messages/s, lag 0s")
        return publisher.run("stats", "--json").json()["uptime_seconds"] > began + 4

    publisher.wait_until(idle_for_twice_the_threshold, "some idle time")
    assert probes(publisher) == [200, 200]

    kafka.freeze()
    db.sql("insert into parcels values (1)")

    def past_the_threshold():
        now = status(publisher)
        assert now["code"] == 2 or now["lag_seconds"] <= 2
        return now if now["code"] == 2 else None

    critical = publisher.wait_until(past_the_threshold, "status to be critical")
    assert critical["condition"] == "stuck"
    assert "nothing has reached Kafka" in critical["summary"]
    assert probes(publisher) == [503, 503]
    assert publisher.run("status", "--max-lag", "1h", code=1).stdout.startswith("WARNING: ")

    kafka.thaw()
    assert len(publisher.wait_for_messages(1)) == 1
    wait_for(publisher, "ok", "idle streaming")


def test_retrying_is_a_warning_that_names_the_fault(db, postgres, publisher):
    db.sql("create table parcels (id int primary key)")
    publisher.start()
    postgres.sql(f"alter database {db.name} connection limit 0")
    postgres.sql("select pg_terminate_backend(pid) from pg_stat_activity where datname = %s", db.name)
    retrying = wait_for(publisher, "warning", "retrying")
    assert "PostgreSQL" in retrying["summary"]
    assert probes(publisher) == [200, 503]
    wait_for(publisher, "critical", "retrying", "--max-lag", "1s")

    postgres.sql(f"alter database {db.name} connection limit -1")
    wait_for(publisher, "ok", "idle")
    assert "PostgreSQL" in publisher.run("stats", "--json").json()["last_error"]["cause"]


def test_a_standby_is_ok_and_a_frozen_publisher_is_not(db, make_publisher):
    db.sql("create table parcels (id int primary key)")
    first = make_publisher().start()
    second = make_publisher()
    assert "is standing by" in second.run("start", "--daemon").stdout
    assert second.run("status").stdout == f"OK: {second.name} is standby: another instance is publishing\n"
    assert probes(second) == [200, 200]
    assert "now holds WAL" not in second.run("stop").stdout

    first.freeze()
    assert "is stuck: process" in first.run("status", code=2).stdout
    assert "SIGKILL" in first.run("stop", "--timeout", "200ms", code=1).stderr


def test_it_warns_of_held_wal_and_of_a_table_that_is_not_published(db, publisher):
    db.sql("create table parcels (id int primary key)")
    publisher.start()
    db.sql("insert into parcels values (1)")
    assert "the slot holds" in wait_for(publisher, "warning", "idle streaming", "--warn-wal", "1B")["summary"]
    wait_for(publisher, "critical", "idle streaming", "--max-wal", "1B")

    db.admin("create table audit (id int primary key)")
    assert "public.audit" in wait_for(publisher, "warning", "idle streaming")["summary"]
    db.admin("drop table audit")
    wait_for(publisher, "ok", "idle streaming")


def test_what_cannot_be_judged_is_unknown(publisher):
    assert publisher.run("status", code=2).stdout.startswith(f"CRITICAL: {publisher.name} is not running")
    assert not publisher.state_folder.exists()
    assert "--max-lag" in publisher.run("status", "--max-lag", "soon", code=3).stderr
    publisher.config.write_text("name = ")
    [line] = publisher.run("status", code=3).stdout.splitlines()
    assert line.startswith("UNKNOWN: ")
    assert status(publisher)["level"] == "unknown"
