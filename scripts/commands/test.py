"""Runs every check and test. Any other arguments go to pytest, which then runs alone, after a build."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from testbed import apicurio, kafka_managed, mysql_server, odbc, releases, shared, tools
from testbed.lake import catalog, engines
from testbed.process import run_script

WORKERS = 4
"""Tests spend much of their time waiting for servers, so four at once suit even two cores."""


def _shell_scripts() -> list[str]:
    files = (path for folder in ("scripts", ".ci", "conf", "fuzz") for path in sorted(Path(folder).rglob("*")))
    starts = (b"#!/usr/bin/env bash", b"#!/bin/bash", b"#!/bin/sh")
    return [str(file) for file in files if file.is_file() and file.read_bytes().startswith(starts)]


def _cargo_with_linters() -> str:
    cargo = tools.cargo()
    for command, component in [("fmt", "rustfmt"), ("clippy", "clippy")]:
        if subprocess.run([cargo, command, "--version"], capture_output=True).returncode != 0:
            rustup = shutil.which("rustup", path=Path(cargo).parent)
            if not rustup:
                raise tools.BedError(f"cargo {command} is missing\n  fix: install your system's {component} package")
            tools.run(rustup, "component", "add", component)
    return cargo


def _checks() -> dict[str, list[str]]:
    cargo = _cargo_with_linters()
    return {
        "cargo fmt": [cargo, "fmt", "--all", "--check"],
        "shellcheck": [tools.program("shellcheck", fedora="ShellCheck"), *_shell_scripts()],
        "ruff check": [sys.executable, "-m", "ruff", "check"],
        "ruff format": [sys.executable, "-m", "ruff", "format", "--check", "scripts", "tests"],
        "mypy": [sys.executable, "-m", "mypy", "--strict"],
        "clippy": [cargo, "clippy", "--locked", "--all-targets", "--", "-D", "warnings"],
        "cargo test": [cargo, "test", "--locked", "--quiet"],
    }


def _install_for_all_tests() -> None:
    """What only some tests need, so that no deadline runs during an install."""
    for version in ("14.1", "17.4", "18"):
        tools.postgres(version)
    for version in ("8.0.19", "8.4"):
        tools.mysql(version)
    for program in ("curl", "git", "openssl"):
        tools.program(program)
    tools.avro()
    tools.from_conda("minio-server")
    tools.chromium()
    tools.pgbouncer()
    apicurio.jar()
    catalog.class_path()
    engines.install()
    odbc.install()
    kafka_managed.policy_classes()
    mysql_server.mariadb_plugins()
    for version in releases.COMMITS:
        releases.binary(version)


def _passes(command: list[str]) -> bool:
    with subprocess.Popen(command) as step:
        try:
            return step.wait() == 0
        except KeyboardInterrupt:
            step.send_signal(signal.SIGINT)
            step.wait()
            raise


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/test", description=__doc__, allow_abbrev=False)
    parser.add_argument("--postgres", metavar="VERSION", help="PostgreSQL of this version, such as 14, 18 or 17.4")
    parser.add_argument("--mysql", metavar="VERSION", help="MySQL of this version, such as 8.4, in place of MariaDB")
    options, for_pytest = parser.parse_known_args()
    os.chdir(tools.CHECKOUT)
    if options.postgres:
        os.environ["TESTBED_POSTGRES"] = options.postgres
        os.environ.pop(shared.VARIABLE, None)
    if options.mysql:
        os.environ["TESTBED_MYSQL"] = options.mysql
        tools.mysql(options.mysql)
    tools.mariadb()
    tools.postgres()
    tools.kafka()

    pytest = [sys.executable, "-m", "pytest"]
    if for_pytest:
        tools.build()
        return 0 if _passes([*pytest, *for_pytest]) else 1

    steps = {**_checks(), "pytest": [*pytest, f"--numprocesses={WORKERS}", "--dist=worksteal", "--durations=10"]}
    tools.build()
    _install_for_all_tests()
    outcomes = []
    for name, command in steps.items():
        print(f"\n== {name}", flush=True)
        began = time.monotonic()
        outcomes.append((name, _passes(command), time.monotonic() - began))
    print()
    for name, passed, seconds in outcomes:
        print(f"{name:<12} {'ok' if passed else 'FAILED':<7}{seconds:5.0f} s")
    return 0 if all(passed for _, passed, _ in outcomes) else 1


if __name__ == "__main__":
    run_script(main)
