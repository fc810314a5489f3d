"""The sample instance of conf/informatica, its layouts and the vendor's scripts. The keys' own cases are in
src/config/import/tests."""

import base64
import datetime
import io
import json
import re
import shutil
import subprocess
from decimal import Decimal
from pathlib import Path

import confluent_kafka
import fastavro
import psutil
import pytest
import tomli_w

from testbed.messages import Decoder
from testbed.process import DEADLINE, Process, clean_environment
from testbed.schema_registry import SchemaRegistry

ROOT = Path(__file__).parent.parent
SCRIPTS = ROOT / "scripts/informatica"
META = ["INFA_SEQUENCE", "DTL__CAPXACTION", "DTL__CAPXRESTART1", "DTL__CAPXRESTART2", "DTL__CAPXROWID"]
META += ["DTL__CAPXTIMESTAMP", "DTL__CAPXUOW", "DTL__CAPXUSER", "INFA_OP_TYPE", "INFA_TABLE_NAME"]
ABSENT = "<absent>"


class Instance:
    """A copy of the sample, pointed at the test's servers. Its tables end in the database's name, as topics must."""

    def __init__(self, publisher, cleanup):
        self.publisher, self.db, self.cleanup = publisher, publisher.database, cleanup
        self.folder = publisher.config = publisher.folder / "instanceA"
        shutil.copytree(ROOT / "conf/informatica/instanceA", self.folder)
        (self.folder / "config/cdcPublisher.toml").write_text(tomli_w.dumps({"reader": {"url": self.db.url}}))
        self.add("producer.properties", f"bootstrap.servers={','.join(publisher.kafka.brokers)}")
        self.add("cdcPublisherCommon.cfg", f"Common.pwxCDCPublisherPort={publisher.http_port}")
        self.orders, self.lines = f"orders_{self.db.name}", f"lines_{self.db.name}"
        self.topic = f"public_{self.orders}"
        self.env = {"PWXPUB_HOME": str(publisher.folder), "CDCPUBLISHER": str(publisher.binary)}

    def add(self, file, *lines):
        with (self.folder / "config" / file).open("a") as config:
            config.writelines(f"{line}\n" for line in lines)

    def set(self, *lines):
        self.add("cdcPublisherPowerExchange.cfg", *lines)

    def table_for_each_layout(self):
        """Names three tables, and gives them the three layouts, so that one start serves them all."""
        tables = {layout: f"{layout}_{self.db.name}" for layout in ("flat", "nested", "generic")}
        blocks = [{"match": f"public.{table}", "layout": layout} for layout, table in tables.items()]
        with (self.folder / "config/cdcPublisher.toml").open("a") as own:
            own.writelines(f"[[table]]\n{tomli_w.dumps(block)}" for block in blocks)
        return tables

    def script(self, name, *arguments, code=0):
        command, env = ["sh", SCRIPTS / name, *arguments], {**clean_environment(), **self.env}
        result = subprocess.run(command, env=env, cwd="/", capture_output=True, text=True, timeout=DEADLINE)
        assert result.returncode == code, result.stdout + result.stderr
        return result.stdout + result.stderr

    def start(self, *arguments):
        log = self.publisher.folder / "script.log"
        process = Process(["sh", SCRIPTS / "PwxCDCPublisher.sh", *arguments], log, env=self.env)
        self.cleanup.callback(process.close)
        streams = "select 1 from pg_stat_replication join pg_replication_slots on pid = active_pid where database = %s"
        streams += " and state = 'streaming'"
        process.wait_until(lambda: self.db.admin(streams, self.db.name), "the instance to stream")
        return process

    def drain(self, process):
        self.publisher.run("stop", "--drain")
        process.finish()

    def schema(self, table):
        return self.publisher.run("schema", f"public.{table}").json()

    def read(self, topic, schema):
        """Bare Avro, read as Informatica's consumers read it: with a schema that they were given."""
        messages = self.publisher.kafka.read(topic)
        for message in messages:
            datum = io.BytesIO(message.raw_value)
            message.value = fastavro.schemaless_reader(datum, schema, None)
            assert datum.read() == b""
        return messages


@pytest.fixture
def instance(publisher, cleanup):
    return Instance(publisher, cleanup)


def from_avro_json(text, schema):
    [value] = fastavro.json_reader(io.StringIO(text), schema)
    return value


def column(value, name):
    """The value and the before image of a column in a flat message."""
    for field in (name, f"{name}_BeforeImage"):
        assert value[f"{field}_Present"] or value[field] is None
    return tuple(value[field] if value[f"{field}_Present"] else ABSENT for field in (name, f"{name}_BeforeImage"))


