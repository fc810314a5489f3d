"""A program that delays loopback connections, at little cost: `delay_line.py ROUND_TRIP_MS PORT:SERVER_PORT...`.

Invariant: no byte passes in less than half the round trip. Bytes wait side by side, so the delay does not bound their
rate. One thread serves all connections, and reads a busy one in large pieces at intervals.
"""

import os
import select
import socket
import sys
import time
from collections import deque
from contextlib import suppress

WINDOW = 16 << 20
"""The most bytes under way in one direction. At 20 ms of round trip that is 1.6 GB a second."""

_buffer = memoryview(bytearray(1 << 20))


class Direction:
    """An empty piece stands for the end of the stream."""

    def __init__(self, source: socket.socket, sink: socket.socket, delay: float) -> None:
        self.source = source
        self.sink = sink
        self.delay = delay
        self.pieces: deque[tuple[float, memoryview]] = deque()
        self.held = 0
        self.next_read = 0.0
        self.is_open = True
        self.is_blocked = False

    def read(self) -> None:
        try:
            size = self.source.recv_into(_buffer)
        except BlockingIOError:
            return
        except OSError:
            size = 0
        now = time.monotonic()
        self.pieces.append((now + self.delay, memoryview(bytes(_buffer[:size]))))
        self.held += size
        self.is_open = size > 0
        # A walsender writes each change by itself, and would wake us for every one.
        self.next_read = now + min(self.delay / 2, 0.001) if size < 1 << 16 else now

    def write(self, now: float) -> None:
        self.is_blocked = False
        try:
            while self.pieces and self.pieces[0][0] <= now:
                due, piece = self.pieces[0]
                if not piece:
                    self.sink.shutdown(socket.SHUT_WR)
                sent = self.sink.send(piece) if piece else 0
                self.held -= sent
                if sent < len(piece):
                    self.pieces[0] = (due, piece[sent:])
                else:
                    self.pieces.popleft()
        except BlockingIOError:
            self.is_blocked = True
        except OSError:
            self.pieces.clear()
            self.is_open = False


def connect(listener: socket.socket, port: int, delay: float) -> list[Direction]:
    client = listener.accept()[0]
    try:
        server = socket.create_connection(("127.0.0.1", port))
    except OSError:
        client.close()
        return []
    for end in (client, server):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        end.setblocking(False)
    return [Direction(client, server, delay), Direction(server, client, delay)]


def serve(delay: float, listeners: dict[socket.socket, int]) -> None:
    directions: list[Direction] = []
    while True:
        now = time.monotonic()
        for direction in directions:
            if direction.pieces:
                direction.write(now)
        # A socket is closed with the last of the two directions that refer to it.
        directions = [it for it in directions if it.is_open or it.pieces]
        hungry = [it for it in directions if it.is_open and it.held < WINDOW]
        sources = {it.source: it for it in hungry if it.next_read <= now}
        times = [it.next_read for it in hungry if it.next_read > now]
        times += [it.pieces[0][0] for it in directions if it.pieces and not it.is_blocked]
        timeout = max(min(times) - time.monotonic(), 0) if times else None
        # Unlike `poll` and `epoll`, `select` takes a time finer than a millisecond.
        readable, _, _ = select.select(
            [*sources, *listeners], [it.sink for it in directions if it.is_blocked], [], timeout
        )
        for end in readable:
            if end in listeners:
                directions += connect(end, listeners[end], delay)
            else:
                sources[end].read()


if __name__ == "__main__":
    with suppress(PermissionError):
        os.nice(-15)  # A network does not wait for a free core.
    routes = [route.split(":") for route in sys.argv[2:]]
    serve(float(sys.argv[1]) / 2000, {socket.create_server(("127.0.0.1", int(own))): int(to) for own, to in routes})
