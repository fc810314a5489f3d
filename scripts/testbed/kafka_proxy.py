"""A proxy that knows Kafka's frames, so that it can catch one request and decide its fate.

It writes its own ports over the brokers' in every reply. So a client that starts at the proxy stays with it, while
other clients reach the same brokers directly.
"""

import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum

from testbed.kafka import Kafka
from testbed.process import DEADLINE
from testbed.proxy import Link, Proxy, hang_up


class Api(IntEnum):
    PRODUCE = 0
    INIT_PRODUCER_ID = 22
    ADD_PARTITIONS_TO_TXN = 24
    END_TXN = 26


class Trap:
    """Catches the next request of one kind. That request's connection waits until the `with` block ends."""

    link: Link
    request: bytes

    def __init__(self, api: Api) -> None:
        self.api = api
        self.reply = b""
        self.sprung, self.answered, self.released = threading.Event(), threading.Event(), threading.Event()

    def wait(self, timeout: float = DEADLINE) -> None:
        if not self.sprung.wait(timeout):
            raise TimeoutError(f"waited {timeout:g} s for a {self.api.name} request")

    def hang_up(self) -> None:
        """Closes the client's side only, so that the request can still be delivered."""
        self.link.silent = True
        hang_up(self.link.client)

    def deliver(self) -> None:
        """Sends the request to the broker, and waits for the reply. The client gets that when the block ends."""
        with suppress(OSError):
            self.link.server.sendall(self.request)
            self.answered.wait(DEADLINE)

    @property
    def error_code(self) -> int:
        """That of the reply to `END_TXN`."""
        has_tags = int.from_bytes(self.request[6:8]) >= 3
        return int(struct.unpack_from(">h", self.reply, 12 + has_tags)[0])

    def __enter__(self) -> "Trap":
        return self

    def __exit__(self, *_: object) -> None:
        self.released.set()
        if self.sprung.is_set() and self.link.silent:
            self.link.cut()


class KafkaProxy(Proxy):
    def __init__(self, kafka: Kafka) -> None:
        self._traps: list[Trap] = []
        self._lock = threading.Lock()
        super().__init__(*(int(broker.split(":")[1]) for broker in kafka.brokers))
        self.brokers = [self.reroute(broker) for broker in kafka.brokers]

    def trap(self, api: Api) -> Trap:
        trap = Trap(api)
        with self._lock:
            self._traps = [*(other for other in self._traps if not other.released.is_set()), trap]
        return trap

    def repeat_late(self, api: Api) -> Trap:
        """Keeps a request and drops its connection, so that the client sends it again. The first copy is delivered
        when the broker has taken one more write, and before it can take a second."""
        with self.trap(api) as held:
            held.wait()
            with self.trap(Api.PRODUCE) as write:
                held.hang_up()
                write.wait()
                with self.stalled(replies=False):
                    write.deliver()
                    held.deliver()
        return held

    def lose_reply(self, api: Api) -> Trap:
        """Lets the broker carry out a request, and drops the connection in place of the reply."""
        with self.trap(api) as trap:
            trap.wait()
            trap.deliver()
            trap.hang_up()
        return trap

    def requests(self, link: Link) -> Iterator[bytes]:
        for frame in _frames(link.client):
            if trap := self._spring(link, frame):
                trap.released.wait()
            else:
                yield frame

    def replies(self, link: Link) -> Iterator[bytes]:
        try:
            for frame in _frames(link.server):
                for trap in self._sprung_on(link):
                    if frame[4:8] == trap.request[8:12]:
                        trap.reply = frame
                        trap.answered.set()
                        trap.released.wait()
                for server, port in self.ports.items():
                    frame = frame.replace(b"127.0.0.1" + server.to_bytes(4), b"127.0.0.1" + port.to_bytes(4))
                yield frame
        finally:
            for trap in self._sprung_on(link):
                trap.answered.set()

    def _sprung_on(self, link: Link) -> list[Trap]:
        return [trap for trap in self._traps if trap.sprung.is_set() and trap.link is link]

    def _spring(self, link: Link, frame: bytes) -> Trap | None:
        with self._lock:
            for trap in self._traps:
                is_set = not (trap.sprung.is_set() or trap.released.is_set())
                if is_set and trap.api == int.from_bytes(frame[4:6]) and not link.silent:
                    trap.link, trap.request = link, frame
                    trap.sprung.set()
                    return trap
        return None


def _frames(end: socket.socket) -> Iterator[bytes]:
    with end.makefile("rb") as stream:
        while len(size := stream.read(4)) == 4 and len(body := stream.read(int.from_bytes(size))) == int.from_bytes(
            size
        ):
            yield size + body