def test_the_sample_runs_from_the_vendors_scripts(instance, db):
    orders = instance.orders
    db.sql(f"create table {orders} (id int primary key, note text); insert into {orders} values (0, 'old')")
    db.sql("create table audit_log (v int); create table a_scratch (v int)")
    instance.set("Connector.novel=1")
    assert "Connector.novel has no effect" in instance.publisher.run("check").stdout
    process = instance.start()
    assert any("PwxCDCPublisher.sh INSTANCE=instanceA" in part for part in psutil.Process(process.pid).cmdline())
    began = datetime.datetime.now(datetime.UTC)
    db.sql(f"insert into {orders} values (1, 'a'); update {orders} set note = null where id = 1")
    db.sql(f"alter table {orders} replica identity full")
    db.sql(f"update {orders} set id = 2, note = 'b' where id = 1; delete from {orders} where id = 2")
    process.wait_until(lambda: len(instance.publisher.kafka.read(instance.topic)) == 6, "six messages")

    assert "OK" in instance.script("PwxCDCInfo.sh", "status")
    assert instance.topic in instance.script("PwxCDCInfo.sh", "Instance=instanceA", "STATS=topic")
    assert "already running" in instance.script("PwxCDCPublisher.sh", code=1)
    assert "resumes at" in instance.script("PwxCDCAdmin.sh", "REPORT=CHECKPOINT")
    assert "nothing to do" in instance.script("PwxCDCAdmin.sh", "CLEAR=FORMAT", "TABLE=ALL")
    schema = json.loads(instance.script("PwxCDCAdmin.sh", "REPORT=FORMAT", f"TABLE=d8shop.{instance.topic}"))
    assert schema == json.loads(instance.script("PwxCDCAdmin.sh", "report=format", "table=all"))
    instance.script("PwxCDCAdmin.sh", "SHUTDOWN")
    process.finish()
    instance.script("PwxCDCInfo.sh", "STATUS", code=2)
    assert "is not an argument" in instance.script("PwxCDCAdmin.sh", "SHUTDWN", code=2)
    assert "no folder" in instance.script("PwxCDCInfo.sh", "INSTANCE=instanceB", code=2)
    log = (instance.folder / "logs/PwxCdcPublisher.out").read_text()
    assert "Connector.novel has no effect" in log
    assert instance.topic in log.split("CDCPUB_15034")[1]
    [state] = (instance.folder / "checkpoint").iterdir()
    assert (state / "checkpoint").is_file()

    ends = ["", "_Present", "_BeforeImage", "_BeforeImage_Present"]
    assert [field["name"] for field in schema["fields"]] == META + [c + end for c in ("id", "note") for end in ends]
    messages = instance.read(instance.topic, schema)
    values = [message.value for message in messages]
    assert [(v["INFA_OP_TYPE"], v["DTL__CAPXACTION"], column(v, "id"), column(v, "note")) for v in values] == [
        ("INSERT_EVENT", "I", ("1", ABSENT), ("a", ABSENT)),
        ("UPDATE_EVENT", "U", ("1", "1"), (None, ABSENT)),
        ("COMMIT_EVENT", None, (ABSENT, ABSENT), (ABSENT, ABSENT)),
        ("UPDATE_EVENT", "U", ("2", "1"), ("b", None)),
        ("DELETE_EVENT", "D", ("2", ABSENT), ("b", ABSENT)),
        ("COMMIT_EVENT", None, (ABSENT, ABSENT), (ABSENT, ABSENT)),
    ]
    for message, value in zip(messages, values, strict=True):
        first, second = (value[f"DTL__CAPXRESTART{n}"].hex().upper() for n in (1, 2))
        assert value["INFA_SEQUENCE"] == f"2,PWX_GENERIC,1,,2,3,{first},00,{second}"
        assert value["DTL__CAPXRESTART1"].decode() == message.position
        assert (value["INFA_TABLE_NAME"], message.raw_key) == (f"d8shop.{instance.topic}", f"public.{orders}".encode())
        assert re.fullmatch(r"\d{24}", value["DTL__CAPXTIMESTAMP"])
        assert (
            f"{began:%Y%m%d%H%M%S}"
            <= value["DTL__CAPXTIMESTAMP"]
            <= f"{datetime.datetime.now(datetime.UTC):%Y%m%d%H%M%S}A"
        )
    assert [[v["DTL__CAPXUOW"] for v in values].count(value["DTL__CAPXUOW"]) for value in values] == [3] * 6
    consumed = instance.publisher.run("consume", instance.topic).json_lines()
    assert [line["value"]["INFA_SEQUENCE"] for line in consumed] == [value["INFA_SEQUENCE"] for value in values]


