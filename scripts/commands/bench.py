"""Measures the publisher beside Debezium, pg_recvlogical and the server's own limit, and a target beside Debezium's
JDBC sink, PostgreSQL's own subscription, COPY and Iceberg's sink. See docs/performance.md."""

import argparse
import os
import platform
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext

from benchmark import growth, latency, live, mysql, network, poll, questions, report
from benchmark.lake import growth as lake_growth
from benchmark.lake import rates as lake_rates
from benchmark.postgres import KAFKA, POSTGRES, Bench
from benchmark.runs import JAVA_OPTIONS, note
from benchmark.target import backlogs
from benchmark.target import latency as target_latency
from benchmark.target import report as target_report
from benchmark.works import WORKS
from testbed import KafkaCluster, PostgresServer, debezium, tools
from testbed.copies import SUBSCRIBER
from testbed.lake.catalog import ICEBERG
from testbed.process import run_script
from testbed.shared import start_both

TARGET_PARTS = [*backlogs.WORKS, "target-latency", "target-memory"]
LAKE_PARTS = ["lake-rates", "lake-memory", "lake-commits"]
GROUPS = {"target": TARGET_PARTS, "lake": LAKE_PARTS}
PARTS = [*WORKS, "live", "mysql", "poll", "latency", "growth", "questions", *TARGET_PARTS, *LAKE_PARTS, "network"]
PAGE = tools.CHECKOUT / "docs/performance.md"


