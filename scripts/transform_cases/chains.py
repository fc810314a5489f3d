"""Chains of transforms, each with the messages that it is tried on."""

import random
from collections.abc import Iterator

from transform_cases.messages import CHANGES, ROWS, SCALARS, Message, Typed, field, logical, message, scalar

Step = tuple[str, dict[str, str]]
"""The class, and its keys with `_` for each dot."""
Case = tuple[dict[str, str], list[Message]]

PREDICATES: dict[str, Step] = {
    "orders": ("TopicNameMatches", {"pattern": r"shop\..*"}),
    "part": ("TopicNameMatches", {"pattern": "shop"}),
    "traced": ("HasHeaderKey", {"name": "trace"}),
    "gone": ("RecordIsTombstone", {}),
}
DEBEZIUM = {"ExtractNewRecordState", "ByLogicalTableRouter", "ToLogicalTopicRouter", "TimezoneConverter"}
TYPES = ["int8", "int16", "int32", "int64", "float32", "float64", "boolean", "string"]
PATTERNS = [
    "yyyy-MM-dd'T'HH:mm:ss.SSS'Z'",
    "YYYY-ww-u W F D",
    "G y yy yyyyy M MMM MMMM L LLL d E EEEE",
    "h:m:s a K k S SSSSSS 'o''clock' '' z zzzz Z X XX XXX",
]
READINGS = {
    "yyyy-MM-dd HH:mm:ss": ["2024-02-03 04:05:06", "2024-2-3 4:5:6.789", "2023-14-35 25:61:61", "2024-02-03", "", "x"],
    "yyyy-MM-dd": ["1582-10-04", "1582-10-10", "1582-10-15", "1500-02-29", "0001-01-01", "0000-00-00", "24-02-03"],
    "yyyyMMddHHmmssSSS": ["20240203040506789", "202402030405067", "2024020"],
    "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX": [f"2024-02-03T04:05:06.789012{zone}" for zone in ("Z", "+05:45", "-0800", "")],
    "HH:mmX": ["04:05-08", "04:05+0530"],
    "HH:mm XX": ["04:05 -0830", "04:05  Z"],
    "EEE, d MMM yyyy HH:mm:ss z": [
        f"Sat, 3 feb 2024 04:05:06 {it}" for it in ("GMT", "GMT+01:30", "+0100", "PST", "?")
    ],
    "MMMM d, y G h:mm a": ["March 15, 0044 BC 12:30 AM", "Sep 1, 2024 AD 12:30 pm", "9 1, 2024 AD 1:00 PM"],
    "dd/MM/yy kk": ["03/02/24 24", "03/02/99 01", "03/02/1924 10"],
    "yyyy D": ["2024 60", "2023 366"],
}
LITERALS = [
    *(
        "text",
        " two words ",
        "true",
        "False",
        "7",
        "007",
        "+7",
        "-40000",
        "1.50",
        "2.0",
        "1e3",
        "1e40",
        "1.5e300",
        "1" * 25,
    ),
    *(
        "2024-02-03",
        "04:05:06.789Z",
        "2024-02-03T04:05:06.789Z",
        "1.2.3",
        "v1",
        "1 2",
        "12:30",
        "1,2",
        "2024-02-03,x",
        "2024-02-03T04:05:06Z",
        "true:1",
        "http://a/b",
        "",
    ),
    *('{"a": "b", "c": 1}', "[1, 2]", "[a]", '"quoted"', "{"),
]


def step(name: str, /, **keys: str) -> Step:
    return name, keys