def test_restart_moves_forwards_and_refuses_a_point_that_is_gone(instance, db):
    db.sql(f"create table {instance.orders} (id int primary key)")
    instance.set("Formatter.generateCommitDML=")
    schema = instance.schema(instance.orders)

    def insert(*ids):
        for id in ids:
            db.sql(f"insert into {instance.orders} values ({id})")

    def published():
        return [message.value for message in instance.read(instance.topic, schema)]

    process = instance.start("RESTART=FROM_BEGINNING")
    insert(1, 2)
    instance.drain(process)
    first, last = (value["DTL__CAPXRESTART1"].hex().upper() for value in published())

    insert(3)
    assert "needs Extract.restart1" in instance.script("PwxCDCPublisher.sh", "RESTART=FROM_CONFIG", code=2)
    instance.set("Extract.restart1=D4000000C5A1")
    assert "another product's" in instance.script("PwxCDCPublisher.sh", "RESTART=FROM_CONFIG", code=2)
    instance.set(f"Extract.restart1 = {first}")
    for point in ("from_beginning", "FROM_CONFIG"):
        refusal = instance.script("PwxCDCPublisher.sh", f"RESTART={point}", code=1)
        assert "that restart point is gone" in refusal
        assert "cdcPublisher snapshot" in refusal

    shutil.rmtree(instance.folder / "checkpoint")
    instance.set(f"Extract.restart1={last}")
    instance.drain(instance.start("COLDSTART=Y"))
    insert(4)
    process = instance.start("RESTART=FROM_END")
    insert(5)
    instance.drain(process)
    assert [value["id"] for value in published()] == ["1", "2", "3", "5"]


def test_each_layout_in_each_encoding_is_read_by_a_stock_library(instance, db, kafka):
    tables = instance.table_for_each_layout()
    columns = "id int primary key, ok bool, price numeric(6,2), cash money, raw bytea, day date, at timestamp, zoned timestamptz"
    for table in tables.values():
        db.sql(f"create table {table} ({columns}); alter table {table} replica identity full")
    instance.set("Formatter.generateCommitDML=none")
    instance.publisher.catch_up()
    row = "true, 12.5, 1234.5, '\\x00ff', '2024-02-03', '2024-02-03 04:05:06.5', 'infinity'"
    text = {"id": "1", "ok": "true", "price": "12.50", "cash": "1234.50", "raw": b"\0\xff"}
    text |= {"day": "202402030000000000000000", "at": "202402030405065000000000", "zoned": "infinity"}
    typed = text | {"price": Decimal("12.50"), "raw": "00FF", "day": datetime.date(2024, 2, 3)}
    typed |= {"at": datetime.datetime(2024, 2, 3, 4, 5, 6, 500000, datetime.UTC)}
    typed |= {"zoned": datetime.datetime.max.replace(tzinfo=datetime.UTC)}
    logical = [f"Formatter.avroUseLogical{name}=true" for name in ("Date", "Decimal", "TimestampMicros")]
    logical += ["Formatter.avroBinaryAsString=true", "Formatter.avroBinaryStringRepresentationType=hexadecimal"]

    def binary(raw, schema):
        return fastavro.schemaless_reader(io.BytesIO(raw), schema, None)

    def as_json(raw, schema):
        return from_avro_json(raw.decode(), schema)

    def wrapped(raw, schema):
        names = ["INFA_SEQUENCE", "INFA_TABLE_NAME", "INFA_OP_TYPE", "ChildSchema"]
        fields = [{"name": name, "type": ["null", "string"]} for name in names]
        wrapper = binary(raw, {"type": "record", "name": "InfaAvroWrapperSchema", "fields": fields})
        assert wrapper["INFA_SEQUENCE"] in wrapper["ChildSchema"]
        return from_avro_json(wrapper["ChildSchema"], schema)

    wrapper = "Formatter.avroWrapperSchemaFormat="
    for number, (lines, decode, want) in enumerate(
        [
            ([], binary, text),
            (["Formatter.avroEncodingType=json"], as_json, text),
            (["Formatter.avroEncodingType=binary", f"{wrapper}avroWrapperSchemaFormatV1"], wrapped, text),
            ([wrapper, *logical], binary, typed),
        ]
    ):
        instance.set(*lines)
        for table in tables.values():
            db.sql(f"insert into {table} values (1, {row}); update {table} set ok = null; delete from {table}")
        instance.publisher.catch_up()
        schemas = instance.publisher.run("schema", "--json").json_lines()
        after = want | {"ok": None}
        for layout, table in tables.items():
            [schema] = [
                s for s in schemas if table in s["name"] or (layout, s["name"]) == ("generic", "InfaAvroGenericSchema")
            ]
            messages = kafka.read(f"public_{table}")[number * 3 :]
            found = [images(layout, decode(message.raw_value, schema), text) for message in messages]
            if layout == "generic":
                plain = text | {"raw": "00FF" if want is typed else base64.b64encode(text["raw"]).decode()}
                rows = [("INSERT_EVENT", plain, {}), ("UPDATE_EVENT", plain | {"ok": None}, plain)]
                assert found == [*rows, ("DELETE_EVENT", plain | {"ok": None}, {})]
            else:
                assert found == [("INSERT_EVENT", want, {}), ("UPDATE_EVENT", after, want), ("DELETE_EVENT", after, {})]
                exact = b'{"zoned":"infinity","zoned_BeforeImage":"infinity"}' if want is typed else None
                assert messages[1].headers.get("cdc.exact") == exact
    consumed = instance.publisher.run("consume", *(f"public_{table}" for table in tables.values())).json_lines()
    assert (len(consumed), [line for line in consumed if "error" in line]) == (36, [])


