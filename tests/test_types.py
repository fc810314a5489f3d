"""Every type's values arrive as docs/types.md says, in every encoding."""

import json
import struct

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient

from java_clients import assert_java_agrees, read_by_java
from testbed.messages import plain
from type_samples import DECLARATIONS, SAMPLES, Sample, quoted, texts

TYPES = list(SAMPLES)
COLUMNS = [f"{form}{number}" for number in range(len(TYPES)) for form in "va"]
ROWS = range(max(map(len, SAMPLES.values())))

HOSTILE_SETTINGS = [
    "datestyle = 'SQL, DMY'",
    "timezone = 'Asia/Kathmandu'",
    "intervalstyle = sql_standard",
    "bytea_output = escape",
    "extra_float_digits = -3",
]


def sample(kind, row):
    return SAMPLES[kind][row] if row < len(SAMPLES[kind]) else None


def create_samples(db):
    """A table with a column of each type, and one of its array type."""
    db.sql(DECLARATIONS)
    columns = ", ".join(f"v{number} {kind}, a{number} {kind}[]" for number, kind in enumerate(TYPES))
    db.sql(f"create table samples (id int primary key, {columns}); alter table samples replica identity full")


def insert_samples(db):
    for row in ROWS:
        values = []
        for kind in TYPES:
            found = sample(kind, row)
            value = f"{quoted(found.literal if isinstance(found, Sample) else found)}::{kind}"
            values += [value, "null" if found is None else f"array[{value}, null]::{kind}[]"]
        db.sql(f"insert into samples values ({row}, {', '.join(values)})")


def expected(row, own_text):
    """The row as it is published, and the text of the values that were clamped."""
    values, exact = {"id": row}, {}
    for number, kind in enumerate(TYPES):
        found, single, array = sample(kind, row), f"v{number}", f"a{number}"
        values[single] = found.published if isinstance(found, Sample) else own_text[single]
        values[array] = None if found is None else [values[single], None]
        if isinstance(found, Sample) and found.clamped:
            exact |= {single: own_text[single], array: own_text[array]}
    return values, exact


def comparable(row):
    """Names each field by its type, and tells 0.0 from -0.0 and 1 from true. A real has only 32 bits to compare."""

    def narrowed(value):
        if isinstance(value, list):
            return [narrowed(element) for element in value]
        return struct.unpack("f", struct.pack("f", value))[0] if isinstance(value, float) else value

    kinds = {name: "id" if name == "id" else TYPES[int(name[1:])] for name in row}
    return {
        f"{name} {kind}": repr(narrowed(row[name]) if kind == "real" else row[name]) for name, kind in kinds.items()
    }


def decoded(publisher, encoding):
    if encoding == "avro-json":
        return read_by_java(publisher, publisher.kafka.read(*publisher.topics()))
    messages = publisher.messages()
    if encoding == "avro":
        assert_java_agrees(publisher, messages)
    return [plain(message.value) for message in messages]


def assert_rows(values, op, side, own_texts):
    assert [value["op"] for value in values] == [op] * len(ROWS)
    for row, value in zip(ROWS, values, strict=True):
        fields, exact = expected(row, own_texts[row])
        assert comparable(value[side]) == comparable(fields)
        assert value["exact"] == {f"{side}.{name}": text for name, text in exact.items()}
        assert value["absent"] == []


def test_the_samples_cover_every_built_in_type(db):
    db.sql(DECLARATIONS)
    uncovered = db.sql(
        "select typname::text from pg_type where typnamespace = 'pg_catalog'::regnamespace and typtype in ('b', 'r', 'm')"
        " and typarray <> 0 and oid not in (select unnest(%s::text[])::regtype)",
        TYPES,
    )
    assert uncovered == [("gtsvector",)]  # It exists only inside indexes, and takes no input.


