"""Counts what a consumer missed, saw twice or saw out of order, against the changes that the database made."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass


@dataclass
class Tally:
    made: int = 0
    lost: int = 0
    repeated: int = 0
    reordered: int = 0
    invented: int = 0

    @property
    def is_exact(self) -> bool:
        return self.made > 0 and self == Tally(self.made)

    def __str__(self) -> str:
        return (
            f"{self.made:,} changes: {self.lost:,} lost, {self.repeated:,} repeated, "
            f"{self.reordered:,} out of order, {self.invented:,} never made"
        )


def tally(made: Iterable[Hashable], seen: Iterable[tuple[Hashable, Hashable]]) -> Tally:
    """`made` has the changes in commit order. `seen` has each message's partition and change, in the order read."""
    result = Tally()
    awaited: dict[Hashable, deque[int]] = defaultdict(deque)
    for change in made:
        awaited[change].append(result.made)
        result.made += 1
    latest: dict[Hashable, int] = {}
    for partition, change in seen:
        if change not in awaited:
            result.invented += 1
        elif not awaited[change]:
            result.repeated += 1
        elif (place := awaited[change].popleft()) < latest.get(partition, -1):
            result.reordered += 1
        else:
            latest[partition] = place
    result.lost = sum(map(len, awaited.values()))
    return result