def images(layout, value, names):
    """The operation, and the columns that are present in a message's values and in its before image."""
    if layout == "generic":
        meta = {item["name"]: item["value"] for item in value["meta_data"]}
        assert list(meta) == [META[place] for place in (0, 9, 8, 2, 3, 6, 7, 5, 1, 4)]
        assert base64.b64decode(meta["DTL__CAPXRESTART1"]).hex().upper() in meta["INFA_SEQUENCE"]
        sides = [("value", "isPresent"), ("beforeImage", "isPresentBeforeImage")]
        return meta["INFA_OP_TYPE"], *(
            {c["name"]: c[side] for c in value["columns"] if c[flag]} for side, flag in sides
        )
    if layout == "nested":
        groups = ["columns", "isPresent", "beforeImageValues", "isPresentIndicatorsForBeforeImages"]
        assert list(value) == META + groups
        value = value | {name: field for group in groups for name, field in value[group].items()}
    pairs = {name: column(value, name) for name in names}
    return value["INFA_OP_TYPE"], *(
        {c: pair[side] for c, pair in pairs.items() if pair[side] != ABSENT} for side in (0, 1)
    )


def test_commit_messages_keys_and_partitions(instance, db, kafka):
    orders, lines, topic, commits = instance.orders, instance.lines, f"all_{db.name}", f"commits_{db.name}"
    db.sql(f"create table {orders} (id int primary key); create table {lines} (id int primary key)")
    instance.set(f"Connector.kafkaTopic={topic}", "Connector.kafkaMessageKey=k", "Connector.kafkaProducerPartitionID=2")
    instance.set("Formatter.avroEncodingType=json", "Formatter.avroExcludeDTLColumns=true")
    instance.set("Formatter.avroIncludeBeforeImage=false")
    instance.publisher.catch_up()
    seen = set()
    for id, (settings, ends) in enumerate(
        [
            ([], [(topic, lines)]),
            (["Connector.kafkaCommitDmlTopicFiltering=none"], [(topic, lines), (topic, orders)]),
            (
                [f"Connector.kafkaCommitDmlTopic={commits}", "Formatter.generateCommitDML=LAST_TABLE"],
                [(commits, lines)],
            ),
        ]
    ):
        instance.set(*settings)
        db.sql(f"insert into {orders} values ({id}); insert into {lines} values ({id})")
        instance.publisher.catch_up()
        found = []
        for message in kafka.read(topic, commits):
            value = json.loads(message.raw_value)
            assert list(value) == ["INFA_SEQUENCE", "INFA_OP_TYPE", "INFA_TABLE_NAME", "id", "id_Present"]
            assert (message.raw_key, message.partition) == (b"k", 2)
            if message.position not in seen:
                table = value["INFA_TABLE_NAME"]["string"].removeprefix("d8shop.public_")
                found.append((value["INFA_OP_TYPE"]["string"], message.topic, table))
            seen.add(message.position)
        inserts = [("INSERT_EVENT", topic, table) for table in (orders, lines)]
        assert found == inserts + [("COMMIT_EVENT", *end) for end in ends]


