"""A table can declare that its dropped partitions are retention."""

from mysql_tables import suspects
from sources import BOTH

SETTINGS = {
    "reader.mode": "full",
    "audit.repair": True,
    "table": [{"match": "*.events", "dropped_partitions": "retention"}],
}


def add_day(db, source, day):
    bounds = f"from ('2024-01-0{day}') to ('2024-01-0{day + 1}')"
    if source == "db":
        db.sql(f"create table events_2024010{day} partition of events for values {bounds}")
    else:
        db.sql(f"alter table events add partition (partition p{day} values less than (to_days('2024-01-0{day + 1}')))")
    db.sql(f"insert into events values ({day}1, '2024-01-0{day}'), ({day}2, '2024-01-0{day}')")


def drop_day(db, source, day):
    db.sql(f"drop table events_2024010{day}" if source == "db" else f"alter table events drop partition p{day}")


def news(publisher):
    return [(it.value["op"], it.key["id"]) for it in publisher.new_messages()]


def verified(verifier, *arguments, code=0):
    [table] = verifier(*arguments, "--json", code=code).json()["tables"]
    return table["result"], table["retired"], [key["id"] for key in table["extra"]["keys"]]


@BOTH
def test_daily_partitions_cause_no_warning_and_no_copy_and_verify_stays_right(
    source, request, make_publisher, make_db, make_target
):
    db = request.getfixturevalue(source)
    how = "(day)" if source == "db" else "(to_days(day)) (partition p0 values less than (to_days('2024-01-01')))"
    db.sql(f"create table events (id int, day date, primary key (id, day)) partition by range {how}")
    for day in (1, 2, 3):
        add_day(db, source, day)
    publisher = make_publisher(SETTINGS, db=db)
    publisher.catch_up()
    assert len(news(publisher)) == 6

    add_day(db, source, 4)
    if source == "mysql_db":
        drop_day(db, source, 0)
    drop_day(db, source, 1)
    log = publisher.catch_up().stderr
    assert news(publisher) == [("insert", 41), ("insert", 42)]
    retired = 2
    if source == "db":
        db.sql("create table events_20240105 (like events including all)")
        db.sql("insert into events_20240105 values (51, '2024-01-05')")
        db.sql("alter table events detach partition events_20240102 concurrently")
        log += publisher.catch_up().stderr
        assert "named like a partition" in publisher.run("check").stdout
        db.sql("alter table events attach partition events_20240105 for values from ('2024-01-05') to ('2024-01-06')")
        log += publisher.catch_up().stderr
        assert news(publisher) == [("snapshot", 51)]
        retired = 4
    else:
        # The first range takes a late row, which must not make the retired ones look lost.
        db.sql("insert into events values (1, '2023-01-01')")
        publisher.catch_up()
        assert news(publisher) == [("insert", 1)]
    assert "audit of" not in log
    assert (suspects(publisher), publisher.topics()) == (set(), [publisher.topic("events")])

    def verify(*arguments, code):
        return publisher.run("verify", *arguments, code=code)

    def of_events(verifier, code=0):
        return verified(verifier, "*.events", code=code)

    target = make_target(publisher, make_db())
    target.sync()
    assert of_events(verify) == of_events(target.verify) == ("equal", retired, [])

    # Rows that go in another way are still found, and only they are deleted.
    db.sql("truncate events_20240103" if source == "db" else "alter table events truncate partition p3")
    assert of_events(verify, code=3) == of_events(target.verify, code=3) == ("different", retired, [31, 32])
    publisher.catch_up()
    assert news(publisher) == [("delete", 31), ("delete", 32)]
    assert (suspects(publisher), of_events(verify)) == (set(), ("equal", retired, []))
    publisher.start()
    assert "dropped partition" in publisher.run("explain", "*.events", "id=11", "day=2024-01-01").stdout


def test_without_a_key_retirement_is_presumed_until_the_table_loses_rows_in_another_way(db, make_publisher):
    db.sql("create table events (id int, day date) partition by range (day); alter table events replica identity full")
    for day in (1, 2):
        add_day(db, "db", day)
        db.sql(f"alter table events_2024010{day} replica identity full")
    publisher = make_publisher({**SETTINGS, "audit.repair": False})
    publisher.catch_up()
    drop_day(db, "db", 1)
    publisher.catch_up()
    assert suspects(publisher) == set()
    assert "2 rows went with dropped partitions, or so it is presumed" in publisher.run("verify").stdout
    db.sql("truncate events_20240102")
    publisher.catch_up()
    assert suspects(publisher) == {"events"}
    publisher.run("verify", code=3)