def config(*steps: Step) -> dict[str, str]:
    def keys(start: str, package: str, one: Step) -> dict[str, str]:
        return {f"{start}.type": f"{package}.{one[0]}"} | {
            f"{start}.{k.replace('_', '.')}": v for k, v in one[1].items()
        }

    whole = {"transforms": ",".join(f"t{place}" for place in range(len(steps)))}
    for place, one in enumerate(steps):
        package = "io.debezium.transforms" if one[0] in DEBEZIUM else "org.apache.kafka.connect.transforms"
        whole |= keys(f"transforms.t{place}", package, one)
    for alias in sorted({one[1]["predicate"] for one in steps if "predicate" in one[1]}):
        whole["predicates"] = ",".join(filter(None, [whole.get("predicates"), alias]))
        whole |= keys(f"predicates.{alias}", "org.apache.kafka.connect.transforms.predicates", PREDICATES[alias])
    return whole


def cases() -> Iterator[Case]:
    for chain in [*([one] for one in single_steps()), *longer_chains()]:
        yield config(*chain), ROWS
    for chain in of_changes():
        yield config(*chain), CHANGES
    converter = step("TimestampConverter$Value", field="micros", target_type="Timestamp", unix_precision="microseconds")
    yield config(converter, step("Cast$Value", spec="micros:string")), ROWS[:1]
    for kind in TYPES:
        yield config(step("Cast$Value", spec=f"f:{kind}")), [field(it, on) for it in SCALARS for on in (True, False)]
    for text in LITERALS:
        yield config(step("InsertHeader", header="h", value_literal=text)), ROWS[4:5]
    yield from times()


def single_steps() -> Iterator[Step]:
    for part in ("Key", "Value"):
        yield step(f"Cast${part}", spec="id:string, at : INT32,missing:int8,note:int32,qty:float64,price:float64")
        yield step(f"Cast${part}", spec="int64")
        yield step(f"HoistField${part}", field="line")
        yield step(f"SetSchemaMetadata${part}", schema_name="com.shop.Order", schema_version="300")
        yield step(f"Flatten${part}")
        yield step(f"HeaderFrom${part}", fields="id,at", headers="trace,time", operation="move")
        yield step(f"TimestampConverter${part}", field="at", target_type="string", format="yyyy/MM/dd")
        yield step(f"ReplaceField${part}", exclude="at,missing", renames="id:number,name:who")
        yield step(f"MaskField${part}", fields="id,at,note,missing")
        yield step(f"ExtractField${part}", field="id")
        yield step(
            f"InsertField${part}", topic_field="t!", partition_field="p", offset_field="o?", timestamp_field="ts"
        )
    yield step("Flatten$Value", delimiter="_")
    yield step("Flatten$Value", delimiter="")
    yield step("SetSchemaMetadata$Value", schema_version="1")
    yield step("Cast$Value", spec="address:string")
    fields = "name,note,paid,ratio,price,raw,day,tags,missing"
    for names in (fields, fields.removesuffix(",missing"), "labels,sparse"):
        yield step("HeaderFrom$Value", fields=names, headers=names.upper(), operation="copy")
    yield step("TimestampConverter$Value", target_type="Date")
    yield step("TimestampConverter$Value", field="missing", target_type="unix")
    yield step("ReplaceField$Value", include="id,name,qty", exclude="qty")
    yield step("MaskField$Value", fields="name,paid,ratio,tags,day,labels,sparse")
    yield step("MaskField$Value", fields="name,qty,ratio", replacement="5")
    yield step("MaskField$Value", fields="price", replacement="9.99")
    yield step("MaskField$Value", fields="address")
    yield step("InsertField$Value", static_field="region", static_value="eu")
    yield step("InsertField$Value", static_field="id", static_value="")
    yield step("InsertField$Value", timestamp_field="ts!")
    for path in ("address", "note", "missing", "address.city"):
        yield step("ExtractField$Value", field=path)
    for path in ("address.geo.x", "address.`a.b`", "former.geo.y", "address.missing", "id.x"):
        yield step("ExtractField$Value", field=path, field_syntax_version="V2")
    yield step("ValueToKey", fields="name,id")
    yield step("RegexRouter", regex=r"(\w+)\.public\.(?<table>.*)", replacement=r"${table}_$1\$")
    yield step("TimestampRouter")
    yield step("TimestampRouter", topic_format="${timestamp}.${topic}.${timestamp}", timestamp_format="YYYY.ww.HH")
    yield step("DropHeaders", headers="trace,missing")
    yield step("InsertHeader", header="trace", value_literal="again")
    yield step("Filter")
    for predicate in PREDICATES:
        for negate in ("true", "false"):
            yield step("Filter", predicate=predicate, negate=negate)