def test_a_restart_reads_the_checkpoint_that_it_is_told_to(instance, db, kafka):
    table = f'"1.a-{db.name}"'
    db.sql(f"create table {table} (id int primary key)")
    instance.set("Connector.checkpointsInTarget=true", f"Connector.checkpointPublisherId={db.name}")
    instance.set("Formatter.generateCommitDML=none", "Formatter.avroEncodingType=json")
    instance.publisher.catch_up()
    file, topic = instance.folder / "checkpoint" / db.name / "checkpoint", f"_cdc.{db.name}.checkpoint"

    def publish(id, source):
        instance.set(f"Connector.restartCheckpointSource={source}")
        db.sql(f"insert into {table} values ({id})")
        instance.publisher.catch_up()

    file.write_text("damaged")
    publish(1, "target")
    assert "damaged" not in instance.publisher.log
    damage(kafka, topic)
    instance.publisher.catch_up(code=1)
    publish(2, "file")
    publish(3, "all")
    ids = [json.loads(message.raw_value)["id"]["string"] for message in kafka.read(f"public_1_a_{db.name}")]
    assert ids == ["1", "2", "3"]
    file.unlink()
    instance.set("Connector.restartCheckpointSource=file")
    assert "restore the file" in instance.publisher.catch_up(code=1).stderr


def damage(kafka, topic):
    producer = confluent_kafka.Producer(kafka.client_settings())
    producer.produce(topic, key=kafka.read(topic)[-1].raw_key, value=b"damaged")
    assert producer.flush(DEADLINE) == 0


def test_a_named_registry_frames_the_messages_of_one_topic_for_all_tables(instance, db, kafka, cleanup):
    registry = cleanup.enter_context(SchemaRegistry())
    topic = f"all_{db.name}"
    db.sql(f"create table {instance.orders} (id int primary key); create table {instance.lines} (n text primary key)")
    instance.add("producer.properties", f"schema.registry.url={registry.url}", "acks=1", "value.serializer=a.B")
    instance.set(f"Connector.kafkaTopic={topic}", "Formatter.avroEncodingType=none")
    instance.set("Connector.kafkaProducerGuaranteeDelivery=false", "Connector.checkpointMessageFrequency=1")
    instance.publisher.catch_up()
    db.sql(f"insert into {instance.orders} values (1); insert into {instance.lines} values ('a')")
    instance.publisher.catch_up()
    values = [Decoder(lambda: registry.url).decode(message).value for message in kafka.read(topic)]
    assert [(value["INFA_OP_TYPE"], value.get("id"), value.get("n")) for value in values] == [
        ("INSERT_EVENT", "1", None),
        ("INSERT_EVENT", None, "a"),
        ("COMMIT_EVENT", None, None),
    ]


@pytest.mark.parametrize("wrapper", ["", "avroWrapperSchemaFormatV1"])
def test_verify_finds_and_repairs_lost_changes_in_each_layout(wrapper, instance, db):
    """The messages have no keys, and share one topic."""
    tables = instance.table_for_each_layout().values()
    instance.set(f"Connector.kafkaTopic=all_{db.name}", "Connector.kafkaMessageKey=")
    instance.set(f"Formatter.avroWrapperSchemaFormat={wrapper}", "Formatter.avroUseLogicalDecimal=true")
    for table in tables:
        db.sql(f"""create table {table} (id int, at timestamp default '2024-02-03 04:05:06.5', "a b" numeric(4,1), body text,
            primary key (id, at)); alter table {table} alter body set storage external""")
    instance.publisher.catch_up()
    for table in tables:
        db.sql(f"""insert into {table} (id, "a b") select generate_series(1, 5), 1; delete from {table} where id = 5;
            update {table} set id = 6 where id = 4; update {table} set body = repeat('x', 3000) where id = 1;
            update {table} set "a b" = 'NaN' where id = 1""")
    instance.publisher.catch_up()

    def verify(*arguments, code=0):
        return instance.publisher.run("verify", "--json", *arguments, code=code).json()["tables"]

    assert [(table["result"], table["rows"]) for table in verify()] == [("equal", 4)] * 3
    for table in tables:
        db.sql(f"""update {table} set "a b" = null where id = 1; update {table} set id = 7 where id = 2""")
    instance.publisher.run("checkpoint", "reset", "--from", "now", "--yes")
    kinds = ("different", "extra", "missing")
    found = [[[key["id"] for key in table[kind]["keys"]] for kind in kinds] for table in verify(code=3)]
    assert found == [[["1"], ["2"], ["7"]]] * 3
    instance.start()
    assert [table["result"] for table in verify("--repair")] == ["repaired"] * 3
