"""Publishers that share a database and a cluster, each with tables of its own."""

from testbed import Process

TABLES = ["a", "b", "c", "moving"]


def replayed(publisher, table):
    rows = {}
    for message in publisher.messages(publisher.topic(table)):
        if message.value["op"] == "delete":
            rows.pop(message.key["id"], None)
        else:
            rows[message.key["id"]] = message.value["after"]["n"]
    return sorted(rows.items())


def test_three_publishers_split_a_database_and_a_table_moves_between_them_under_load(db, make_publisher, tmp_path):
    for table in TABLES:
        db.sql(
            f"create table {table} (id int primary key, n int); insert into {table} select generate_series(1, 50), 0"
        )
    writes = [
        f"insert into {table} values (:id, 0) on conflict (id) do update set n = {table}.n + 1;" for table in TABLES
    ]
    (tmp_path / "load").write_text(
        "\n".join([r"\set id random(1, 80)", *writes, "delete from moving where id = :id - 1;"])
    )

    def publisher(own, *more):
        tables = [f"public.{table}" for table in (own, *more)]
        return make_publisher({"name": f"{db.name}_{own}", "reader.mode": "full", "reader.tables": tables}).start()

    first, second, third = publisher("a", "moving"), publisher("b"), publisher("c")
    pgbench = [db.server.program("pgbench"), "-n", "--rate=50", "--time=600", f"--file={tmp_path / 'load'}", db.url]
    with Process(pgbench, tmp_path / "log"):
        first.wait_for_messages(60, first.topic("moving"))
        second.configure({"reader.tables": ["public.b", "public.moving"]})
        second.wait_for_messages(60, second.topic("moving"))
        first.configure({"reader.tables": ["public.a"]})
        listed = "select tablename from pg_publication_tables where pubname = %s"
        first.wait_until(lambda: db.sql(listed, first.slot) == [("a",)], "the table to leave the first publisher")
    first.wait_until(
        lambda: not db.sql("select from pg_stat_activity where datname = %s and application_name = 'pgbench'", db.name),
        "the load to end",
    )

    for one, tables in [(first, ["a"]), (second, ["b", "moving"]), (third, ["c"])]:
        one.run("stop", "--drain")
        for table in tables:
            assert replayed(one, table) == db.sql(f"select id, n from {table} order by id")
    assert third.topics() == [third.topic("c")]
