"""`check --migration` is held against what its statements really do. `init` points out columns that look secret."""

import io
import json
import tomllib

import fastavro
import pytest

from mysql_tables import suspects
from sources import BOTH

COLUMNS = "id int primary key, n int, v varchar(10), d decimal(9,2), ssn varchar(9), k int not null default 0"
# Each is run on a table of its own.
SHARED = [
    ("create index on_{t} on {t} (n)", "nothing"),
    ("alter table {t} alter n set default 5", "nothing"),
    ("alter table {t} add constraint c_{t} check (n > 0)", "nothing"),
    ("alter table {t} drop column ssn", "nothing"),
    ("alter table {t} add note text", "new-schema"),
    ("ALTER TABLE {t} DROP v, ADD COLUMN w bigint", "new-schema"),
    ("alter table {t} add flag int default 1", "repair"),
    ("alter table {t} rename column v to w", "repair"),
    ("update {t} set n = 2", "rows"),
    ("truncate table {t}", "truncate"),
]
CASES = {
    "db": [
        *SHARED,
        ("alter table {t} alter v type varchar(20)", "new-schema"),
        ("alter table {t} alter v type text", "new-schema"),
        ("alter table {t} alter d type numeric(12,2)", "new-schema"),
        ("alter table {t} alter k drop not null", "new-schema"),
        ("alter table {t} alter n type bigint", "repair"),
        ("alter table {t} alter v type varchar(5)", "repair"),
        ("alter table {t} add serial_number serial", "repair"),
        ("alter table {t} alter n type text", "incompatible"),
        ("alter table {t} alter d type numeric(9,3)", "incompatible"),
        ("alter table {t} replica identity full", "nothing"),
        ("comment on table {t} is 'a; b'", "nothing"),
    ],
    "mysql_db": [
        *SHARED,
        ("alter table {t} modify v varchar(20)", "new-schema"),
        ("alter table {t} modify n bigint", "new-schema"),
        ("alter table {t} modify n integer", "nothing"),
        ("alter table {t} modify d decimal(12,2)", "new-schema"),
        ("alter table {t} modify v varchar(5)", "repair"),
        ("alter table {t} modify n int not null", "repair"),
        ("alter table {t} add z int not null", "repair"),
        ("alter table {t} modify n text", "incompatible"),
        ("alter table {t} modify d decimal(9,3)", "incompatible"),
        ("alter table {t} modify v varchar(10) character set ascii", "repair"),
        ("alter table {t} modify id int auto_increment", "repair"),
        ("alter table {t} engine = InnoDB", "nothing"),
    ],
}


def judged(publisher, script, code=None):
    file = publisher.folder / "migration.sql"
    file.write_bytes(script if isinstance(script, bytes) else script.encode())
    return publisher.run("check", "--migration", str(file), "--json", code=code).json()["statements"]


def verdicts(publisher, script):
    return [statement["verdict"] for statement in judged(publisher, script)]


def schemas(publisher):
    printed = publisher.run("schema", "--json").json_lines()
    return {schema["name"].split(".")[2]: schema for schema in printed}


def can_read(message, old, new):
    """Whether a stock reader with the new schema gets the same values out of an earlier message."""

    def row(reader):
        return fastavro.schemaless_reader(io.BytesIO(message.raw_value[5:]), old, reader)["after"]

    def scales(schema):
        return {part.split("}")[0] for part in json.dumps(schema).split('"scale": ')[1:]}

    try:
        row(new)
    except fastavro.read.SchemaResolutionError:
        return False
    return scales(old) == scales(new)


@BOTH
def test_each_verdict_is_what_happens_when_the_statement_is_run(source, request, make_publisher):
    db = request.getfixturevalue(source)
    tables = {f"t{number}": case for number, case in enumerate(CASES[source])}
    db.sql(";".join(f"create table {t} ({COLUMNS}); insert into {t} values (1, 1, 'a', 1, 's', 1)" for t in tables))
    publisher = make_publisher({"reader.mode": "full", "table": [{"match": "*", "exclude_columns": ["ssn"]}]}, db=db)
    publisher.catch_up()
    first = {message.topic.rsplit(".", 1)[1]: message for message in publisher.new_messages()}
    statements, before = [sql.format(t=t) for t, (sql, _) in tables.items()], schemas(publisher)

    foretold = judged(publisher, ";\n".join(statements), code=3)
    assert schemas(publisher) == before
    assert [(it["line"], it["verdict"]) for it in foretold] == list(enumerate((it for _, it in CASES[source]), 1))

    for statement in statements:
        db.sql(statement)
    log = publisher.catch_up().stderr
    after, ops = schemas(publisher), {it.topic.rsplit(".", 1)[1]: it.value["op"] for it in publisher.new_messages()}
    for table, statement in zip(tables, foretold, strict=True):
        happened = {
            "rows": ops.get(table) == "update",
            "truncate": ops.get(table) == "truncate",
            "new-schema": after[table] != before[table],
            "repair": f".{table}: " in "".join(line for line in log.splitlines() if "audit of" in line),
            "incompatible": not can_read(first[table], before[table], after[table]),
        }
        said = {effect["verdict"] for effect in statement["effects"]}
        assert said == {verdict for verdict, did in happened.items() if did}, statement
    assert suspects(publisher) <= {t for t, it in zip(tables, foretold, strict=True) if it["verdict"] != "nothing"}


