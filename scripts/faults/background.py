"""What the readers of a copy and of a lake share."""

import threading
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from typing import Self


class BackgroundReader(ABC):
    """Reads on a thread of its own, within a `with` block."""

    def __init__(self) -> None:
        self._ended = threading.Event()
        self._pool = ThreadPoolExecutor(1)
        self._stamp = 0

    def __enter__(self) -> Self:
        self._reading = self._pool.submit(self._read)
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._pool.shutdown()
        self._reading.result()

    def has_seen_past(self, stamp: int) -> bool:
        """Raises what the reading has died of."""
        if self._reading.done():
            self._reading.result()
        return self._stamp > stamp

    @abstractmethod
    def _read(self) -> None:
        """Goes on until `_ended` is set, and keeps the latest stamp that it has seen in `_stamp`."""