@pytest.mark.parametrize(("encoding", "method"), [("avro", "chunks"), ("json", "consistent"), ("avro-json", "chunks")])
def test_every_type_and_its_array_whatever_the_databases_settings(db, make_publisher, encoding, method):
    create_samples(db)
    for setting in HOSTILE_SETTINGS:
        db.sql(f"alter database {db.name} set {setting}")
    insert_samples(db)
    own_texts = texts(db, "select * from samples order by id")
    publisher = make_publisher({"formatter.encoding": encoding, "reader.mode": "full", "snapshot.method": method})
    publisher.catch_up()
    db.sql("delete from samples")
    insert_samples(db)
    publisher.catch_up()

    values = decoded(publisher, encoding)
    assert_rows(values[: len(ROWS)], "snapshot", "after", own_texts)
    assert_rows(values[len(ROWS) : -len(ROWS)], "delete", "before", own_texts)
    assert_rows(values[-len(ROWS) :], "insert", "after", own_texts)


@pytest.mark.parametrize("key_encoding", ["json", "avro"])
def test_a_key_of_any_type_is_never_clamped(db, make_publisher, key_encoding):
    create_samples(db)
    table = {"match": "public.samples", "key_columns": [*reversed(COLUMNS), "id"]}
    publisher = make_publisher({"connector.key_encoding": key_encoding, "table": [table]})
    publisher.catch_up()
    insert_samples(db)
    publisher.catch_up()

    own_texts = texts(db, "select * from samples order by id")
    for row, message in zip(ROWS, publisher.messages(), strict=True):
        fields, exact = expected(row, own_texts[row])
        assert list(message.key) == ["id", *COLUMNS]
        assert comparable(plain(message.key)) == comparable(fields | exact)


def test_arrays_of_other_shapes_are_flattened_beside_their_text(db, publisher, case):
    db.sql("""
        create domain tags as text[];
        create table t (id int primary key, a int[], b box[], d tags, dd tags[], n numeric(3,1)[]);
    """)
    messages = case("""
        sql>  insert into t (id, a) values (1, '{{1,2},{3,NULL}}'), (2, '[-1:0]={7,8}'), (3, '{}')
        want> {"id":1}  {"op":"insert","after":{"id":1,"a":[1,2,3,null],"b":null,"d":null,"dd":null,"n":null},"exact":{"after.a":"{{1,2},{3,NULL}}"}}
        want> {"id":2}  {"op":"insert","after":{"id":2,"a":[7,8],"b":null,"d":null,"dd":null,"n":null},"exact":{"after.a":"[-1:0]={7,8}"}}
        want> {"id":3}  {"op":"insert","after":{"id":3,"a":[],"b":null,"d":null,"dd":null,"n":null}}
        sql>  insert into t values (4, null, array[box '(1,1),(0,0)', box '(3,3),(2,2)'], '{a,"b c"}', '{"{x,y}","{}"}', '{1.5,NaN}')
        want> {"id":4}  {"op":"insert","after":{"id":4,"a":null,"b":["(1,1),(0,0)","(3,3),(2,2)"],"d":["a","b c"],"dd":["{x,y}","{}"],"n":["1.5",null]},
                         "exact":{"after.n":"{1.5,NaN}"}}
        sql>  insert into t (id, a) select 5, array_agg(g) from generate_series(1, 9000) g
        want> {"id":5}  {"op":"insert","after":"<any>"}
    """)
    assert messages[-1].value["after"]["a"] == list(range(1, 9001))
    assert_java_agrees(publisher, messages)


def avro_types(publisher, message):
    registry = SchemaRegistryClient({"url": publisher.registry_url()})
    schema = json.loads(registry.get_schema(int.from_bytes(message.raw_value[1:5])).schema_str)
    fields = {field["name"]: field["type"] for field in schema["fields"]}
    types = {field["name"]: field["type"][1] for field in fields["before"][1]["fields"]}
    types["committed_at"] = fields["transaction"][1]["fields"][1]["type"]
    return " ".join(kind if isinstance(kind, str) else kind["logicalType"] for kind in types.values())


