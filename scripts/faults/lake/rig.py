"""A target between Kafka and a lake, with a proxy on each side."""

import time
from collections.abc import Callable
from contextlib import ExitStack

from faults.lake.layouts import Lake
from faults.lake.reader import Reader
from faults.lake.workload import COPIED
from faults.rig import PATIENCE, Plan, PublisherRig, Rig
from faults.target.workload import MEMORY_LIMIT
from testbed.lake.proxy import HttpProxy
from testbed.lake.target import LakeTarget


class LakeRig(Rig):
    """Its `publisher` and `spare` are instances of the target, and its `to_database` leads to the lake's servers, so
    that the publisher's faults fit them."""

    at_work = "applying topics"

    def __init__(
        self, stack: ExitStack, upstream: PublisherRig, lake: Lake, reader: Reader, seed: int, stamp: Callable[[], int]
    ) -> None:
        super().__init__(stack, upstream.server, upstream.kafka, Plan(), seed)
        self.lake, self.reader, self._stamp = lake, reader, stamp
        self.to_database = self.to_store = stack.enter_context(HttpProxy(*(server.port for server in lake.servers)))
        settings = {
            **{key: self.to_store.reroute(it) if isinstance(it, str) else it for key, it in lake.settings.items()},
            **({"target.s3.timeout": "20s"} if lake.s3 else {}),
            "target.commit_every": "1s",
            "consumer.topics": [upstream.publisher.topic(table) for table in COPIED],
            "memory_limit": MEMORY_LIMIT,
            "retry.max_backoff": "500ms",
            "connector.brokers": self.to_kafka.brokers,
        }
        self.publisher, self.spare = (stack.enter_context(LakeTarget(upstream.publisher, settings)) for _ in range(2))

    def await_progress(self) -> None:
        began, stamp = time.monotonic(), self._stamp()
        self.publisher.wait_until(lambda: self.reader.has_seen_past(stamp), "the target to commit again", PATIENCE)
        self.waits.append(time.monotonic() - began)

    def end_a_session(self) -> None:
        self.to_store.cut()
