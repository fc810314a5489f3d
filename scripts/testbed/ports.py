"""Loopback ports that stay free until their server binds them, and while it is down for a restart.

They lie below the range from which the kernel takes the ports of outgoing connections, and each is claimed against
other test beds by holding the UDP port of the same number for as long as this process lives.
"""

import random
import socket

from testbed.tools import BedError

_claims: list[socket.socket] = []
_unseeded = random.SystemRandom()


def free_port() -> int:
    for port in _unseeded.sample(range(15000, 32000), 500):
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            with socket.socket() as trial:
                trial.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        return port
    raise BedError("no free port on 127.0.0.1")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex(("127.0.0.1", port)) == 0
