"""Turns the measurements into the tables and the chart of docs/performance.md."""

import re
from collections.abc import Callable, Mapping, Sequence
from html import escape
from pathlib import Path
from statistics import median

from benchmark.latency import Percentiles
from benchmark.runs import DEBEZIUM, LIMIT, PRODUCT, RECEIVER, Run, Runs

Compared = Mapping[str, tuple[int, Runs]]
"""By title: the rows, and each reader's runs."""


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Leaves out the columns that are empty."""
    kept = [place for place in range(len(head)) if any(row[place] for row in rows)]
    lines = [head, ["---", *["--:"] * (len(head) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line[place] for place in kept)} |" for line in lines)


def rate(rows: int, runs: Sequence[Run]) -> float:
    return median(rows / run.seconds for run in runs)


def spread(rows: int, runs: Sequence[Run]) -> str:
    each = [rows / run.seconds / 1000 for run in runs]
    if len(each) < 2:
        return "".join(f"{only:,.0f}k" for only in each)
    return f"{median(each):,.0f}k ({min(each):,.0f} to {max(each):,.0f})"


def rates(compared: Compared) -> str:
    lines = []
    for title, (rows, runs) in compared.items():
        ours = rate(rows, runs[PRODUCT])
        against = {name: ours / rate(rows, others) for name, others in runs.items()}
        readers = {name: spread(rows, runs.get(name, [])) for name in (PRODUCT, DEBEZIUM, RECEIVER, LIMIT)}
        times = f"**{against[DEBEZIUM]:.1f}**" if DEBEZIUM in runs else ""
        share = f"{against[LIMIT]:.0%}" if LIMIT in runs else ""
        lines.append(
            [title, f"{rows:,}", readers[PRODUCT], readers[DEBEZIUM], times, readers[RECEIVER], readers[LIMIT], share]
        )
    head = ["Rows a second", "Rows", PRODUCT, DEBEZIUM, "Times Debezium", f"`{RECEIVER}`", "The limit", "Of the limit"]
    return table(head, lines)


def costs(compared: Compared) -> str:
    def pair(runs: Runs, value: Callable[[Run], float], form: str, unit: float) -> list[str]:
        ours, *theirs = (median(map(value, runs[name])) / unit for name in (PRODUCT, DEBEZIUM) if name in runs)
        return [form.format(ours), *([form.format(theirs[0]), f"1/{theirs[0] / ours:.0f}"] if theirs else ["", ""])]

    lines = [
        [
            title,
            *pair(runs, lambda run: run.cpu_seconds, "{:.1f}", rows / 1e6),
            *pair(runs, lambda run: run.peak_bytes, "{:,.0f} MB", 1e6),
        ]
        for title, (rows, runs) in compared.items()
    ]
    return table(["Cost", "CPU seconds a million rows", DEBEZIUM, "Share", "Peak memory", DEBEZIUM, "Share"], lines)


def latencies(measured: Mapping[str, Sequence[Percentiles]], title: str = "Commit to consumer, exactly once") -> str:
    def spread(values: Sequence[float]) -> str:
        return f"{median(values):.0f} ms ({min(values):.0f} to {max(values):.0f})"

    lines = [[name, *map(spread, zip(*windows, strict=True))] for name, windows in measured.items()]
    return table([title, "Median", "99th percentile"], lines)


def growth(measured: Mapping[str, tuple[int, Run]], idle: float) -> str:
    lines = [
        [
            title,
            f"{rows / run.seconds / 1000:,.0f}k",
            f"{run.cpu_seconds / rows * 1e6:.1f}",
            f"{run.peak_bytes / 1e6:.0f} MB",
        ]
        for title, (rows, run) in measured.items()
    ]
    head = ["Backlog", "Rows a second", "CPU seconds a million rows", "Peak memory"]
    return f"{table(head, lines)}\n\nAn idle publisher of ten tables uses {idle:.2%} of a core."


def cells(table: str) -> list[list[str]]:
    return [line[2:-2].split(" | ") for line in table.splitlines()]


def with_earlier_rows(new: str, page: Path, titles: Sequence[str]) -> str:
    """Adds to a table the other rows of the page's first table of that kind, in the order of `titles`.

    If the two differ in their readers, the new table stands alone.
    """
    head, _, *rows = cells(new)
    found = re.search(rf"(?m)^\| {re.escape(head[0])} \|.*\n(\|.*\n)+", page.read_text())
    old_head, _, *old_rows = cells(found[0] if found else new)
    if [name for name in old_head if name in head or name != f"`{RECEIVER}`"] != head:
        return new
    if old_head != head:  # Only snapshots were run.
        rows = [[row[head.index(name)] if name in head else "" for name in old_head] for row in rows]
    by_title = {row[0]: row for row in [*old_rows, *rows]}
    return table(old_head, [by_title[title] for title in titles if title in by_title])


def chart(rates: str) -> str:
    """Draws the medians in a table of `rates`."""
    left, width, step = 230, 400, 46
    bars = [(PRODUCT, "#1f6feb"), (DEBEZIUM, "#9aa4af")]
    head, _, *rows = cells(rates)
    compared = {
        row[0]: {name: float(row[head.index(name)].split("k")[0].replace(",", "")) for name, _ in bars if name in head}
        for row in rows
    }
    longest = max(1, *(value for medians in compared.values() for value in medians.values()))
    parts = [f'<text x="{left}" y="22" font-weight="bold">Rows a second into Kafka</text>']
    for place, (title, medians) in enumerate(compared.items()):
        top = 36 + place * step
        parts.append(f'<text x="{left - 10}" y="{top + 22}" text-anchor="end">{escape(title)}</text>')
        for line, (name, colour) in enumerate(bar for bar in bars if bar[0] in medians):
            value = medians[name]
            length, y = value / longest * width, top + line * 18
            parts.append(f'<rect x="{left}" y="{y}" width="{length:.0f}" height="16" fill="{colour}"/>')
            parts.append(f'<text x="{left + length + 6:.0f}" y="{y + 13}">{value:,.0f}k {name}</text>')
    size = f'width="{left + width + 140}" height="{40 + len(compared) * step}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1c2128">'
    return "\n".join([opening, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])


def fill(page: Path, sections: Mapping[str, str]) -> None:
    """Replaces what stands between `<!-- NAME -->` and `<!-- end -->`."""
    text = page.read_text()
    for name, body in sections.items():
        before, _, after = re.split(rf"(?s)(?<=<!-- {name} -->)(.*?)(?=<!-- end -->)", text, maxsplit=1)
        text = f"{before}\n{body}\n{after}"
    page.write_text(text)
