"""The faults of a run into a lake: those of any target, and those of a store, a catalog and an index."""

import resource
import shutil
from collections.abc import Callable
from typing import Any

from faults import kinds
from faults.kinds import Kind
from faults.lake.layouts import Layout
from faults.lake.rig import LakeRig
from faults.rig import PATIENCE
from testbed.lake.proxy import UNAVAILABLE, Trap

Inject = Callable[[LakeRig], None]
Suits = Callable[[Layout], bool]

_ALL: dict[str, tuple[Callable[[Any], None], int, Suits]] = {}
NAMES = _ALL.keys()
UPSTREAM = ("publisher-kill", "crash-before-commit")


def for_layout(layout: Layout) -> dict[str, Kind]:
    return {
        name: Kind(inject, weight, lambda _: True) for name, (inject, weight, suits) in _ALL.items() if suits(layout)
    }


def kind(name: str, weight: int = 1, suits: Suits = lambda _: True) -> Callable[[Inject], Inject]:
    return lambda inject: _ALL.setdefault(name, (inject, weight, suits))[0]


def has_server(layout: Layout) -> bool:
    return layout.on_s3


def is_iceberg(layout: Layout) -> bool:
    return layout.is_iceberg


def is_mirror(layout: Layout) -> bool:
    return layout.is_mirror


for _name in UPSTREAM:
    kind(_name)(kinds.KINDS[_name].inject)

for _name, _weight in {
    "publisher-kill": 2,
    "publisher-kill-while-starting": 1,
    "publisher-stop": 1,
    "publisher-freeze": 1,
    "standby-after-kill": 1,
    "standby-after-freeze": 2,
    "kafka-cut": 1,
}.items():
    kind(f"target-{_name.removeprefix('publisher-')}", _weight)(kinds.KINDS[_name].inject)

for _name in ("cut", "unreachable", "stall", "late-after-kill"):
    kind(f"store-{_name}", 1, has_server)(kinds.KINDS[f"database-{_name}"].inject)

CRASH_POINTS: dict[str, tuple[int, Suits]] = {
    "lake-files-written": (12, lambda _: True),
    "lake-before-commit": (12, is_iceberg),
    "lake-before-hint": (12, lambda layout: layout.is_iceberg and not layout.has_catalog),
    "lake-after-commit": (12, is_iceberg),
    "lake-before-state": (2, lambda _: True),
    "lake-after-state": (2, lambda _: True),
    "lake-compacted": (3, is_iceberg),
    "lake-expired": (2, is_iceberg),
    "lake-moved": (12, lambda layout: not layout.is_iceberg),
}
"""Each with the most passes to let go by."""

for _point, (_latest, _suits) in CRASH_POINTS.items():
    kind(f"crash-{_point}", 2, _suits)(kinds.crash(_point, _latest))


@kind("index-lost", 2, is_mirror)
def _(rig: LakeRig) -> None:
    rig.await_progress()
    rig.publisher.kill()
    shutil.rmtree(rig.publisher.state_folder / "lake")
    rig.start()


@kind("index-outdated", 1, is_mirror)
def _(rig: LakeRig) -> None:
    """As after the restore of a backup."""
    index, backup = rig.publisher.state_folder / "lake", rig.publisher.folder / "backup"
    rig.await_progress()
    rig.publisher.kill()
    shutil.copytree(index, backup)
    rig.start()
    rig.await_progress()
    rig.publisher.kill()
    shutil.rmtree(index)
    backup.rename(index)
    rig.start()


@kind("index-damaged", 1, is_mirror)
def _(rig: LakeRig) -> None:
    rig.await_progress()
    rig.publisher.kill()
    file = rig.publisher.state_folder / "lake/index.redb"
    content = bytearray(file.read_bytes())
    for place in rig.chance.sample(range(len(content)), len(content) // 4096):
        content[place] ^= 0xFF
    file.write_bytes(content)
    rig.start()


@kind("disk-refuses", 2)
def _(rig: LakeRig) -> None:
    """No file can be opened, whether in the lake's folder or in the target's own."""
    rig.await_progress()
    pid = rig.publisher.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    rig.pause(1.5, 0.5)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


@kind("store-kill", 2, has_server)
def _(rig: LakeRig) -> None:
    server = rig.chance.choice(rig.lake.servers)
    with rig.reader.paused:
        server.kill()
        server.start()


def _a_commit(rig: LakeRig) -> bytes:
    """The head of one of the requests by which a commit counts, or becomes visible."""
    steps = [rb"PUT \S+/state/\d+\.json "]
    if rig.lake.catalog:
        steps += 2 * [rb"POST \S+/tables/\w+ "]
    elif rig.lake.layout.is_iceberg:
        steps += [rb"PUT \S+\.metadata\.json ", rb"PUT \S+/version-hint\.text "]
    else:
        steps += [rb"PUT .*x-amz-copy-source"]
    return rig.chance.choice(steps)


def _await(rig: LakeRig, trap: Trap) -> None:
    rig.publisher.wait_until(trap.caught.is_set, f"a request like {trap.pattern!r}", PATIENCE)


def _misanswer(answer: bytes) -> Inject:
    def inject(rig: LakeRig) -> None:
        with rig.to_store.trap(_a_commit(rig), answer) as request:
            _await(rig, request)
        request.answered.wait(PATIENCE)

    return inject


kind("commit-answer-lost", 2, has_server)(_misanswer(b""))
kind("commit-answered-with-failure", 2, has_server)(_misanswer(UNAVAILABLE))


@kind("commit-outlives-target", 2, has_server)
def _(rig: LakeRig) -> None:
    """A dead target's commit arrives before, during or after the start of the next."""
    with rig.to_store.trap(_a_commit(rig)) as request:
        _await(rig, request)
        rig.publisher.kill()
        rig.start()
        rig.pause(2)


@kind("frozen-within-commit", 2, has_server)
def _(rig: LakeRig) -> None:
    """Its request arrives, and it wakes up, when its standby has taken over and committed."""
    kinds.start_standby(rig)
    with rig.to_store.trap(_a_commit(rig)) as request:
        _await(rig, request)
        rig.publisher.freeze()
        rig.swap()
        rig.await_progress()
    kinds.wake_as_standby(rig)
