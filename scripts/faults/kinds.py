"""The faults. Each returns once it has happened and its cause is gone, and fails if it could not be brought about."""

import shutil
import signal
from collections.abc import Callable
from dataclasses import dataclass

from faults.rig import PATIENCE, Plan, Rig
from testbed import Publisher
from testbed.kafka_cluster import Node
from testbed.kafka_proxy import Api
from testbed.proxy import Proxy
from testbed.tools import BedError

Inject = Callable[[Rig], None]


@dataclass(frozen=True)
class Kind:
    inject: Inject
    weight: int
    """Those that take long, or cost much CPU, are rarer."""
    suits: Callable[[Plan], bool]


KINDS: dict[str, Kind] = {}


def kind(name: str, weight: int, suits: Callable[[Plan], bool] = lambda _: True) -> Callable[[Inject], Inject]:
    return lambda inject: KINDS.setdefault(name, Kind(inject, weight, suits)).inject


def has_transactions(plan: Plan) -> bool:
    return plan.delivery == "guaranteed"


def needs_no_disk(plan: Plan) -> bool:
    return plan.store == "kafka"


def has_spare_brokers(plan: Plan) -> bool:
    return plan.brokers > 1


# The publisher


@kind("publisher-kill", 10)
def _(rig: Rig) -> None:
    rig.publisher.kill()
    rig.start()


@kind("publisher-kill-while-starting", 4)
def _(rig: Rig) -> None:
    rig.publisher.kill()
    rig.start()
    rig.pause(0.5)
    rig.publisher.kill()
    rig.start()


@kind("publisher-stop", 2)
def _(rig: Rig) -> None:
    rig.publisher.wait_for_log(rig.at_work, PATIENCE)  # A process that has only just begun dies of the signal.
    rig.publisher.stop()
    rig.start()


@kind("publisher-freeze", 3)
def _(rig: Rig) -> None:
    rig.publisher.freeze()
    rig.pause(1.5)
    rig.publisher.thaw()


@kind("publisher-loses-its-disk", 2, needs_no_disk)
def _(rig: Rig) -> None:
    rig.publisher.kill()
    shutil.rmtree(rig.publisher.state_folder, ignore_errors=True)
    rig.start()


def start_standby(rig: Rig) -> None:
    rig.await_progress()  # Or the second instance might be the one to get the lock.
    rig.start(rig.spare)
    rig.spare.wait_for_log("standby", PATIENCE)


def wake_as_standby(rig: Rig) -> None:
    waits = rig.spare.process.log.count("as its standby")
    rig.spare.thaw()
    rig.spare.wait_until(lambda: rig.spare.process.log.count("as its standby") > waits, "it to stand by", PATIENCE)
    rig.spare.kill()


@kind("standby-after-kill", 2, needs_no_disk)
def _(rig: Rig) -> None:
    start_standby(rig)
    rig.publisher.kill()
    rig.swap()


@kind("standby-after-freeze", 1, needs_no_disk)
def _(rig: Rig) -> None:
    start_standby(rig)
    rig.publisher.freeze()
    rig.swap()
    rig.await_progress()
    wake_as_standby(rig)


def crash_at(publisher: Publisher, point: str, time: int = 1) -> None:
    """Runs the publisher until it kills itself, on reaching a crash point for that time."""
    publisher.env["CDC_CRASH_AT"] = f"{point}:{time}"
    publisher.start(wait=False)
    del publisher.env["CDC_CRASH_AT"]
    if publisher.wait(PATIENCE) != -signal.SIGKILL or f"crash point {point}" not in publisher.process.log:
        raise BedError(f"the publisher ended before crash point {point}:\n{publisher.process.log[-4000:]}")


def crash(point: str, latest: int) -> Inject:
    def inject(rig: Rig) -> None:
        rig.publisher.kill()
        # Without transactions a checkpoint comes once a second.
        crash_at(rig.publisher, point, rig.chance.randint(1, latest if has_transactions(rig.plan) else min(latest, 3)))
        rig.start()

    return inject


CRASH_POINTS = {
    "fenced": 1,
    "batch-sent": 8,
    "flushed": 8,
    "before-commit": 8,
    "after-commit": 8,
    "file-drafted": 3,
    "file-written": 3,
}
"""Those that every run of the publisher passes, each with the most passes to let go by."""

for _point, _latest in CRASH_POINTS.items():
    kind(f"crash-{_point}", 3)(crash(_point, _latest))


@kind("crash-chunk-published", 6, lambda plan: plan.snapshot is not None)
def _(rig: Rig) -> None:
    rig.publisher.kill()
    rig.publisher.run("snapshot", "*.documents", timeout=PATIENCE)
    crash_at(rig.publisher, "chunk-published", rig.chance.randint(1, 3))
    rig.start()


# The network


