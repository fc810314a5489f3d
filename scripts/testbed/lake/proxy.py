"""A proxy in front of HTTP servers, which can catch one request."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from testbed.proxy import Link, Proxy

UNAVAILABLE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


@dataclass
class Trap:
    pattern: bytes
    answer: bytes | None
    caught: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)
    answered: threading.Event = field(default_factory=threading.Event)


class HttpProxy(Proxy):
    def __init__(self, *servers: int) -> None:
        self._armed: list[Trap] = []
        self._sprung: dict[Link, Trap] = {}
        self._arming = threading.Lock()
        super().__init__(*servers)

    @contextmanager
    def trap(self, pattern: bytes, answer: bytes | None = None) -> Iterator[Trap]:
        """Holds the next request whose head matches until the block ends, and then delivers it, even if its sender has
        died. With an `answer`, the sender gets that in place of the server's, and is hung up on."""
        trap = Trap(pattern, answer)
        self._armed = [trap]
        try:
            yield trap
        finally:
            self._armed = []
            trap.released.set()

    def requests(self, link: Link) -> Iterator[bytes]:
        for piece in super().requests(link):
            with self._arming:
                trap = self._armed.pop() if self._armed and re.match(self._armed[0].pattern, piece, re.DOTALL) else None
            if trap:
                self._sprung[link] = trap
                trap.caught.set()
                trap.released.wait()
            yield piece
        if trap := self._sprung.get(link):
            # A server drops the request of a client that has hung up.
            trap.answered.wait(2)

    def replies(self, link: Link) -> Iterator[bytes]:
        for piece in super().replies(link):
            if trap := self._sprung.pop(link, None):
                trap.answered.set()
                if trap.answer is not None:
                    yield trap.answer
                    return
            yield piece
