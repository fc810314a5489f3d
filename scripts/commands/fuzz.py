"""Fuzzes the publisher's own parsers with libFuzzer, one target after another. What it learns is kept in
target/fuzz/corpus for the next run, and an input that fails in target/fuzz/findings."""

import argparse
import os
import re
import subprocess
from pathlib import Path

from testbed import tools
from testbed.process import run_script

TARGETS = ["protocol", "pgoutput", "value", "checkpoint", "jaas", "jks"]
FOLDER = tools.CHECKOUT / "target/fuzz"
COVERAGE = ["level=4", "inline-8bit-counters", "pc-table", "trace-compares"]


def build() -> Path:
    """With the instrumentation that `cargo fuzz` asks for, which stable Rust has too."""
    flags = ["--cfg=fuzzing", "-Cpasses=sancov-module", *(f"-Cllvm-args=-sanitizer-coverage-{one}" for one in COVERAGE)]
    # Naming the target keeps the flags from build scripts.
    host = tools.rust_host()
    arguments = ["--manifest-path=fuzz/Cargo.toml", f"--target={host}", f"--target-dir={FOLDER}"]
    tools.run_cargo("build", *arguments, RUSTFLAGS=" ".join(flags))
    return FOLDER / host / "debug/cdc-fuzz"


def fuzz(program: Path, target: str, seconds: int) -> bool:
    corpus, seeds = FOLDER / "corpus" / target, tools.CHECKOUT / "fuzz/seeds" / target
    for folder in (corpus, FOLDER / "findings"):
        folder.mkdir(parents=True, exist_ok=True)
    options = [
        f"-max_total_time={seconds}",
        "-timeout=60",
        "-max_len=1024",
        f"-artifact_prefix={FOLDER}/findings/{target}-",
    ]
    command = [str(program), *options, str(corpus), *([str(seeds)] if seeds.exists() else [])]
    done = subprocess.run(command, env={**os.environ, "FUZZ_TARGET": target}, capture_output=True, errors="replace")
    figures = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", done.stderr)
    if done.returncode != 0 or not figures:
        print(f"{done.stderr[-3000:]}\n{target}: FAILED. To repeat it: FUZZ_TARGET={target} {program} FILE", flush=True)
        return False
    print(f"{target}: nothing found in {int(figures[1]):,} inputs, which reached {figures[2]} edges", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)} (default: all)")
    parser.add_argument("--seconds", type=int, default=600, help="for each target (default: 600)")
    options = parser.parse_args()
    if options.seconds < 1 or set(options.targets) - set(TARGETS):
        parser.error(f"give at least a second, and targets of {', '.join(TARGETS)}")

    program = build()
    os.nice(19)
    outcomes = [fuzz(program, target, options.seconds) for target in options.targets or TARGETS]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    run_script(main)
