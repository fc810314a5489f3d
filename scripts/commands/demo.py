"""Starts PostgreSQL and Kafka, publishes a small shop's changes, and then kills the publisher under load to count
what is lost or repeated. At last a second database follows the first, through kills of its own service,
and so does a lake, which DuckDB queries. Everything that it starts is gone when it ends."""

import argparse
import json
import os
import shlex
import shutil
import sys
import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest

from testbed import KafkaCluster, Message, PostgresServer, Process, Publisher, tools, wait_until
from testbed.lake.readers import LakeTable, duckdb_connect
from testbed.lake.target import LakeTarget
from testbed.messages import plain
from testbed.pgbench import wait_for_progress
from testbed.process import leave_running, run_script, scratch
from testbed.shared import start_both
from testbed.tally import Tally, tally
from testbed.target import Target

SHOP = """
    create table products (id int primary key, name text, price numeric(8,2), stock int);
    create table orders (id serial primary key, product int, quantity int, state text default 'new');
    alter table orders replica identity full;
"""

# What each step shows, its statements, and how many messages they make.
TOUR = [
    ("A new row", ["insert into products values (1, 'teapot', 24.50, 10)"], 1),
    (
        "One transaction over two tables: each has its own topic",
        [
            "begin",
            "insert into orders (product, quantity) values (1, 2)",
            "update products set stock = stock - 2 where id = 1",
            "commit",
        ],
        2,
    ),
    ("The row before and after, since orders has REPLICA IDENTITY FULL", ["update orders set state = 'shipped'"], 1),
    ("Work that is rolled back is never seen", ["begin", "delete from products", "rollback"], 0),
    (
        "A new column brings a new Avro schema, with no restart",
        ["alter table products add launched date", "insert into products values (2, 'kettle', 39.90, 5, '2025-03-01')"],
        1,
    ),
    ("A delete", ["delete from orders where id = 1"], 1),
]

SALE = """
    begin;
    insert into orders (product, quantity) values (1, 1);
    update products set stock = stock - 1 where id = 1;
    commit;
"""
TEAPOTS = "select stock + (select coalesce(sum(quantity), 0) from orders where product = 1) from products where id = 1"

REVENUE = """
    select name, price, count(*) as orders, sum(quantity * price) as revenue
    from {orders} as o
    join {products} as p on p.id = o.product
    group by name, price order by name
"""

KILLS = 3
BOLD, DIM, RED, GREEN, CYAN = "1", "2", "1;31", "1;32", "36"


def paint(style: str, text: str) -> str:
    return f"\033[{style}m{text}\033[0m" if sys.stdout.isatty() and not os.environ.get("NO_COLOR") else text


def say(text: str = "") -> None:
    print(text, flush=True)


def pause() -> None:
    """Gives someone who is watching the time to read."""
    if sys.stdout.isatty():
        time.sleep(1.5)


