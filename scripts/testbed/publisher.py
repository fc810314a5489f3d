"""The product, run as its users run it: a settings file in a folder, and commands."""

import copy
import json
import re
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil
import tomli_w

from testbed import tools
from testbed.database import Database
from testbed.kafka import Kafka, Offsets
from testbed.messages import Decoder, Message, in_log_order
from testbed.ports import free_port, is_listening
from testbed.process import DEADLINE, Process, clean_environment, scratch

T = TypeVar("T")
Settings = Mapping[str, Any]

DEFAULTS: Settings = {"reader.mode": "realtime"}
"""Where every publisher of the test bed departs from the product's defaults."""


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    def json(self) -> Any:
        return json.loads(self.stdout)

    def json_lines(self) -> list[Any]:
        return [json.loads(line) for line in self.stdout.split("\n") if line]


class Publisher:
    """A publisher named after its database, with a folder and an HTTP port of its own. Nothing runs until asked."""

    process: Process

    def __init__(
        self, database: Database, kafka: Kafka, settings: Settings | None = None, *, binary: Path | None = None
    ) -> None:
        self.database = database
        self.kafka = kafka
        self.binary = binary or tools.binary()
        if not self.binary.exists():
            raise tools.BedError(f"{self.binary} does not exist\n  fix: cargo build")
        self.folder = scratch("publisher")
        self.config = self.folder / "conf/cdcPublisher.toml"
        self.config.parent.mkdir()
        self.http_port = free_port()
        self.env: dict[str, str] = {}
        self.settings: dict[str, Any] = {}
        self.has_started = False
        self._log = self.folder / "publisher.log"
        self._log.touch()
        self._spawned: list[Process] = []
        self._registry: tuple[Process, int] | None = None
        self._seen: Offsets = {}
        own = {
            "name": database.name,
            "reader.url": database.url,
            "connector.brokers": kafka.brokers,
            "http.listen": f"127.0.0.1:{self.http_port}",
        }
        self.configure({**own, **DEFAULTS})
        self.configure(settings or {})

    def configure(self, settings: Settings) -> Self:
        """Merges settings into the file. An outermost key may be dotted, `reader.keyless`; None removes a key."""
        for path, value in settings.items():
            for key in reversed(path.split(".", 2)):
                value = {key: value}
            _merge(self.settings, value)
        self.config.write_text(tomli_w.dumps(self.settings), encoding="utf-8")
        return self

    @property
    def name(self) -> str:
        return str(self.settings.get("name", self.database.name))

    @property
    def polls(self) -> bool:
        return bool(self.settings.get("reader", {}).get("method") == "poll")

    @property
    def slot(self) -> str:
        return str(self.settings.get("reader", {}).get("slot", f"cdc_{self.name}"))

    @property
    def http_url(self) -> str:
        return f"http://127.0.0.1:{self.http_port}"

    @property
    def state_folder(self) -> Path:
        """Where the checkpoint file, the lock and the control socket are."""
        return self.folder / str(self.settings.get("checkpoint", {}).get("dir", "checkpoint")) / self.name

    def topic(self, table: str) -> str:
        """The default topic of `orders` or `sales.orders`."""
        return f"{self.name}.{table if '.' in table else f'public.{table}'}"

    # Commands

    def command(self, *arguments: str) -> list[str]:
        return [str(self.binary), *arguments, "--config", str(self.config)]

    def run(self, *arguments: str, code: int | None = 0, input: str = "", timeout: float = DEADLINE) -> Result:
        """Runs a command to its end, and fails unless it exits with `code`. None accepts any."""
        __tracebackhide__ = True
        # Files and not pipes take the output: a daemon that kept a pipe open would keep us waiting.
        folder = scratch("command")
        (folder / "in").write_text(input)
        with (folder / "in").open() as stdin, (folder / "out").open("w") as out, (folder / "err").open("w") as err:
            environment = {**clean_environment(), **self.env}
            try:
                exit_code = subprocess.call(
                    self.command(*arguments),
                    stdin=stdin,
                    stdout=out,
                    stderr=err,
                    cwd="/",
                    env=environment,
                    timeout=timeout,
                )
            except subprocess.TimeoutExpired:
                exit_code = None
        stdout, stderr = ((folder / name).read_text("utf-8", "replace") for name in ("out", "err"))
        shutil.rmtree(folder)
        with self._log.open("a", encoding="utf-8") as log:
            log.write(stderr)
        if exit_code is None:
            raise TimeoutError(f"waited {timeout:g} s for `{' '.join(arguments)}` to end; it wrote:\n{stderr[-4000:]}")
        if code is not None and exit_code != code:
            raise tools.BedError(f"`{' '.join(arguments)}` ended with {exit_code}, not {code}:\n{stdout}{stderr}")
        return Result(exit_code, stdout, stderr)

    def spawn(self, *arguments: str) -> Process:
        """Runs any command in the background, with a log of its own."""
        process = Process(self.command(*arguments), self.folder / f"spawned-{len(self._spawned)}.log", env=self.env)
        self._spawned.append(process)
        return process

    def catch_up(self, *arguments: str, code: int | None = 0, timeout: float = DEADLINE) -> Result:
        """Runs `start --until-caught-up`. The first run makes the slot, so changes count from then on."""
        __tracebackhide__ = True
        result = self.run("start", "--until-caught-up", *arguments, code=code, timeout=timeout)
        self.has_started |= result.code == 0
        return result

    # The publisher in the background

    def start(self, *arguments: str, wait: bool = True) -> Self:
        """Runs `start` in the background and, unless told not to, waits until it streams."""
        if self.running:
            raise tools.BedError("this publisher is running; a second instance needs a Publisher of its own")
        earlier = self.walsender() if wait else None
        self.process = Process(self.command("start", *arguments), self._log, env=self.env)
        self._spawned.append(self.process)
        self.has_started = True
        if wait:
            self.wait_until(lambda: self.walsender() not in (None, earlier), "the publisher to stream")
        return self

    @property
    def running(self) -> bool:
        return hasattr(self, "process") and self.process.running

    def stop(self, how: signal.Signals = signal.SIGTERM, timeout: float = DEADLINE) -> None:
        """Sends a signal, and fails unless the publisher then exits with 0."""
        self.process.signal(how)
        self.process.finish(timeout)

    def kill(self) -> None:
        """SIGKILL. Fails if the publisher has already ended by itself."""
        if not self.running:
            raise tools.BedError(f"the publisher had already ended with {self.wait()}:\n{self.process.log[-4000:]}")
        self.process.kill()

    def freeze(self) -> None:
        self.process.freeze()

    def thaw(self) -> None:
        self.process.thaw()

    def wait(self, timeout: float = DEADLINE) -> int:
        """Waits until the publisher ends by itself, and returns its exit code."""
        return self.process.wait(timeout)

    @property
    def log(self) -> str:
        """The standard error of every `start` and `run` so far. `process.log` begins at the latest `start`."""
        return self._log.read_text("utf-8", "replace")

    def walsender(self) -> int | None:
        """The process id of the server's backend that streams from the slot, if one does. A publisher that polls has
        none, so its starts are counted instead."""
        if self.polls:
            return self.log.count("streaming database") or None
        rows = self.database.admin(
            "select pid from pg_replication_slots join pg_stat_replication on pid = active_pid"
            " where slot_name = %s and state in ('catchup', 'streaming')",
            self.slot,
        )
        return int(rows[0][0]) if rows else None

    def wait_until(self, condition: Callable[[], T | None], what: str, timeout: float = DEADLINE) -> T:
        """Waits, and fails at once if the publisher ends."""
        return self.process.wait_until(condition, what, timeout)

    def wait_for_log(self, pattern: str, timeout: float = DEADLINE) -> re.Match[str]:
        return self.wait_until(lambda: re.search(pattern, self.process.log), f"/{pattern}/ in the log", timeout)

    def wait_confirmed(self, timeout: float = DEADLINE) -> None:
        """Waits until the slot has passed all that is committed now. An idle publisher takes some seconds over that."""
        lsn = self.database.value("select pg_current_wal_flush_lsn()::text")
        query = "select 1 from pg_replication_slots where slot_name = %s and confirmed_flush_lsn >= %s::pg_lsn"
        self.wait_until(lambda: self.database.sql(query, self.slot, lsn), f"the slot to reach {lsn}", timeout)

    def wait_for_messages(self, count: int, *topics: str, timeout: float = DEADLINE) -> list[Message]:
        """Waits until there are at least so many messages, and returns them all."""

        def enough() -> list[Message] | None:
            messages = self.messages(*topics, settle=False)
            return messages if len(messages) >= count else None

        return self.wait_until(enough, f"{count} messages", timeout)

    # What it published

    def topics(self) -> list[str]:
        """Its topics: those that begin with its name, which leaves out the checkpoint's."""
        return list(self.kafka.topics(self.name))

    def scan(self, *topics: str, settle: bool = True, start: Offsets | None = None) -> Iterator[Message]:
        """The committed messages of these topics, or of all its own, decoded. See `Kafka.scan`."""
        records = self.kafka.scan(*(topics or self.topics()), settle=settle, start=start)
        return map(Decoder(self.registry_url).decode, records)

    def messages(self, *topics: str, settle: bool = True) -> list[Message]:
        """What `scan` gives, in the order of the database's log."""
        return in_log_order(self.scan(*topics, settle=settle))

    def new_messages(self) -> list[Message]:
        """The messages that no earlier call of this returned."""
        messages = in_log_order(self.scan(start=dict(self._seen)))
        self._seen.update({(message.topic, message.partition): message.offset + 1 for message in messages})
        return messages

    def registry_url(self) -> str:
        """The outside registry if one is set, else the running publisher's, else that of a `registry` command."""
        if outside := self.settings.get("registry", {}).get("url"):
            return str(outside)
        if self.running and is_listening(self.http_port):
            return self.http_url
        if not self._registry or not self._registry[0].running:
            port = free_port()
            self._registry = self.spawn("registry", "--set", f"http.listen=127.0.0.1:{port}"), port
            self._registry[0].wait_until(lambda: is_listening(port), "the registry to listen")
        return f"http://127.0.0.1:{self._registry[1]}"

    def close(self) -> None:
        """Ends all that it started, daemons too: those are known by this folder's path in their arguments."""
        for process in self._spawned:
            process.close()
        for daemon in psutil.process_iter():
            with suppress(psutil.Error):
                if daemon.name() == self.binary.name and any(f"{self.folder}/" in part for part in daemon.cmdline()):
                    daemon.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _merge(into: dict[str, Any], settings: Settings) -> None:
    for key, value in settings.items():
        if value is None:
            into.pop(key, None)
        elif isinstance(value, Mapping):
            if not isinstance(into.get(key), dict):
                into[key] = {}
            _merge(into[key], value)
        else:
            into[key] = copy.deepcopy(value)