def longer_chains() -> Iterator[list[Step]]:
    yield [step("HeaderFrom$Key", fields="id", headers="trace", operation="copy"), step("Filter", predicate="traced")]
    yield [step("DropHeaders", headers="trace"), step("Filter", predicate="traced")]
    yield [step("ExtractField$Value", field="note"), step("Filter", predicate="gone")]
    yield [step("RegexRouter", regex="other", replacement="shop.x"), step("TimestampRouter", predicate="orders")]
    cast = step("Cast$Value", spec="row.id:string", replace_null_with_default="false")
    yield [step("HoistField$Value", field="row"), step("Flatten$Value"), cast]
    yield [step("ValueToKey", fields="at"), step("ExtractField$Key", field="at"), step("Cast$Key", spec="string")]
    yield [step("ExtractField$Value", field="address"), step("MaskField$Value", fields="city")]


def of_changes() -> Iterator[list[Step]]:
    for mode in ("drop", "tombstone", "delete-to-tombstone", "rewrite", "rewrite-with-tombstone"):
        added = {"add_fields": "op,source.ts_ms,table", "add_headers": "op"}
        yield [step("ExtractNewRecordState", delete_tombstone_handling_mode=mode, **added)]
    yield [step("ExtractNewRecordState"), step("Filter", predicate="gone")]
    yield [step("Flatten$Value", delimiter="_")]
    yield [step("ExtractField$Value", field="after"), step("Cast$Value", spec="id:int64")]
    route = {"topic_regex": r"shop\.(.*)\.orders", "topic_replacement": "all-$1"}
    yield [step("ByLogicalTableRouter", **route)]
    yield [step("ByLogicalTableRouter", **route, key_enforce_uniqueness="false", schema_name_adjustment_mode="avro")]
    yield [step("ToLogicalTopicRouter", **route, key_field_regex=r"(\w+)\..*", key_field_replacement="$1")]
    yield [step("ByLogicalTableRouter", topic_regex="orders", topic_replacement="none")]
    for zone in ("+05:30", "-03:00", "UTC", "America/New_York"):
        yield [step("TimezoneConverter", converted_timezone=zone)]


def times() -> Iterator[Case]:
    chance = random.Random(1)
    moments = [0, -1, 1735689599999, 1735430400000, 1609459200000, -12219292800000, -12219292800001, -63549316800000]
    moments += [chance.randrange(-(10**digits), 10**digits) for digits in (11, 12, 13, 14, 15) for _ in range(12)]
    for pattern in PATTERNS:
        keys = {"target_type": "string", "format": pattern}
        yield config(step("TimestampConverter$Value", **keys)), [message((scalar("int64"), it)) for it in moments]
    for pattern, texts in READINGS.items():
        keys = {"target_type": "unix", "format": pattern}
        yield config(step("TimestampConverter$Value", **keys)), [message((scalar("string"), it)) for it in texts]
    inputs: list[Typed] = [
        *((scalar("int64"), number) for number in (1706933106, -1706933106789, 2**62)),
        (scalar("string", default="1970"), "2024"),
        (scalar("int64", True), None),
        (scalar("int32"), 5),
        (logical("int32", "Date"), -3),
        (logical("int32", "Time"), 14706789),
        (logical("int64", "Timestamp"), -1500),
    ]
    for target in ("string", "unix", "Date", "Time", "Timestamp"):
        for unit in ("seconds", "milliseconds", "microseconds", "nanoseconds"):
            keys = {"field": "f", "target_type": target, "unix_precision": unit, "format": "yyyy"}
            yield config(step("TimestampConverter$Value", **keys)), [field(it) for it in inputs]
