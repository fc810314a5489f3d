"""The product as a target in a lake."""

from testbed.lake.s3 import OFFLINE
from testbed.process import DEADLINE
from testbed.publisher import Publisher, Result, Settings


class LakeTarget(Publisher):
    """Writes the topics of `source` into the lake that `settings` name."""

    def __init__(self, source: Publisher, settings: Settings) -> None:
        self.source = source
        own = {"name": f"{source.name}_lake", "reader": None, "consumer.topics": [f"{source.name}.*"]}
        super().__init__(source.database, source.kafka, {**own, **settings})
        self.env |= OFFLINE

    def walsender(self) -> int | None:
        """Counts the starts that got as far as applying, which is what `start` waits for."""
        return self.log.count("applying topics") or None

    def sync(self, code: int | None = 0, timeout: float = DEADLINE) -> Result:
        """Has the publisher, and then the target, catch up."""
        __tracebackhide__ = True
        self.source.catch_up(timeout=timeout)
        return self.catch_up(code=code, timeout=timeout)

    def verify(self, *arguments: str, code: int | None = 0) -> Result:
        """Runs `verify --source`."""
        __tracebackhide__ = True
        return self.run("verify", "--source", str(self.source.config), *arguments, code=code)

    def warnings(self) -> list[str]:
        """The lasting ones."""
        return [f"{it['subject']}: {it['cause']}" for it in self.run("checkpoint", "show", "--json").json()["warnings"]]
