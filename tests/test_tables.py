"""`tables`, `snapshot --wait`, `acknowledge`, and what the reports print of many tables."""

import re

from testbed.process import wait_until


def test_every_table_is_listed_with_its_state_also_after_a_restart(db, make_publisher):
    settings = {"reader.tables": ["public.*"], "reader.exclude": ["public.tmp"], "reader.keyless": "skip"}
    publisher = make_publisher({"reader.mode": "full", **settings})
    db.sql("""create table a (id int primary key); create table b (id int primary key); create table bare (a int);
              create table tmp (id int primary key); create schema other; create table other.c (id int primary key);
              insert into a values (1); insert into b values (1)""")

    def listed(*arguments):
        return {it["table"]: it for it in publisher.run("tables", "--json", *arguments).json()["tables"]}

    assert listed()["public.a"]["state"] == "waiting"
    publisher.catch_up()
    publisher.start()
    db.sql("insert into a values (2), (3); alter table b add n int default 1")
    publisher.wait_for_log("audit of public.b: different")
    found = listed()
    assert {name: (it["state"], it["topics"]) for name, it in found.items()} == {
        "other.c": ("excluded", []),
        "public.a": ("published", [publisher.topic("a")]),
        "public.b": ("suspect", [publisher.topic("b")]),
        "public.bare": ("unpublished", []),
        "public.tmp": ("excluded", []),
    }
    assert [found[name]["reason"] for name in ("other.c", "public.tmp")] == [
        "reader.tables does not match it",
        'reader.exclude has "public.tmp"',
    ]
    assert "key" in found["public.bare"]["reason"]
    assert (found["public.a"]["counts"]["inserts"], found["public.b"]["audit"]["result"]) == (2, "different")
    assert list(listed("--troubled", "public.*")) == ["public.b", "public.bare"]
    assert re.search(rf"\npublic.a +published +{publisher.topic('a')} +2 +0 +0 +0 +-\n", publisher.run("tables").stdout)

    # An acknowledgement outlives a restart, and ends with its warning.
    publisher.run("status", code=1)
    assert "no warning that can be" in publisher.run("acknowledge", "public", "public.b2", code=2).stderr
    [warning] = publisher.run("acknowledge", "--json", "public.b").json()["warnings"]
    assert "1 acknowledged warning" in publisher.run("status").stdout
    publisher.run("restart", "--force")
    wait_until(lambda: "1 acknowledged warning" in publisher.run("status").stdout, "the warning to be raised again")
    publisher.run("acknowledge", "--undo", warning["id"])
    publisher.run("status", code=1)
    publisher.run("acknowledge", warning["id"])
    assert publisher.run("snapshot", "--wait", "public.b").stdout == "public.b has been copied\n"
    wait_until(lambda: warning["id"] not in (publisher.state_folder / "acknowledged.json").read_text(), "its end")
    publisher.stop()
    assert listed()["public.b"]["state"] == "published"


def test_a_snapshot_can_be_waited_for_whether_or_not_the_publisher_runs(db, make_publisher):
    publisher = make_publisher({"snapshot.max_rows_per_second": 1000, "snapshot.chunk_rows": 100})
    db.sql("create table t (id int primary key); insert into t select generate_series(1, 1200)")
    publisher.catch_up()
    assert publisher.run("snapshot", "--wait", "--json", "public.*").json() == {
        "tables": ["public.t"],
        "state": "finished",
    }
    publisher.start()
    assert len(publisher.messages(settle=False)) == 1200
    publisher.run("snapshot", "--wait", "public.t")
    failed = publisher.run("snapshot", "--wait", "public.t", "--where", "1 / (id - 1) > 0", code=1)
    assert "has been given up" in failed.stderr
    publisher.kill()
    assert len(publisher.messages(settle=False)) == 2400


def test_reports_on_many_tables_are_short_and_begin_with_what_matters(db, make_publisher):
    publisher = make_publisher({"reader.mode": "full", "connector.topic": "{name}.all"})
    db.sql("; ".join(f"create table t{number} (id int)" for number in range(40)))
    report = publisher.run("check", code=1).stdout
    assert report.count("public.t") <= 8 and "and 39 more like it: public.t1, " in report
    assert len(set(re.findall(r"public\.t\d+", publisher.run("check", "--all", code=1).stdout))) == 40

    db.sql("; ".join(f"alter table t{n} add primary key (id); insert into t{n} values (0)" for n in range(40)))
    publisher.start()
    wait_until(lambda: publisher.log.count("copied public.t") == 40, "the snapshots")
    db.sql("insert into t8 select generate_series(1, 500); alter table t9 add n int default 1")
    publisher.wait_for_log("audit of public.t9: different")
    report = publisher.run("stats").stdout
    assert re.search(r"\nTABLE .*\npublic.t9 .*\npublic.t8 ", report) and re.search(r"\nAUDIT .*\npublic.t9 ", report)
    assert "\n40 finished" in report and report.count("\n") < 70
    assert publisher.run("stats", "--all").stdout.count("\npublic.t") == 3 * 40


def test_a_new_dead_letter_ends_the_acknowledgement(db, publisher, make_target, make_db):
    target = make_target(publisher, make_db(), {"target.on_error": "dead-letter"})
    db.sql("create table t (id int primary key)")
    target.copy.sql("create table t (id int primary key check (id > 0))")
    publisher.start()
    target.start()
    for id in (-1, -2):
        db.sql(f"insert into t values ({id})")
        wait_until(lambda: "cdc_rejected" in target.run("status", code=None).stdout, "the warning")
        target.run("acknowledge", "cdc_rejected")
        target.run("status")
