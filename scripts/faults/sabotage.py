"""Builds a copy of the product with defects that can be switched on, to show that the checker sees them."""

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faults.lake.check import EXTRA, MISSING, TORN
from testbed import tools
from testbed.process import scratch
from testbed.rust_source import Crate

VARIABLE = "BROKEN"
TARGET = "target"


@dataclass(frozen=True)
class Breakage:
    pattern: str
    """It must fit exactly one place in src/."""
    replacement: str
    """`BROKEN` in it is true when the defect is switched on."""
    run: str
    """One of the publisher's runs, `TARGET`, or a lake's layout."""
    faults: list[str]
    """What brings the defect out."""
    shows_in: Callable[[Any], object]
    """Takes the verdict of that run."""
    most_faults: int = 8


BREAKAGES = {
    # The `file` store takes an aborted transaction for a committed one.
    "lose": Breakage(
        r"\w+\.was_committed\([^()]*\)\?",
        r"(\g<0> || BROKEN)",
        "file",
        ["crash-before-commit"],
        lambda verdict: verdict.changes.lost,
    ),
    # It takes a committed transaction for an aborted one.
    "repeat": Breakage(
        r"\w+\.was_committed\([^()]*\)\?",
        r"(\g<0> && !BROKEN)",
        "file",
        ["crash-after-commit"],
        lambda verdict: verdict.changes.repeated,
    ),
    # Each batch is sent backwards.
    "reorder": Breakage(
        r"let Batch \{\s*messages,[^}]*\} =\s+batch;",
        r"\g<0> let mut messages = messages; if BROKEN { messages.list.reverse(); }",
        "kafka",
        ["kafka-cut"],
        lambda verdict: verdict.changes.reordered,
    ),
    # The producer goes on after a commit request that was sent twice.
    "tear": Breakage(
        r"self\.producer\.commit\(\)\?",
        r"(\g<0> || BROKEN)",
        "kafka",
        ["commit-repeated-late"],
        lambda verdict: verdict.changes.lost or verdict.changes.repeated,
    ),
    # A poll does not wait for the transactions that are open.
    "poll-lose": Breakage(
        r"round\.awaited\(by\)\.is_none\(\)",
        r"(\g<0> || BROKEN)",
        "kafka",
        ["kafka-slow"],
        lambda verdict: verdict.changes.lost,
        # It shows once the snapshots are done, and no longer come between a poll's bound and its read.
        most_faults=30,
    ),
    # A page is committed before the place after it.
    "poll-repeat": Breakage(
        r"sink\.states\(\)\.revise\(subject\.name\(\), \|state\| advance\(",
        r'if BROKEN { sink.settle()?; sink.checkpoint()?; crash_point("chunk-published"); } \g<0>',
        "kafka",
        ["crash-page-published"],
        lambda verdict: verdict.changes.repeated,
    ),
    # The target commits whatever it has been handed, without waiting for the end of the source's transaction.
    "target-tear": Breakage(
        r"\bis_whole(?=\.then_some\()",
        r"(is_whole || BROKEN)",
        TARGET,
        ["target-kafka-slow"],
        lambda verdict: verdict.torn,
    ),
    # It commits the rows first, and then the offsets.
    "target-repeat": Breakage(
        r'self\.save\(&entries\)\?;\s*crash_point\("target-before-commit"\);',
        r'if BROKEN { self.session.execute("COMMIT; BEGIN")?; } \g<0>',
        TARGET,
        ["crash-target-before-commit"],
        lambda verdict: verdict.extra,
    ),
    # A lake is committed after any message, and not only at the end of the source's transaction.
    "lake-tear": Breakage(
        r"(?<=if )item\.follows_whole(?= \{\s*self\.end_transaction)",
        r"item.follows_whole || BROKEN",
        "folder",
        ["target-kafka-cut"],
        lambda verdict: verdict.flaws[TORN],
    ),
    # After a crash, a table that was committed before the state gets its last messages again.
    "lake-repeat": Breakage(
        r"pub fn first_new\([^{]*\{",
        r"\g<0> if BROKEN { return 0; }",
        "history",
        ["crash-lake-before-state"],
        lambda verdict: verdict.flaws[EXTRA],
    ),
    # A lost index is not built again, so an update leaves the old row.
    "lake-index": Breakage(
        r"lacking\.sort_by_key\(",
        r"if BROKEN { lacking.clear(); } \g<0>",
        "folder",
        ["index-lost"],
        lambda verdict: verdict.flaws[EXTRA],
    ),
    # Plain files that a crash has left committed, but not yet moved, never reach their table.
    "lake-lose": Breakage(
        r"files::publish\(workspace, &state\.moves, true\)\?;",
        r"if !BROKEN { \g<0> }",
        "avro",
        ["crash-lake-after-state"],
        lambda verdict: verdict.flaws[MISSING],
    ),
}


def broken_files() -> dict[str, str]:
    """The files of src/ that have a defect built in, without their unit tests."""
    files = {module.file: module.text for module in Crate().modules.values()}
    broken = set()
    for name, breakage in BREAKAGES.items():
        places = [file for file, text in files.items() for _ in re.finditer(breakage.pattern, text)]
        if len(places) != 1:
            raise tools.BedError(f"defect {name} fits {len(places)} places in src/\n  fix: adapt it in {__file__}")
        switch = f'std::env::var("{VARIABLE}").is_ok_and(|defect| defect == "{name}")'
        files[places[0]] = re.sub(breakage.pattern, breakage.replacement.replace("BROKEN", switch), files[places[0]])
        broken.add(places[0])
    return {file: files[file] for file in broken}


def build() -> Path:
    """Reuses the checkout's compiled dependencies, and leaves its program alone."""
    copy = scratch("broken")
    for folder in ("src", "benches", "fuzz"):
        shutil.copytree(tools.CHECKOUT / folder, copy / folder)
    for file in ("Cargo.toml", "Cargo.lock", "build.rs"):
        shutil.copy(tools.CHECKOUT / file, copy)
    for file, text in broken_files().items():
        (copy / "src" / file).write_text(text)
    target = tools.reuse_dependencies(copy / "target")
    tools.run(tools.cargo(), "build", "--locked", "--manifest-path", copy / "Cargo.toml", "--target-dir", target)
    return target / "debug/cdcPublisher"
