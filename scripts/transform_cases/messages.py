"""Messages as Connect's JSON converter writes them."""

import base64
import json
from typing import Any

Json = dict[str, Any]
Message = dict[str, Any]
Typed = tuple[Json, Any]
"""A schema and its payload."""


def scalar(kind: str, optional: bool = False, **more: Any) -> Json:
    return {"type": kind, "optional": optional, **more}


def logical(kind: str, name: str, **more: Any) -> Json:
    return scalar(kind, name=name if "." in name else f"org.apache.kafka.connect.data.{name}", version=1, **more)


def decimal(unscaled: int, scale: int) -> Typed:
    digits = unscaled.to_bytes((unscaled + (unscaled < 0)).bit_length() // 8 + 1, signed=True)
    return logical("bytes", "Decimal", parameters={"scale": str(scale)}), base64.b64encode(digits).decode()


def struct(fields: dict[str, Typed], optional: bool = False, **more: Any) -> Typed:
    schemas = [{**schema, "field": name} for name, (schema, _) in fields.items()]
    return {"type": "struct", "fields": schemas, "optional": optional, **more}, {k: v for k, (_, v) in fields.items()}


def null(typed: Typed) -> Typed:
    return {**typed[0], "optional": True}, None


def message(value: Typed | None, key: Typed | None = None, *, schemas: bool = True, **more: Any) -> Message:
    def text(part: Typed | None) -> str | None:
        return part and json.dumps({"schema": part[0], "payload": part[1]} if schemas else part[1])

    usual = {"topic": "shop.public.orders", "timestamp": 1735689599999, "headers": [], "schemas": schemas}
    return {**usual, "key": text(key), "value": text(value), **more}


KEY = struct({"id": (scalar("int32"), 7), "at": (scalar("int64"), 86400001)}, name="shop.public.orders.Key")
PLACE = struct({"x": (scalar("double"), 1.5), "y": (scalar("int16", True), None)})
ADDRESS = struct({"city": (scalar("string", default="Oslo"), "Köln"), "geo": PLACE, "a.b": (scalar("int8"), 1)}, True)
FIELDS: dict[str, Typed] = {
    "id": (scalar("int32"), 7),
    "name": (scalar("string", True, doc="Who"), 'A "b"\n😀'),
    "note": (scalar("string", True), None),
    "qty": (scalar("int16", default=1), 300),
    "paid": (scalar("boolean"), True),
    "ratio": (scalar("float"), 0.1),
    "price": decimal(-12345, 2),
    "raw": (scalar("bytes"), "AP8="),
    "day": (logical("int32", "Date"), 19756),
    "at": (logical("int64", "Timestamp"), 1706933106789),
    "micros": (logical("int64", "io.debezium.time.MicroTimestamp"), 1706933106789012),
    "zoned": (logical("string", "io.debezium.time.ZonedTimestamp"), "2024-02-03T04:05:06.780Z"),
    "tags": (scalar("array", items=scalar("string", True)), ["a", None]),
    "address": ADDRESS,
    "former": null(ADDRESS),
}
ROW = struct(FIELDS, True, name="shop.public.orders.Value", version=2, doc="An order", parameters={"owner": "sales"})
MAPS = struct(
    {
        "id": (scalar("int32"), 7),
        "labels": (scalar("map", keys=scalar("string"), values=scalar("int32")), {"a": 1}),
        "sparse": (scalar("map", keys=scalar("int16"), values=scalar("double")), [[1, 1.5], [3, 2.0]]),
    }
)
HEADERS = [["trace", "t1"], ["kept", "k"], ["trace", "t2"]]

ROWS = [
    message(ROW, KEY, headers=HEADERS),
    message(ROW, KEY, schemas=False, topic="other"),
    message(MAPS, (scalar("string", True), "7"), timestamp=None),
    message((scalar("int64"), 1706933106789), None, timestamp=0),
    message(None, KEY, headers=[["gone", "yes"]]),
    message(null(ROW), KEY),
]


def envelope(op: str, before: bool, after: bool) -> Message:
    flat = struct({k: v for k, v in FIELDS.items() if k not in ("address", "former")}, True, name="shop.orders.Value")
    block = {"connector": "postgresql", "db": "shop", "schema": "public", "table": "orders"}
    source = {name: (scalar("string"), text) for name, text in block.items()} | {"ts_ms": (scalar("int64"), 5)}
    fields = {
        "before": flat if before else null(flat),
        "after": flat if after else null(flat),
        "source": struct(source, name="io.debezium.connector.postgresql.Source"),
        "op": (scalar("string"), op),
        "ts_ms": (scalar("int64", True), 6),
    }
    return message(struct(fields, name="shop.public.orders.Envelope", version=2), KEY)


CHANGES = [
    envelope("r", False, True),
    envelope("u", True, True),
    envelope("d", True, False),
    envelope("t", False, False),
    message(None, KEY),
    message(ROW, KEY),
]

TEXTS = [
    "12",
    "+7",
    "-129",
    " 5",
    "1.5",
    "1e3",
    " 2.5f ",
    "0x10",
    "",
    "TRUE",
    "yes",
    "NaN",
    "-Infinity",
    "inf",
    "1" * 19,
]
SCALARS: list[Typed] = [
    *((scalar("int64"), number) for number in (0, -1, 200, 70000, 2**31, 2**53 + 1, -(2**63))),
    *((scalar("double"), number) for number in (0.5, -1.9, 300.7, 1e10, -1e300, 1e-5, 123456789.125)),
    *((scalar("float"), number) for number in (0.1, -40000.5, 3e9)),
    *((scalar("string"), text) for text in TEXTS),
    *(decimal(*number) for number in [(0, 3), (1, 9), (-30099, 2), (10**25 + 1, 1), (50, 2)]),
    *((logical("int64", "Timestamp"), millis) for millis in (1706933106789, 1706918400000, 5000, -86400001)),
    *((logical("int32", "Date"), days) for days in (19756, 0, -1)),
    (logical("int32", "Time"), 14706789),
    (scalar("boolean"), False),
    (scalar("boolean", default=True), True),
    (scalar("int8", default=-3), 4),
    (scalar("bytes"), "AP8="),
    (scalar("array", items=scalar("int8")), [1]),
    (scalar("int32", True), None),
]


def field(typed: Typed, schemas: bool = True) -> Message:
    return message(struct({"f": typed}), schemas=schemas)