def side_by_side(statements: list[str], messages: list[Message]) -> None:
    columns = min(shutil.get_terminal_size((130, 24)).columns, 140)
    width = max(columns * 2 // 5 - 4, 20)
    left = [line for text in statements for line in textwrap.wrap(f"{text};", width, subsequent_indent="  ")]
    right = [] if messages else [paint(DIM, "no message")]
    for message in messages:
        key = (message.raw_key or b"").decode()
        right.append(f"{paint(GREEN, message.value['op'])}  {message.topic}  key {key}")
        for image in ("before", "after"):
            if message.value[image]:
                row = f"  {image:<6} {json.dumps(plain(message.value[image]))}"
                right += textwrap.wrap(row, max(columns - width - 6, 30), subsequent_indent=" " * 10)
    for sql, published in zip_longest(left, right, fillvalue=""):
        say(f"  {paint(CYAN, sql.ljust(width))} {paint(DIM, '│')} {published}".rstrip())


def tour(publisher: Publisher) -> None:
    shown = 0
    for title, statements, count in TOUR:
        for statement in statements:
            publisher.database.sql(statement)
        messages = publisher.wait_for_messages(shown + count)[shown:]
        say(f"\n{paint(BOLD, title)}")
        side_by_side(statements, messages)
        if len(messages) != count:
            raise tools.BedError(f"these statements should have made {count} messages")
        shown += count
        pause()


@contextmanager
def under_load(publisher: Publisher, statements: str) -> Iterator[None]:
    database, script = publisher.database, publisher.folder / "orders.sql"
    script.write_text(statements)
    pgbench = [database.server.program("pgbench"), "--no-vacuum", "--rate=500", "--time=3600", f"--file={script}"]
    with Process([*map(str, pgbench), database.url], publisher.folder / "pgbench.log"):
        yield
    sessions = "select count(*) from pg_stat_activity where application_name = 'pgbench'"
    wait_until(lambda: database.value(sessions) == 0, "the orders to end")


def show_settings(title: str, service: Publisher) -> None:
    say(f"\n{paint(BOLD, title)}")
    settings = service.config.read_text().replace(service.database.password, "***")
    say(paint(DIM, textwrap.indent(settings.strip(), "  ")))


def kill_and_restart(service: Publisher, counted: str, doing: str) -> None:
    service.kill()
    orders = service.database.value("select count(*) from orders")
    killed = time.monotonic()
    print(f"  {orders:>7,} {counted}  {paint(RED, 'kill -9')} {service.process.pid} ... ", end="", flush=True)
    service.start()
    say(f"started again, and {doing} after {time.monotonic() - killed:.1f} s")


def crash(publisher: Publisher) -> Tally:
    say(f"\n{paint(BOLD, 'Now orders pour in, and the publisher is killed in the middle of its work')}")
    database = publisher.database
    topic = publisher.topic("orders")
    start = publisher.kafka.end_offsets([topic])
    with under_load(publisher, "insert into orders (product, quantity) select 2, n from generate_series(1, 5) n;"):
        for _ in range(KILLS):
            wait_for_progress(publisher)
            time.sleep(1.5)
            kill_and_restart(publisher, "orders", "streaming")
        wait_for_progress(publisher)
    publisher.wait_confirmed()

    say("  Reading the topic with Confluent's Avro deserializer, and comparing it with the table ...")
    made = (number for (number,) in database.sql("select id from orders order by id"))
    return tally(made, ((order.partition, order.value["after"]["id"]) for order in publisher.scan(topic, start=start)))


def follow(publisher: Publisher, target: Target) -> bool:
    """Returns whether the copy has only ever shown whole sales, and equals the source in the end."""
    show_settings("A second database follows the first: cdcPublisher start again, with these settings", target)
    source, copy = publisher.database, target.database

    def is_equal() -> bool:
        tables = ("products", "orders")
        return all(target.has_table(it) and target.rows(it) == source.sql(f"table {it} order by 1") for it in tables)

    target.start().wait_until(is_equal, "the copy to catch up")
    say("\n  Each sale adds an order and lowers the stock. A reader of the copy must never see one without the other.")
    teapots, seen = source.value(TEAPOTS), []
    with under_load(publisher, SALE):
        for _ in range(KILLS):
            until = time.monotonic() + 1.5
            while time.monotonic() < until:
                seen.append(copy.value(TEAPOTS))
                time.sleep(0.005)
            kill_and_restart(target, "copied", "applying")
    target.wait_until(is_equal, "the copy to equal the source")
    torn, orders = sum(count != teapots for count in seen), copy.value("select count(*) from orders")
    result = f"{len(seen):,} reads of the copy: {torn:,} saw half a sale. Its {orders:,} orders equal the source's"
    say(f"\n  {paint(RED if torn else GREEN, result)}")
    return not torn


def query_lake(lake: LakeTarget, url: str) -> bool:
    """Returns whether DuckDB gets the same answers from the lake as PostgreSQL gives."""
    show_settings("A lake of Iceberg tables follows too. It needs only a folder", lake)
    source, tables = lake.database, {name: LakeTable(f"{url}/public/{name}") for name in ("orders", "products")}
    query = REVENUE.format(**{name: f"iceberg_scan('{table.path}')" for name, table in tables.items()})
    change = "update products set price = 19.90 where id = 1; delete from orders where id % 2 = 0"
    is_equal = True
    with duckdb_connect(tables["orders"]) as duckdb:
        for title, statements in [("DuckDB asks the lake:", None), ("And again, after this at the source:", change)]:
            say(f"\n  {title}\n{paint(CYAN, textwrap.indent(textwrap.dedent(statements or query).strip(), '    '))}")
            if statements:
                source.sql(statements)
            lake.source.wait_confirmed()
            lake.catch_up()
            answer = duckdb.sql(query)
            say(textwrap.indent(str(answer).rstrip(), "    "))
            is_equal &= answer.fetchall() == source.sql(REVENUE.format(orders="orders", products="products"))
            pause()
    say(f"\n  {paint(GREEN, 'PostgreSQL gives the same answers') if is_equal else paint(RED, 'PostgreSQL disagrees')}")
    return is_equal


def explain_how_to_connect(publisher: Publisher, target: Target, lake: str, keeper: int) -> None:
    database = publisher.database
    say(f"\n{paint(BOLD, 'Everything is still running')}")
    for purpose, how in {
        "Make changes": shlex.join([str(database.server.program("psql")), database.url]),
        "Read the copy": shlex.join([str(database.server.program("psql")), target.copy.url]),
        "The lake": lake,
        "Read messages": shlex.join(publisher.command("consume")),
        "Statistics": shlex.join(publisher.command("stats")),
        "Kafka": f"bootstrap.servers={','.join(publisher.kafka.brokers)} isolation.level=read_committed",
        "Page, registry": publisher.http_url,
        "Stop and remove": f"kill {keeper}",
    }.items():
        say(f"  {purpose:<16} {how}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--keep", action="store_true", help="leave everything running, and print how to connect")
    options = parser.parse_args()

    tools.build()
    say(paint(BOLD, "Starting PostgreSQL and Kafka"))
    postgres, kafka = start_both(PostgresServer(), KafkaCluster())
    say(f"  PostgreSQL {postgres.version} on port {postgres.port}, Kafka {tools.KAFKA_VERSION} on {kafka.brokers[0]}")
    database = postgres.create_database("shop")
    database.sql(SHOP)

    publisher = Publisher(database, kafka)
    show_settings("Running cdcPublisher start, with these settings", publisher)
    publisher.start()
    pause()

    tour(publisher)
    result = crash(publisher)
    say(f"\n  {paint(GREEN if result.is_exact else RED, str(result))}")
    pause()
    target = Target(publisher, postgres.create_database("warehouse"), kafka)
    is_whole = follow(publisher, target)
    pause()
    url = f"file://{scratch('lake')}"
    lake = LakeTarget(publisher, {"target.url": url, "target.commit_every": "5s"})
    is_equal = query_lake(lake, url)
    if options.keep:
        lake.start()
        explain_how_to_connect(publisher, target, url, leave_running())
    else:
        target.stop()
        publisher.stop()
        say(paint(DIM, "\nStopping the servers. To try things yourself: scripts/demo --keep"))
    return 0 if result.is_exact and is_whole and is_equal else 1


if __name__ == "__main__":
    run_script(main)
