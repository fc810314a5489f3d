"""Each row is encoded as its table was when the row was written."""

import pytest

from java_clients import assert_java_agrees


@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
def test_columns_come_and_go_inside_a_transaction(db, publisher, case, running):
    db.sql("create table t (id int primary key, a int, b int)")
    if running:
        publisher.start()
    messages = case("""
        sql>  begin; insert into t values (1, 10, null)
        want> {"id":1}  {"op":"insert","after":{"id":1,"a":10,"b":null}}
        sql>  alter table t drop a, add c int not null default 7; insert into t values (2, 20, 30)
        want> {"id":2}  {"op":"insert","after":{"id":2,"b":20,"c":30}}
        sql>  alter table t rename b to a; update t set a = 0 where id = 1; alter table t alter a set not null; commit
        want> {"id":1}  {"op":"update","after":{"id":1,"a":0,"c":7}}
        sql>  begin; alter table t add never int; insert into t values (9, 9, 9, 9); rollback
        sql>  alter table t alter id type bigint, alter c type text; delete from t where id = 1; insert into t values (3, 1, 'x')
        want> {"id":1}  {"op":"delete","before":{"id":1,"a":null,"c":null},"absent":["before.a","before.c"]}
        want> {"id":3}  {"op":"insert","after":{"id":3,"a":1,"c":"x"}}
        sql>  alter table t replica identity full; update t set a = 2 where id = 3
        want> {"id":3}  {"op":"update","before":{"id":3,"a":1,"c":"x"},"after":{"id":3,"a":2,"c":"x"}}
    """)
    assert messages[0].raw_key == messages[3].raw_key == b'{"id":1}'
    if not running:
        assert_java_agrees(publisher, messages)


def test_rows_outlive_their_table_and_their_types(db, publisher, case):
    db.sql("""
        create type mood as enum ('new'); create domain price as numeric(6,2);
        create table t (id int primary key, e mood, es mood[], p price);
        create table doomed (id int primary key, v int);
        create table doomed_whole (id int primary key, v int); alter table doomed_whole replica identity full;
    """)
    messages = case("""
        sql>  alter type mood add value '2nd-try'
        sql>  insert into t values (1, '2nd-try', '{new}', 3.1)
        want> {"id":1}  {"op":"insert","after":{"id":1,"e":"2nd-try","es":"<any>","p":"3.10"}}
        sql>  drop type mood cascade; drop domain price cascade; create type mood as enum ('x'); alter table t add e mood
        sql>  insert into t values (2, 'x')
        want> {"id":2}  {"op":"insert","after":{"id":2,"e":"x"}}
        sql>  insert into doomed values (1, 2); insert into doomed_whole values (1, 2); drop table doomed, doomed_whole
        want> @public.doomed        {"id":1}  {"op":"insert","after":{"id":1,"v":2}}
        want> @public.doomed_whole  {"id":1}  {"op":"insert","after":{"id":1,"v":2}}
    """)
    assert messages[0].value["after"]["es"] in ("{new}", ["new"])


def test_a_renamed_table_moves_to_the_topic_of_its_new_name(db, case):
    db.sql("create table old (id int primary key)")
    case("""
        sql>  insert into old values (1); alter table old rename to new; insert into new values (2)
        want> @public.old  {"id":1}  {"op":"insert","table":"public.old","after":{"id":1}}
        want> @public.new  {"id":2}  {"op":"insert","table":"public.new","after":{"id":2}}
        want> @public.new  {"id":1}  {"op":"snapshot","after":{"id":1}}
        want> @public.new  {"id":2}  {"op":"snapshot","after":{"id":2}}
    """)


def test_a_table_that_is_swapped_or_renamed_and_back_is_reported_and_a_copy_mends_it(db, publisher, case):
    db.sql("create table swapped (id int primary key); create table back (id int primary key)")
    publisher.configure({"reader.tables": ["public.swapped", "public.back"]})
    case("""
        sql>  insert into swapped values (1)
        want> {"id":1}  {"op":"insert","after":{"id":1}}
        sql>  alter table back rename to away; insert into away values (4); alter table away rename to back
        sql>  create table staged (like swapped including all); insert into staged values (2)
        sql>  alter table swapped rename to retired; alter table staged rename to swapped; insert into retired values (3)
    """)
    assert "public.back may differ from the table: rows were changed after it had been renamed" in publisher.log
    assert "public.swapped may differ from the table: another table has been renamed to its name" in publisher.log
    for table, row in [("swapped", 2), ("back", 4)]:
        publisher.run("snapshot", f"public.{table}")
        case(f"""
            want> {{"cdc.truncate":"public.{table}"}}  {{"op":"truncate"}}
            want> {{"id":{row}}}  {{"op":"snapshot","after":{{"id":{row}}}}}
        """)


def test_a_partition_that_logs_another_key_than_its_table_gives_no_null_key(db, publisher):
    db.sql("""
        create table t (id int, code int not null, r int, primary key (id, r), unique (code, r)) partition by list (r);
        create table leaf partition of t default;
        alter table t replica identity using index t_code_r_key;
        insert into t values (1, 2, 3);
    """)
    publisher.catch_up()
    db.sql("delete from t")
    refusal = publisher.catch_up(code=1).stderr
    assert 'came without "code"' in refusal and "each of its partitions" in refusal
    assert publisher.messages() == []


def test_a_decimals_new_scale_is_published_with_a_warning(db, publisher, case):
    db.sql("create table t (id int primary key, price numeric(9,2))")
    case("""
        sql>  insert into t values (1, 1.5); alter table t alter price type numeric(12,4); insert into t values (2, 1.5)
        want> {"id":1}  {"op":"insert","after":{"id":1,"price":"1.50"}}
        want> {"id":2}  {"op":"insert","after":{"id":2,"price":"1.5000"}}
    """)
    assert any("scale" in line and "price" in line for line in publisher.log.split("\n"))


def test_a_new_key_stops_the_publisher_before_rows_change_partitions(db, publisher):
    db.sql("create table t (id int primary key, n int not null)")
    publisher.catch_up()
    db.sql("insert into t values (1, 1)")
    publisher.catch_up()
    db.sql("alter table t drop constraint t_pkey, add primary key (id, n); insert into t values (1, 2)")
    refusal = publisher.catch_up(code=1)
    assert "public.t" in refusal.stderr and "snapshot" in refusal.stderr
    assert [message.key for message in publisher.messages()] == [{"id": 1}]
