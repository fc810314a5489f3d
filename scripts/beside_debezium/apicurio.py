"""Has Apicurio's real converters read the publisher's messages and write them again, which must give the same bytes."""

from pathlib import Path

from testbed import Kafka, Postgres, debezium, tools
from testbed import debezium_cases as cases
from testbed.apicurio import Apicurio, converter_jars
from testbed.kafka_cluster import QUICK_START
from testbed.messages import Message
from testbed.process import scratch

CASES: dict[str, tuple[str, dict[str, str]]] = {
    "header": ("AvroConverter", {}),
    "content": ("AvroConverter", {"use-id": "contentId"}),
    "long": ("AvroConverter", {"headers.enabled": "false"}),
    "short": ("AvroConverter", {"headers.enabled": "false", "as-confluent": "true", "use-id": "contentId"}),
    "json": ("ExtJsonConverter", {}),
}


def line_of(message: Message) -> str:
    headers = (f"{name}={value.hex()}" for name, value in message.headers.items() if name.startswith("apicurio.value"))
    return " ".join([message.topic, (message.raw_value or b"").hex(), *headers])


def written_again(lines: list[str], converter: str, keys: dict[str, str]) -> list[str]:
    folder, program = scratch("apicurio"), Path(tools.__file__).with_name("RunApicurio.java")
    (folder / "ours").write_text("".join(f"{line}\n" for line in lines))
    class_path = f"{debezium.class_path()}:{converter_jars()}"
    files, pairs = (folder / "ours", folder / "theirs"), (f"{key}={value}" for key, value in keys.items())
    tools.run(tools.java(), *QUICK_START, "-cp", class_path, program, converter, *files, *pairs)
    return (folder / "theirs").read_text().splitlines()


def compare_converters(postgres: Postgres, kafka: Kafka) -> bool:
    equal = True
    with Apicurio() as registry, postgres.create_database() as database:
        database.sql("""create table t (id int primary key, price numeric(9,2), note text, at timestamp);
                        insert into t values (1, 2.5, 'größe', '2024-02-03 04:05:06'), (2, null, null, null)""")
        for case, (simple_name, own) in CASES.items():
            name, converter = f"{database.name}_{case}", f"io.apicurio.registry.utils.converter.{simple_name}"
            keys = {"url": registry.own_url, "auto-register": "true", **own}
            keys = {f"apicurio.registry.{key}": value for key, value in keys.items()}
            config = {"value.converter": converter} | {f"value.converter.{key}": it for key, it in keys.items()}
            with cases.in_place_of(database, kafka, name, debezium.postgres_connector(database, name) | config) as it:
                it.catch_up()
            ours = [line_of(message) for message in kafka.read(f"{name}.public.t")]
            theirs = written_again(ours, converter, keys)
            is_same = len(ours) == 2 and theirs == ours
            print(f"{'ok' if is_same else 'FAILED':6} {case}", *([] if is_same else [*ours, *theirs]), sep="\n")
            equal &= is_same
    return equal
