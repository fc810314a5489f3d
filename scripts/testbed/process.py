"""Child processes, scratch folders and waits.

Invariant: every process and folder made here is known to the janitor, so none outlives this program unasked.
"""

import atexit
import functools
import os
import pwd
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, Self, TypeVar

import psutil

from testbed.tools import BedError

T = TypeVar("T")

DEADLINE = 60.0
"""Seconds after which a wait fails. Only a failing test waits this long, so it is generous."""


OWN_SETTINGS = ("CDC_", "PG", "RUST_LOG", "AWS_", "HADOOP_")


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = DEADLINE) -> T:
    """Returns the first true value of `condition`. `what` completes the words "waited for"."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def run_script(main: Callable[[], int]) -> NoReturn:
    """Runs a script so that SIGTERM and SIGHUP unwind it as Ctrl-C does, and its own failures print no traceback."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
    except (BedError, TimeoutError) as failure:
        sys.exit(f"error: {failure}")


class _Janitor:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="cdc-testbed-"))
        self.folder.chmod(0o711)
        self._process = subprocess.Popen(
            [sys.executable, "-I", Path(__file__).with_name("janitor.py"), self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            bufsize=0,
            start_new_session=True,
        )
        atexit.register(self._process.communicate)

    def tell(self, line: str) -> None:
        assert self._process.stdin
        self._process.stdin.write(f"{line}\n".encode())

    def keep(self) -> int:
        self.tell("keep")
        atexit.unregister(self._process.communicate)
        return self._process.pid


_janitor = functools.cache(_Janitor)


def leave_running() -> int:
    """Lets all that runs now outlive this program. SIGTERM to the process returned ends it, and removes its folders."""
    return _janitor().keep()


def scratch(prefix: str) -> Path:
    """A new folder, removed when this program ends. Its path is short enough to hold a Unix socket."""
    return Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=_janitor().folder))


def unprivileged() -> pwd.struct_passwd | None:
    """The account for programs that refuse to run as root, or None if we are not root."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None


def clean_environment() -> dict[str, str]:
    """Our environment without the variables through which the caller's own settings would reach a test."""
    return {name: value for name, value in os.environ.items() if not name.startswith(OWN_SETTINGS)}


class Process:
    """A program in the background, whose output is appended to a log file."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        *,
        env: Mapping[str, str] | None = None,
        account: pwd.struct_passwd | None = None,
        ending: signal.Signals = signal.SIGKILL,
    ) -> None:
        self.name = Path(command[0]).name
        self._log = log
        self._ending = ending
        identity: dict[str, Any] = (
            {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []} if account else {}
        )
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                env={**clean_environment(), **(env or {})},
                start_new_session=True,
                **identity,
            )
        self.pid = self._child.pid
        _janitor().tell(f"+{self.pid} {ending.value}")

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    @property
    def log(self) -> str:
        """What this process has written, without what earlier ones left in the same file."""
        with self._log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def peak_memory(self) -> int:
        """The most bytes that were resident so far; 0 once it has ended, and on systems other than Linux."""
        with suppress(OSError):
            if found := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{self.pid}/status").read_text()):
                return int(found[1]) * 1024
        return 0

    def wait_until(self, condition: Callable[[], T | None], what: str, timeout: float = DEADLINE) -> T:
        """Waits for something that this process brings about, and fails at once, with its log, if it ends."""

        def reached() -> T | None:
            was_running = self.running
            value = condition()
            if not value and not was_running:
                raise BedError(f"{self.name} ended with {self.wait()} while we waited for {what}:\n{self.log[-4000:]}")
            return value

        try:
            return wait_until(reached, what, timeout)
        except TimeoutError as late:
            raise TimeoutError(f"{late}; {self.name} wrote:\n{self.log[-4000:]}") from None

    def wait(self, timeout: float = DEADLINE) -> int:
        """The exit code, or minus the signal that ended it."""
        try:
            code = self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"waited {timeout:g} s for {self.name} to end; it wrote:\n{self.log[-4000:]}") from None
        _janitor().tell(f"-{self.pid}")
        return code

    def finish(self, timeout: float = DEADLINE) -> str:
        """Waits for a successful end, and returns the output."""
        if code := self.wait(timeout):
            raise BedError(f"{self.name} ended with {code}:\n{self.log[-4000:]}")
        return self.log

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def freeze(self) -> None:
        """Suspends it and its children, so that connections stay open and silent."""
        self._child.send_signal(signal.SIGSTOP)
        self._signal_children(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_children(signal.SIGCONT)
        self._child.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        """SIGKILL for it and its children."""
        self._child.send_signal(signal.SIGSTOP)
        children = self._signal_children(signal.SIGKILL)
        self._child.kill()
        self.wait()
        wait_until(lambda: not any(map(_is_alive, children)), f"the children of {self.name} to end")

    def close(self) -> None:
        """Ends it the quickest way that leaves nothing behind."""
        self.signal(self._ending)
        self.thaw()
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _signal_children(self, number: int) -> list[psutil.Process]:
        children: list[psutil.Process] = []
        with suppress(psutil.NoSuchProcess):
            children = psutil.Process(self.pid).children(recursive=True) if self.running else []
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.send_signal(number)
        return children


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