def _network(side: str, proxy: Callable[[Rig], Proxy]) -> None:
    @kind(f"{side}-cut", 4)
    def _(rig: Rig) -> None:
        proxy(rig).cut()

    @kind(f"{side}-unreachable", 2)
    def _(rig: Rig) -> None:
        with proxy(rig).down():
            rig.pause(2)

    @kind(f"{side}-stall", 2)
    def _(rig: Rig) -> None:
        with proxy(rig).stalled():
            rig.pause(1.5)

    @kind(f"{side}-slow", 2)
    def _(rig: Rig) -> None:
        with proxy(rig).delayed(rig.chance.uniform(0.01, 0.2)):
            rig.pause(1.5, 0.5)

    @kind(f"{side}-silently-dead", 1)
    def _(rig: Rig) -> None:
        proxy(rig).silence()
        rig.pause(0.5, 0.5)

    @kind(f"{side}-late-after-kill", 2)
    def _(rig: Rig) -> None:
        """What a dead publisher had sent arrives while the next one starts."""
        with proxy(rig).stalled():
            rig.pause(0.3, 0.1)
            rig.publisher.kill()
            rig.start()
            rig.pause(0.3)


_network("kafka", lambda rig: rig.to_kafka)
_network("database", lambda rig: rig.to_database)


@kind("commit-repeated-late", 5, has_transactions)
def _(rig: Rig) -> None:
    rig.to_kafka.repeat_late(Api.END_TXN)


@kind("write-repeated-late", 2)
def _(rig: Rig) -> None:
    rig.to_kafka.repeat_late(Api.PRODUCE)


@kind("commit-reply-lost", 4, has_transactions)
def _(rig: Rig) -> None:
    rig.to_kafka.lose_reply(Api.END_TXN)


@kind("write-reply-lost", 2)
def _(rig: Rig) -> None:
    rig.to_kafka.lose_reply(Api.PRODUCE)


@kind("commit-reply-late", 2, has_transactions)
def _(rig: Rig) -> None:
    with rig.to_kafka.trap(Api.END_TXN) as commit:
        commit.wait()
        commit.deliver()
        rig.pause(1)


@kind("commit-outlives-publisher", 4, has_transactions)
def _(rig: Rig) -> None:
    """A dead publisher's commit arrives before, during or after the start of the next."""
    with rig.to_kafka.trap(Api.END_TXN) as commit:
        commit.wait()
        commit.hang_up()
        rig.publisher.kill()
        rig.start()
        rig.pause(0.8)
        commit.deliver()


@kind("fence-outlives-publisher", 1, has_transactions)
def _(rig: Rig) -> None:
    """The request with which a dead publisher meant to fence all others arrives while the next one publishes."""
    rig.publisher.kill()
    with rig.to_kafka.trap(Api.INIT_PRODUCER_ID) as fence:
        rig.start()
        fence.wait()
        fence.hang_up()
        rig.publisher.kill()
        rig.start()
        rig.await_progress()
        fence.deliver()


# The database


@kind("database-ends-session", 3)
def _(rig: Rig) -> None:
    rig.end_a_session()


@kind("database-restart", 2)
def _(rig: Rig) -> None:
    rig.server.stop()
    rig.server.start()


@kind("database-kill", 2)
def _(rig: Rig) -> None:
    rig.server.kill()
    rig.server.start()


@kind("database-freeze", 2)
def _(rig: Rig) -> None:
    rig.server.freeze()
    try:
        rig.pause(1.5)
    finally:  # Or Ctrl-C would wait for the writers for ever.
        rig.server.thaw()


# The brokers


@kind("broker-freeze", 2)
def _(rig: Rig) -> None:
    node = rig.chance.choice(rig.cluster.nodes)
    node.freeze()
    rig.pause(1.5)
    node.thaw()


@kind("leader-freeze", 1, has_spare_brokers)
def _(rig: Rig) -> None:
    """Lasts until the others have taken over, so that it wakes up believing that it still leads."""
    rig.cluster.wait_in_sync()
    node = rig.cluster.leader(rig.publisher.topic("accounts"))
    node.freeze()
    rig.pause(0.5, 0.5)
    rig.await_progress()
    node.thaw()


def _end_broker(rig: Rig, node: Node, end: Callable[[Node], None]) -> None:
    rig.cluster.wait_in_sync()
    end(node)
    if has_spare_brokers(rig.plan):
        rig.await_progress()
    rig.cluster.start()


@kind("broker-kill", 1)
def _(rig: Rig) -> None:
    _end_broker(rig, rig.chance.choice(rig.cluster.nodes), Node.kill)


@kind("broker-restart", 1)
def _(rig: Rig) -> None:
    _end_broker(rig, rig.chance.choice(rig.cluster.nodes), Node.stop)


@kind("coordinator-kill", 1, has_spare_brokers)
def _(rig: Rig) -> None:
    _end_broker(rig, rig.cluster.leader("__transaction_state"), Node.kill)


@kind("leader-kill", 1, has_spare_brokers)
def _(rig: Rig) -> None:
    _end_broker(rig, rig.cluster.leader(rig.publisher.topic("accounts")), Node.kill)