def positive(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError("must be above 0")
    return float(text)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parts = f"{', '.join(PARTS)} (default: all); target or lake for those that begin so; or micro alone"
    parser.add_argument("parts", nargs="*", metavar="PART", help=parts)
    parser.add_argument("--runs", type=int, choices=range(1, 10), default=3, metavar="N", help="of each (default: 3)")
    parser.add_argument("--scale", type=positive, default=1, help="multiplies all row counts and times (default: 1)")
    parser.add_argument("--no-debezium", action="store_true", help="leave Debezium and the sinks out")
    parser.add_argument("--write", action="store_true", help="also put the results into docs/performance.md")
    options = parser.parse_args()
    options.parts = [part for given in options.parts for part in GROUPS.get(given, [given])]
    if options.parts != ["micro"] and (unknown := set(options.parts) - set(PARTS)):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    options.parts = options.parts or PARTS
    return options


def throughput(bench: Bench, options: argparse.Namespace, seconds: int) -> Iterator[dict[str, str]]:
    """Yields the sections that share one warmed worker, as they are measured."""
    works = [work.scaled(options.scale) for name, work in WORKS.items() if name in options.parts]
    rival = (works or "live" in options.parts) and not options.no_debezium
    with debezium.Connect(bench.kafka, java_options=JAVA_OPTIONS) if rival else nullcontext() as connect:
        if set(options.parts) - {"questions", "network", *TARGET_PARTS, *LAKE_PARTS}:
            bench.warm_up(WORKS["backlog"].scaled(options.scale), connect)
        if "live" in options.parts:
            yield {"live": live.measure(bench, seconds, connect)}
        if compared := {work.title: (work.rows, bench.compare(work, connect)) for work in works}:
            tables = [report.rates(compared), report.costs(compared)]
            if options.write:
                tables = [
                    report.with_earlier_rows(new, PAGE, [work.title for work in WORKS.values()]) for new in tables
                ]
                PAGE.with_suffix(".svg").write_text(report.chart(tables[0]))
            yield {"rates": "\n\n".join([setting(bench, f"Debezium {debezium.VERSION} and the reader"), *tables])}


def of_target(bench: Bench, options: argparse.Namespace, seconds: int) -> Iterator[dict[str, str]]:
    """Yields each section of the page as it is measured."""
    with PostgresServer({**POSTGRES, **SUBSCRIBER, "track_commit_timestamp": "on"}) as server:
        if works := [work.scaled(options.scale) for name, work in backlogs.WORKS.items() if name in options.parts]:
            plugins = {} if options.no_debezium else {"plugin.path": debezium.jdbc_sink_plugins()}
            worker = debezium.Connect(bench.kafka, plugins, source=None, java_options=JAVA_OPTIONS) if plugins else None
            with worker or nullcontext() as connect:
                note("Warming up the broker, and the sink: these runs do not count")
                backlogs.compare(bench, server, works[-1].scaled(0.2), connect, count=1)
                compared = {work.title: (work.rows, backlogs.compare(bench, server, work, connect)) for work in works}
            sink = f"Debezium's JDBC sink {debezium.JDBC_SINK_VERSION} and the target"
            yield {"target": f"{setting(bench, sink)}\n\n{target_report.backlogs(compared)}"}
        if "target-latency" in options.parts:
            measured = target_latency.measure(bench, server, seconds)
            yield {"target_latency": report.latencies(measured, "Commit to the copy's commit")}
        if "target-memory" in options.parts:
            yield {"target_memory": target_report.memory(*backlogs.one_transaction(bench, server, options.scale))}


def setting(bench: Bench, programs: str) -> str:
    runs = f"Medians and ranges of {bench.runs} runs" if bench.runs > 1 else "One run each"
    return (
        f"{runs}. PostgreSQL {bench.postgres.version}, Kafka {tools.KAFKA_VERSION}, "
        f"{programs} share {os.cpu_count()} {platform.machine()} cores."
    )


def on_loopback(bench: Bench, options: argparse.Namespace, found: Callable[..., None]) -> None:
    seconds = max(round(10 * options.scale), 1)
    for section in throughput(bench, options, seconds):
        found(**section)
    if "mysql" in options.parts:
        compared = mysql.compare(bench, mysql.WORK.scaled(options.scale), not options.no_debezium)
        found(mysql=f"{report.rates(compared)}\n\n{report.costs(compared)}")
    if "poll" in options.parts:
        found(poll=f"{setting(bench, 'the script and the publisher')}\n\n{poll.measure(bench, options.scale)}")
    if "latency" in options.parts:
        found(latency=report.latencies(latency.measure(bench, seconds, not options.no_debezium)))
    if "growth" in options.parts:
        idle = growth.idle(bench, 3 * seconds)
        found(growth=report.growth(growth.measure(bench, options.scale), idle))
    if "questions" in options.parts:
        found(questions=questions.measure(bench, options.scale))
    if set(options.parts) & set(TARGET_PARTS):
        for section in of_target(bench, options, seconds):
            found(**section)
    if "lake-rates" in options.parts:
        machine = setting(bench, f"Iceberg's sink {ICEBERG} and the target")
        found(lake=f"{machine}\n\n{lake_rates.measure(bench, options.scale, not options.no_debezium)}")
    if "lake-memory" in options.parts:
        found(lake_memory=lake_growth.memory(bench, options.scale))
    if "lake-commits" in options.parts:
        found(lake_commits=lake_growth.commits(bench, options.scale))


def main() -> int:
    options = arguments()
    if options.parts == ["micro"]:
        return subprocess.call([tools.cargo(), "bench", "--locked", "--bench=micro"], cwd=tools.CHECKOUT)
    binary = tools.build("release")

    def found(**tables: str) -> None:
        print("\n\n".join(tables.values()), end="\n\n", flush=True)
        if options.write:
            report.fill(PAGE, tables)

    if set(options.parts) - {"network"}:
        postgres, kafka = PostgresServer(POSTGRES), KafkaCluster(KAFKA, java_options=["-Xms1g", "-Xmx2g"])
        with closing(postgres), closing(kafka):
            on_loopback(Bench(*start_both(postgres, kafka), binary, options.runs), options, found)
    if "network" in options.parts:
        with network.servers(binary, options.runs) as bench:
            machine = setting(bench, f"Debezium {debezium.VERSION}, the proxy and the reader")
            found(network=f"{machine}\n\n{network.measure(bench, options.scale, not options.no_debezium)}")
    return 0


if __name__ == "__main__":
    run_script(main)