@pytest.mark.parametrize(
    ("timestamps", "decimals", "types", "after", "exact"),
    [
        (
            "micros",
            "decimal",
            "timestamp-micros local-timestamp-micros time-micros date decimal string string timestamp-micros",
            '"ts":"1969-12-31T23:59:59.999900","t":"04:05:06.500000","p":"0.10","n":"12345678901234567.8","m":"-1234.50"',
            "{}",
        ),
        (
            "millis",
            "double",
            "timestamp-millis local-timestamp-millis time-millis date double double double timestamp-millis",
            '"ts":"1969-12-31T23:59:59.999000","t":"04:05:06.500000","p":0.1,"n":12345678901234567.8,"m":-1234.5',
            '{"after.ts":"1969-12-31 23:59:59.9999","after.n":"12345678901234567.8"}',
        ),
        (
            "string",
            "string",
            "string string string date string string string string",
            '"ts":"1969-12-31T23:59:59.999900","t":"04:05:06.500000","p":"0.10","n":"12345678901234567.8","m":"-1234.50"',
            "{}",
        ),
    ],
    ids=["default", "millis-double", "string"],
)
def test_timestamps_and_decimals_take_the_chosen_form_but_keys_do_not(
    db, publisher, case, timestamps, decimals, types, after, exact
):
    db.sql(
        "create table t (z timestamptz primary key, ts timestamp, t time, d date, p numeric(9,2), n numeric, m money)"
    )
    publisher.configure({"formatter.timestamps": timestamps, "formatter.decimals": decimals})
    [message] = case(f"""
        sql>  insert into t values ('2024-02-03 04:05:06.007+00', '1969-12-31 23:59:59.9999', '04:05:06.5', '2024-02-03', 0.1, 12345678901234567.8, -1234.5)
        want> {{"z":"2024-02-03T04:05:06.007000Z"}}  {{"op":"insert","after":{{"z":"2024-02-03T04:05:06.007000Z","d":"2024-02-03",{after}}},"exact":{exact}}}
    """)
    assert avro_types(publisher, message) == types
    assert_java_agrees(publisher, [message])


def test_scales_that_avro_has_no_decimal_for_are_strings(db, publisher, case):
    if db.server.version >= 15:
        db.sql("create table t (id int primary key, coarse numeric(2,-3), fine numeric(2,4))")
    else:
        db.sql("create table t (id int primary key, coarse numeric, fine numeric(1000,4))")
    [message] = case("""
        sql>  insert into t values (1, 12000, 0.0012)
        want> {"id":1}  {"op":"insert","after":{"id":1,"coarse":"12000","fine":"0.0012"}}
    """)
    assert avro_types(publisher, message) == "int string string timestamp-micros"


def test_text_of_another_server_encoding_arrives_as_utf8(make_db, make_publisher):
    db = make_db(options="encoding 'LATIN1' locale 'C'")
    db.sql("""create table t ("clé" text primary key, a text[]); insert into t values ('thé', '{ß}')""")
    publisher = make_publisher({"reader.mode": "full", "table": [{"match": "public.t", "rename": {"clé": "k"}}]}, db=db)
    publisher.catch_up()
    db.sql("insert into t values ('caf' || chr(233), array[chr(255)])")
    publisher.catch_up()
    assert [m.value["after"] for m in publisher.messages()] == [{"k": "thé", "a": ["ß"]}, {"k": "café", "a": ["ÿ"]}]


@pytest.mark.parametrize("method", ["chunks", "consistent"])
def test_a_database_without_an_encoding_is_refused_until_the_right_one_is_declared(make_db, make_publisher, method):
    db = make_db(options="encoding 'SQL_ASCII' locale 'C'")

    def write(statements):
        with db.connect() as session:
            session.execute("set client_encoding = win1252")
            session.execute(statements)

    write("""create table t ("clé" text primary key, a text[]); insert into t values ('à', null), ('é', '{€}')""")
    settings = {"reader.mode": "full", "snapshot.method": method, "snapshot.chunk_rows": 1}
    publisher = make_publisher({**settings, "table": [{"match": "public.t", "rename": {"clé": "k"}}]}, db=db)
    for wrong in (None, "utf8"):
        assert "reader.encoding" in publisher.configure({"reader.encoding": wrong}).catch_up(code=1).stderr

    publisher.configure({"reader.encoding": "WIN1252"}).catch_up()
    write("""update t set "clé" = 'œ' where "clé" = 'é'""")
    assert "reader.encoding" in publisher.configure({"reader.encoding": "utf8"}).catch_up(code=1).stderr
    publisher.configure({"reader.encoding": "win1252"}).catch_up()
    assert [(m.key["k"], m.value["after"]) for m in publisher.messages()] == [
        ("à", {"k": "à", "a": None}),
        ("é", {"k": "é", "a": ["€"]}),
        ("é", None),
        ("œ", {"k": "œ", "a": ["€"]}),
    ]
