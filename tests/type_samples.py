"""Values of every type, with what each is published as."""

from dataclasses import dataclass
from typing import Any

DECLARATIONS = """
    create extension hstore; create extension citext; create extension ltree;
    create type mood as enum ('new', 'on hold', '2nd-try', 'NULL');
    create type pair as (x int, y text);
    create type textrange as range (subtype = text, collation = "C");
    create domain price as numeric(6,2);
    create domain net_price as price;
    create domain day as date;
"""


@dataclass
class Sample:
    literal: str
    published: Any
    clamped: bool = False


def clamped(literal, published):
    return Sample(literal, published, clamped=True)


def same(*literals):
    return [Sample(literal, literal) for literal in literals]


def numbers(*values):
    return [Sample(str(value), value) for value in values]


FIRST, LAST = "0001-01-01T00:00:00.000000", "9999-12-31T23:59:59.999999"
NOT_FINITE = same("NaN", "Infinity", "-Infinity")

# A plain string stands for a value that is published as the database's own text.
SAMPLES = {
    "boolean": [Sample("true", True), Sample("false", False)],
    "smallint": numbers(0, -32768, 32767),
    "integer": numbers(-1, -(2**31), 2**31 - 1),
    "bigint": numbers(64, -(2**63), 2**63 - 1),
    "oid": numbers(0, 2**32 - 1),
    "real": [*numbers(0.1, -0.0, 3.4028235e38, 1e-45), *NOT_FINITE],
    "double precision": [*numbers(0.1 + 0.2, -0.0, 1.7976931348623157e308, 5e-324), *NOT_FINITE],
    "numeric(9,2)": [Sample("1.5", "1.50"), *same("0.00", "-1.28", "1.28", "-9999999.99"), clamped("NaN", None)],
    "numeric(38,0)": same("9" * 38, "-" + "9" * 38),
    "numeric(38,38)": same("0." + "9" * 38, "-0." + "0" * 37 + "1"),
    "numeric(39,1)": same("9" * 38 + ".9", "NaN"),
    "numeric": [*same("1.50", "-0.000001"), Sample("1e300", "1" + "0" * 300), *NOT_FINITE],
    "money": same("1234567.89", "-0.01", "0.00", "-92233720368547758.08", "92233720368547758.07"),
    "bytea": [Sample("", ""), Sample(r"\x41005cff", "QQBc/w=="), Sample(r"\x220a7f80fe", "Igp/gP4=")],
    "date": [
        *same("2024-02-29", "1582-10-10", "0001-01-01", "9999-12-31"),
        *(clamped(late, "9999-12-31") for late in ("infinity", "10000-01-01", "5874897-12-31")),
        *(clamped(early, "0001-01-01") for early in ("-infinity", "0001-12-31 BC", "4713-01-01 BC")),
    ],
    "time": [
        Sample("04:05:06.5", "04:05:06.500000"),
        *same("00:00:00.000000", "23:59:59.999999"),
        clamped("24:00", "23:59:59.999999"),
    ],
    "timestamp": [
        *same("1969-12-31T23:59:59.500000", FIRST, LAST),
        *(clamped(late, LAST) for late in ("infinity", "294276-12-31 23:59:59.999999")),
        *(clamped(early, FIRST) for early in ("-infinity", "0044-03-15 12:00 BC")),
    ],
    "timestamptz": [
        Sample("2024-02-03 04:05:06+05:45", "2024-02-02T22:20:06.000000Z"),
        *same("1800-01-01T00:00:00.000001Z", FIRST + "Z", LAST + "Z"),
        *(clamped(late, LAST + "Z") for late in ("infinity", "12000-01-01 00:00+00", "9999-12-31 23:00-05")),
        *(clamped(early, FIRST + "Z") for early in ("-infinity", "0044-03-15 12:00+00 BC")),
    ],
    "interval": [
        Sample("1 mon -3 days 00:00:00.000001", "P1M-3DT0.000001S"),
        Sample("30 days", "P30D"),
        Sample("720 hours", "PT720H"),
        Sample("-178000000 years", "P-178000000Y"),
        Sample("-0.5 sec", "PT-0.5S"),
        Sample("0", "PT0S"),
    ],
    "uuid": [Sample("A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")],
    "text": same("", "NULL", "null", "a,b", 'q"\\', " {x} ", "größe 😀 \u2028", "\t\n\r\b\f\x01\x7f"),
    "varchar(5)": ["a b"],
    "char(4)": [Sample("ab", "ab  ")],
    '"char"': ["x", ""],
    "name": ["a name"],
    "json": ['{"b": 1,  "a": [1.10, "\\u00e9"], "b": null}', "null"],
    "jsonb": ['{"b": 1e30, "a": "\\""}', "null"],
    "jsonpath": ["$.a[*] ? (@ > 1)"],
    "xml": ['<a b="c">d, e</a>'],
    "timetz": ["04:05:06.5+05:45", "24:00-15:59"],
    "bit(3)": ["010"],
    "varbit": ["", "10101"],
    "inet": ["192.0.2.1", "2001:db8::1/64"],
    "cidr": ["192.0.2.0/24"],
    "macaddr": ["08:00:2b:01:02:03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "point": ["(0.30000000000000004,NaN)"],
    "line": ["{1,2,3}"],
    "lseg": ["[(0,0),(1,1)]"],
    "box": ["(1,1),(0,0)"],
    "path": ["[(0,0),(1,1)]"],
    "polygon": ["((0,0),(1,1),(1,0))"],
    "circle": ["<(0,0),2>"],
    "tsvector": ["a:1 'b c':2A"],
    "tsquery": ["a & !b"],
    "pg_lsn": ["FFFFFFFF/FFFFFFFF"],
    "tid": ["(4294967295,65535)"],
    "xid": ["4294967295"],
    "xid8": ["18446744073709551615"],
    "cid": ["7"],
    "pg_snapshot": ["10:20:10,14"],
    "txid_snapshot": ["10:20:10,14"],
    "int2vector": ["1 2 3"],
    "oidvector": ["1 2"],
    "aclitem": ["postgres=r/postgres"],
    "refcursor": ["a cursor"],
    "regclass": ["pg_class"],
    "regcollation": ['"C"'],
    "regconfig": ["english"],
    "regdictionary": ["simple"],
    "regnamespace": ["pg_catalog"],
    "regoper": ["||/"],
    "regoperator": ["+(integer,integer)"],
    "regproc": ["now"],
    "regprocedure": ["abs(integer)"],
    "regrole": ["postgres"],
    "regtype": ["integer"],
    "int4range": ["[1,5]", "empty"],
    "int8range": ["(,5)"],
    "numrange": ["[1.50,Infinity)"],
    "daterange": ["[0044-03-15 BC,2024-02-03)"],
    "tsrange": ["[2024-02-03 04:05,infinity)"],
    "tstzrange": ["[2024-02-03 04:05+05:45,)"],
    "int4multirange": ["{[1,3),[5,7)}", "{}"],
    "int8multirange": ["{[1,3)}"],
    "nummultirange": ["{[1.5,3)}"],
    "datemultirange": ["{[2024-02-03,)}"],
    "tsmultirange": ["{[2024-02-03 04:05,)}"],
    "tstzmultirange": ["{[2024-02-03 04:05+01,)}"],
    "mood": same("on hold", "2nd-try", "NULL"),
    "pair": ['(,"")', "(,)", '(1,"a ""b""")'],
    "textrange": ['["a b",c)'],
    "net_price": [Sample("3.1", "3.10"), clamped("NaN", None)],
    "day": [*same("2024-02-03"), clamped("infinity", "9999-12-31")],
    "hstore": ['a=>1, "b c"=>NULL'],
    "citext": same("MiXed"),
    "ltree": same("a.b.c"),
}


def texts(db, query):
    """The rows of a query as the database's own text, in ISO style and UTC."""
    with db.connect() as session:
        return session_texts(pin_text_forms(session), query)


def pin_text_forms(session):
    session.execute(
        "set datestyle = iso; set timezone = utc; set intervalstyle = iso_8601;"
        "set bytea_output = hex; set extra_float_digits = 3"
    )
    return session


def session_texts(session, query, *parameters):
    result = session.execute(query, parameters or None, prepare=False).pgresult
    rows = [[result.get_value(row, column) for column in range(result.nfields)] for row in range(result.ntuples)]
    names = [result.fname(column).decode() for column in range(result.nfields)]
    return [
        {name: None if text is None else text.decode() for name, text in zip(names, row, strict=True)} for row in rows
    ]


def quoted(text):
    return "null" if text is None else "'" + text.replace("'", "''") + "'"