@BOTH
@pytest.mark.parametrize(
    ("statement", "verdict", "code"),
    [
        ("alter table t rename column ssn to number", "exposed", 2),
        ("alter table t rename column id to number", "stop", 1),
    ],
)
def test_a_stop_is_foretold(source, statement, verdict, code, request, make_publisher):
    db = request.getfixturevalue(source)
    db.sql("create table t (id int primary key, ssn text); insert into t values (1, 'a')")
    publisher = make_publisher({"reader.mode": "full", "table": [{"match": "*.t", "mask": {"ssn": "null"}}]}, db=db)
    publisher.catch_up()
    assert verdicts(publisher, statement) == [verdict]
    db.sql(f"{statement}; insert into t values (2, 'b')")
    publisher.catch_up(code=code)


@BOTH
def test_what_is_not_understood_is_never_nothing_and_files_read_as_they_are_saved(source, request, make_publisher):
    db = request.getfixturevalue(source)
    db.sql("create table t (id int primary key, ssn text, a text); create table apart (id int primary key)")
    rules = [{"match": "*.t", "exclude_columns": ["ssn"]}]
    publisher = make_publisher({"reader.exclude": ["*.apart"], "table": rules}, db=db)
    cases = [
        ("alter table apart add x int", "nothing"),
        ("create table fresh (id int primary key, api_key text)", "new-topic"),
        ("alter table fresh add b int default 1", "new-schema"),
        ("drop table fresh", "topic-ends"),
        ("update t set ssn = trim(ssn)", "rows"),
        ("update t set a = ssn", "exposed"),
        ("create table backup as select * from t", "exposed"),
        ("call migrate_everything()", "unknown"),
        ("frobnicate", "unknown"),
        ("alter table missing add x int", "unknown"),
        ("alter table t frobnicate", "unknown"),
        ("alter table t add c int", "unknown"),
        ("alter table t rename to open_t", "exposed"),
        ("insert into apart values ('no end", "unknown"),
    ]
    script, wanted = ";\n-- a; remark\n".join(sql for sql, _ in cases), [verdict for _, verdict in cases]
    assert verdicts(publisher, script) == wanted
    saved = script.replace("\n", "\r\n").replace("alter table", "ALTER\tTable")
    assert verdicts(publisher, saved.encode("utf-8-sig")) == verdicts(publisher, saved.encode("utf-16")) == wanted

    file = publisher.folder / "up.sql"
    file.write_text("-- migrate:up\nalter table t add password text default 'hush';\n-- migrate:down\ndrop table t;")
    printed = publisher.run("check", "--migration", str(file)).stdout
    assert "1 statement" in printed
    assert "column password looks secret" in printed
    assert "hush" not in printed
    file.write_text("-- nothing yet\n")
    assert "has no statement" in publisher.run("check", "--migration", str(file), code=2).stderr
    assert "cannot read" in publisher.run("check", "--migration", "/no/such.sql", code=2).stderr


@BOTH
def test_init_points_out_columns_that_look_secret_with_a_rule_that_hides_them(source, request, make_publisher, kafka):
    db = request.getfixturevalue(source)
    db.sql("""
        create table users (id int primary key, password_hash text, apiKey text, shipping text, token_count int,
            password_changed_at date);
        create table sessions (token varchar(9) primary key);
        insert into users values (1, 'hush', 'hush', 'air', 1, null)
    """)
    publisher, key = make_publisher(db=db), "apikey" if source == "db" else "apiKey"
    printed = publisher.run("init", "--force", "--url", db.url, "--brokers", ",".join(kafka.brokers)).stdout
    assert [name.split(".", 1)[1] for name in printed.split("published: ")[1].split("\n")[0].split(", ")] == [
        "users.password_hash",
        f"users.{key}",
    ]
    settings, _, block = publisher.config.read_text().partition("# [[table]]")
    assert "table" not in tomllib.loads(settings)
    publisher.config.write_text(settings + "[[table]]" + block.replace("\n# ", "\n"))
    publisher.catch_up("--set", "http.listen=off")
    [row] = publisher.messages(publisher.topic("users"))
    assert list(row.value["after"]) == ["id", "shipping", "token_count", "password_changed_at"]
