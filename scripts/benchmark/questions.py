"""How long `explain` takes on a large topic, and `tables` and the console on many tables."""

import time
import urllib.request
from collections.abc import Callable
from statistics import median

from benchmark.postgres import Bench
from benchmark.report import table
from benchmark.runs import note
from benchmark.works import Work
from testbed import tools

TOPIC = Work("", 1_000_000, snapshot=True)
TABLES = Work("", 50_000, tables=5000, snapshot=True)


def _time(ask: Callable[[int], object]) -> str:
    times = []
    for turn in range(7):
        began = time.monotonic()
        ask(turn)
        times.append((time.monotonic() - began) * 1000)
    return f"{median(times):,.0f} ms ({min(times):,.0f} to {max(times):,.0f})"


def _explain(bench: Bench, work: Work) -> list[str]:
    settings = {"reader.mode": "full", "connector.partitions": 12}
    with bench.database(work) as database, bench.publisher(database, "explain", settings) as publisher:
        publisher.catch_up(timeout=900)
        publisher.start()

        def ask(turn: int) -> None:
            answer = publisher.run("explain", "--json", "public.t0", str(1 + turn * work.rows // 7)).json()
            if (answer["verdict"], answer["topic"]["messages"]) != ("equal", 1):
                raise tools.BedError(f"explain has answered {answer}")

        return [f"`explain`, on {work.rows:,} messages in 12 partitions", _time(ask)]


def _many_tables(bench: Bench, work: Work) -> list[list[str]]:
    settings = {"reader.mode": "full", "connector.topic": "{name}.all"}
    with bench.database(work) as database, bench.publisher(database, "tables", settings) as publisher:
        publisher.catch_up(timeout=900)
        publisher.start()
        if len(publisher.run("tables", "--json").json()["tables"]) != work.tables:
            raise tools.BedError("`tables` has left some out")
        lines = [[f"`tables`, on {work.tables:,} tables", _time(lambda _: publisher.run("tables"))]]
        for name, path in (("overview", "summary"), ("list of tables", "tables")):

            def ask(_: int, url: str = f"{publisher.http_url}/console/{path}") -> int:
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
                    return len(answer.read())

            lines.append([f"The console's {name} on those, {ask(0) / 1000:.0f} kB", _time(ask)])
        return lines


def measure(bench: Bench, scale: float) -> str:
    note("Questions")
    many = Work("", TABLES.scaled(scale).rows, tables=max(round(TABLES.tables * scale), 2), snapshot=True)
    return table(["", "Time"], [_explain(bench, TOPIC.scaled(scale)), *_many_tables(bench, many)])
