"""The workload of any target, at a pace at which each snapshot can be read."""

from collections import deque
from collections.abc import Callable
from functools import cached_property

from faults.target.workload import CopiedWriter

COPIED = ("accounts", "parcels", "documents", "notes", "scans")
"""The tables that go into the lake. The others add nothing that is hard for it."""
AHEAD = 12
"""The transactions by which a writer may be ahead of the reader."""


def paced_by(has_seen_past: Callable[[int], bool]) -> type[CopiedWriter]:
    class PacedWriter(CopiedWriter):
        pause = 2 * CopiedWriter.pause

        @cached_property
        def begun(self) -> deque[int]:
            return deque(maxlen=AHEAD)

        def transact(self, rest: Callable[[float], object], share_of_events: float) -> None:
            if len(self.begun) < AHEAD or has_seen_past(self.begun[0]):
                self.begun.append(next(self.stamps))
                super().transact(rest, share_of_events)

    return PacedWriter
