"""The lakes that are tortured."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from testbed.lake import LakeTable, RestCatalog, S3Server
from testbed.process import scratch


@dataclass(frozen=True)
class Layout:
    format: str = "iceberg"
    on_s3: bool = False
    has_catalog: bool = False
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def is_iceberg(self) -> bool:
        return self.format == "iceberg"

    @property
    def is_mirror(self) -> bool:
        return self.is_iceberg and "target.mode" not in self.settings


# Few snapshots are kept, so that they expire during the run. An update of `amount` moves a row to another partition.
_EXPIRING = {"target.max_snapshots": 20}
_MIRROR = {**_EXPIRING, "table": [{"match": "*.documents", "partition_by": ["bucket(3, amount)"]}]}

LAYOUTS = {
    "folder": Layout(settings=_MIRROR),
    "s3": Layout(on_s3=True, settings={**_MIRROR, "target.deletes": "vectors"}),
    "catalog": Layout(on_s3=True, has_catalog=True, settings=_MIRROR),
    "history": Layout(settings={**_EXPIRING, "target.mode": "history", "target.partition_by": ["day(_committed_at)"]}),
    "parquet": Layout("parquet", on_s3=True, settings={"target.partition_by": ["hour(_committed_at)"]}),
    "avro": Layout("avro", settings={"target.partition_by": ["_op"]}),
}


class Lake:
    """A new one, with its servers."""

    def __init__(self, stack: ExitStack, layout: Layout) -> None:
        self.layout = layout
        self.s3 = stack.enter_context(S3Server()) if layout.on_s3 else None
        self.catalog = None
        if layout.has_catalog:
            self.catalog = stack.enter_context(RestCatalog(self.s3, credential="etl:torture", token_seconds=20))
        self.servers = [server for server in (self.s3, self.catalog) if server]
        self.url = self.s3.url if self.s3 else f"file://{scratch('lake')}"
        self.settings: dict[str, Any] = {"target.url": self.url, "target.format": layout.format, **layout.settings}
        for server in self.servers:
            self.settings |= server.settings

    def table(self, name: str) -> LakeTable:
        return LakeTable(f"{self.url}/public/{name}", self.layout.format, self.s3, self.catalog)
