"""A loopback proxy that does to connections what a bad network does."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from testbed.ports import free_port


class Link:
    """One client's connection, and ours to the server on its behalf."""

    def __init__(self, client: socket.socket, server: socket.socket) -> None:
        self.client = client
        self.server = server
        self.silent = False
        """Nothing passes any more, not even the news that one side has hung up."""

    def cut(self) -> None:
        hang_up(self.client)
        hang_up(self.server)


def hang_up(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


class Proxy:
    """Stands in front of servers on 127.0.0.1. `ports` maps each server's port to the one that leads to it."""

    def __init__(self, *servers: int) -> None:
        self.ports = {server: free_port() for server in servers}
        self._links: set[Link] = set()
        self._listeners: list[tuple[socket.socket, threading.Thread]] = []
        self._delay = 0.0
        self._ration = 0
        self._requests_flow, self._replies_flow, self._unrationed = gates = [threading.Event() for _ in range(3)]
        for gate in gates:
            gate.set()
        self._listen()

    def reroute(self, text: str) -> str:
        """A URL or an address, leading through this proxy."""
        for server, port in self.ports.items():
            text = text.replace(f"127.0.0.1:{server}", f"127.0.0.1:{port}")
        return text

    def cut(self) -> None:
        """Closes every connection."""
        for link in list(self._links):
            link.cut()

    def silence(self) -> None:
        """Makes the present connections dead for good, and tells neither side. New ones work."""
        for link in list(self._links):
            link.silent = True

    @contextmanager
    def down(self) -> Iterator[None]:
        """Closes every connection, and refuses new ones."""
        self._stop_listening()
        self.cut()
        try:
            yield
        finally:
            self._listen()

    @contextmanager
    def stalled(self, *, replies: bool = True) -> Iterator[None]:
        """Holds all traffic, or only the requests, and delivers it afterwards."""
        self._requests_flow.clear()
        if replies:
            self._replies_flow.clear()
        try:
            yield
        finally:
            self._requests_flow.set()
            self._replies_flow.set()

    @contextmanager
    def delayed(self, seconds: float) -> Iterator[None]:
        """Holds up each piece of traffic, in both directions."""
        self._delay = seconds
        try:
            yield
        finally:
            self._delay = 0

    @contextmanager
    def rationed(self, size: int) -> Iterator[None]:
        """Passes on only so many bytes of replies on each connection. The rest waits until the block ends."""
        self._ration = size
        self._unrationed.clear()
        try:
            yield
        finally:
            self._unrationed.set()

    def close(self) -> None:
        self._stop_listening()
        self.cut()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def requests(self, link: Link) -> Iterator[bytes]:
        """What is to be passed on to the server."""
        return iter(lambda: link.client.recv(1 << 16), b"")

    def replies(self, link: Link) -> Iterator[bytes]:
        passed = 0
        while piece := link.server.recv(1 << 16):
            if (passed := passed + len(piece)) > self._ration:
                self._unrationed.wait()
            yield piece

    def _listen(self) -> None:
        for server, port in self.ports.items():
            listener = socket.create_server(("127.0.0.1", port))
            thread = threading.Thread(target=self._accept, args=(listener, server), daemon=True)
            self._listeners.append((listener, thread))
            thread.start()

    def _stop_listening(self) -> None:
        while self._listeners:
            listener, thread = self._listeners.pop()
            hang_up(listener)
            thread.join()
            listener.close()

    def _accept(self, listener: socket.socket, port: int) -> None:
        with suppress(OSError):
            while True:
                link = Link(listener.accept()[0], socket.socket())
                self._links.add(link)
                threading.Thread(target=self._serve, args=(link, port), daemon=True).start()

    def _serve(self, link: Link, port: int) -> None:
        with link.client, link.server, suppress(OSError):
            link.server.connect(("127.0.0.1", port))
            for end in (link.client, link.server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(
                target=self._pump, args=(link, self.replies(link), link.client, self._replies_flow), daemon=True
            )
            back.start()
            self._pump(link, self.requests(link), link.server, self._requests_flow)
            back.join()
        self._links.discard(link)

    def _pump(self, link: Link, pieces: Iterator[bytes], to: socket.socket, flows: threading.Event) -> None:
        with suppress(OSError):
            for piece in pieces:
                if delay := self._delay:
                    time.sleep(delay)
                flows.wait()
                if not link.silent:
                    to.sendall(piece)
        flows.wait()
        if not link.silent:
            link.cut()
