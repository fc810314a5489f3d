"""Edits of the settings beside a running service: each is in force or is named, and none ends it."""

import pytest

from testbed.process import wait_until


def status(service, words):
    def has_them():
        result = service.run("status", code=None)
        return result if words in result.stdout else None

    return wait_until(has_them, f"status to say {words}")


def test_an_edit_waits_for_a_restart_and_a_typo_blocks_no_command(db, make_publisher):
    publisher = make_publisher({"checkpoint.dir": "kept here", "formatter.encoding": "json"})
    db.sql("create table t (id int primary key)")
    publisher.run("start", "--daemon")
    pid = publisher.run("status", "--json").json()["pid"]
    publisher.configure({"formatter.layout": "row", "http.token": "a new secret"})
    assert publisher.run("config", "--json").json()["waiting"][0] == {
        "key": "formatter.layout",
        "in_force": "envelope",
        "saved": "row",
    }
    printed = publisher.run("config").stdout
    assert '# The running instance has formatter.layout = "envelope"' in printed and printed.count("NOT IN FORCE") == 2
    waiting = "saved settings wait for a restart: formatter.layout, http.token"
    assert status(publisher, waiting).code == 1
    assert waiting in (publisher.folder / f"logs/{publisher.name}.log").read_text()

    saved = publisher.config.read_text()
    for typo in (
        saved.replace("dir =", "dri ="),
        saved.replace("[reader]", "[reader"),
        saved.replace("name =", "nme ="),
    ):
        publisher.config.write_text(typo)
        assert publisher.run("stats", "--json").json()["pid"] == pid
        assert "with the settings that it had" in publisher.run("status", code=3).stdout
        assert "nothing was restarted" in publisher.run("restart", code=2).stderr
        assert publisher.run("start", "--ensure").stdout == ""
    wait_until(lambda: "keeping the settings in force" in publisher.run("stats").stdout, "the typo to be named")
    publisher.configure({"connector.partitions": 1, "table": [{"match": "public.t", "where": "nothing > 0"}]})
    assert "nothing was restarted" in publisher.run("restart", code=2).stderr

    publisher.configure({"table": []})
    fit = publisher.config.read_text()
    for unfit in (
        fit.replace(f":{publisher.http_port}", f":{db.server.port}"),
        fit + '[log]\ndir = "/dev/null/logs"\n',
    ):
        publisher.config.write_text(unfit)
        assert "nothing was restarted: cannot" in publisher.run("restart", code=1).stderr
    publisher.config.write_text(fit)
    assert publisher.run("restart", "--json").json()["pid"] == pid
    assert "waiting" not in publisher.run("config", "--json").json()
    db.sql("insert into t values (1)")
    status(publisher, "OK")
    publisher.config.write_text(saved.replace(f'name = "{publisher.name}"', 'name = "another"'))
    assert publisher.run("stop", "--drain").stdout.startswith(f"{publisher.name} has stopped")
    assert [message.value for message in publisher.messages()] == [{"id": 1}]
    assert "is not running" in publisher.run("restart", code=1).stderr


def test_rules_that_no_start_takes_are_taken_back_and_lose_nothing(db, make_publisher):
    publisher = make_publisher({"reader.mode": "full", "audit.repair": True})
    db.sql("create table t (id int primary key, v int not null); create table other (id int primary key)")
    db.sql("alter table t replica identity full; insert into t values (0, 0)")
    publisher.start().wait_for_log("copied public.t")
    edits = [
        ({"table": [{"match": "public.t", "where": "nothing > 0"}], "reader.exclude": ["public.other"]}, "nothing"),
        ({"table": [{"match": "public.t", "mask": {"id": "null"}}]}, "would hide"),
    ]
    for number, (edit, cause) in enumerate(edits, 1):
        publisher.configure(edit)
        db.sql(f"insert into other values ({number})")
        assert "the saved settings are not in force" in status(publisher, cause).stdout
        db.sql(f"insert into t values ({number}, 0); insert into other values (-{number})")
    publisher.configure({"table": [{"match": "public.t", "where": "id > 0"}], "reader.exclude": []})
    publisher.wait_for_log("no longer so: the saved settings are not in force")
    publisher.wait_for_log("repairing public.t")
    status(publisher, "OK")
    assert [it["rows"] for it in publisher.run("verify", "--json").json()["tables"]] == [4, 2]


@pytest.mark.parametrize("copy", ["make_db"], indirect=True)
def test_a_target_names_its_waiting_edits_and_restarts_in_the_foreground(db, target):
    db.sql("create table t (id int primary key)")
    target.source.catch_up()
    target.start()
    target.configure({"table": [{"match": "public.t", "mode": "history"}]})
    status(target, "wait for a restart: table")
    target.run("restart")
    db.sql("insert into t values (1)")
    target.source.catch_up()
    target.run("stop", "--drain")
    assert (target.wait(), target.rows("t", "_op")) == (0, [("insert",)])


def test_a_move_to_a_new_database_leaves_topics_and_target_equal_to_it(db, make_db, make_publisher, make_target):
    publisher, new = make_publisher({"reader.mode": "full"}), make_db()
    target = make_target(publisher, make_db())
    for database, rows in ((db, "(1), (2)"), (new, "(2), (3)")):
        database.sql(f"create table t (id int primary key); insert into t values {rows}")
    target.sync()
    publisher.run("teardown", "--yes")
    publisher.configure({"reader.url": new.url}).run("checkpoint", "reset", "--from", "now", "--yes")
    publisher.catch_up()
    publisher.run("snapshot", "--truncate", "--wait", "*.*")
    target.catch_up()
    assert (target.rows("t"), publisher.run("verify", "--json").json()["result"]) == ([(2,), (3,)], "equal")
    publisher.run("teardown", "--yes")
