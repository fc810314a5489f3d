"""Ends the processes and removes the folder of a test bed that is gone, however it went.

It runs beside the test bed and reads `+PID SIGNAL` and `-PID` lines from it. The end of that input is its cue,
unless a `keep` line came first: then SIGTERM is.
"""

import shutil
import signal
import sys
from contextlib import suppress

import psutil


def main(folder: str) -> None:
    watched: dict[int, tuple[psutil.Process, int]] = {}
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    for line in sys.stdin:
        if line == "keep\n":
            signal.sigwait([signal.SIGTERM])
            break
        pid, *ending = map(int, line[1:].split())
        if line.startswith("+"):
            with suppress(psutil.Error):
                watched[pid] = (psutil.Process(pid), ending[0])
        else:
            watched.pop(pid, None)

    # psutil knows a process by its start time too, so a number that was given out again is left alone.
    family: list[psutil.Process] = []
    for process, ending_signal in watched.values():
        with suppress(psutil.Error):
            family += [process, *process.children(recursive=True)]
            process.send_signal(ending_signal)
    for last_signal in (signal.SIGCONT, signal.SIGKILL):
        for member in family:
            with suppress(psutil.Error):
                member.send_signal(last_signal)
        _, family = psutil.wait_procs(family, timeout=3)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
