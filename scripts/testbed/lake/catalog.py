"""Apache Iceberg's own REST catalog."""

from typing import Self

from testbed import tools
from testbed.lake import java
from testbed.lake.s3 import OFFLINE, S3Server
from testbed.ports import free_port
from testbed.process import DEADLINE, Process, scratch
from testbed.server import OwnServer

ICEBERG = "1.12.0"


def class_path() -> str:
    parts = [f"core:{ICEBERG}", f"core:{ICEBERG}:tests", f"aws:{ICEBERG}", f"aws-bundle:{ICEBERG}"]
    others = ["org.eclipse.jetty.ee10:jetty-ee10-servlet:12.1.15", "org.xerial:sqlite-jdbc:3.54.1.0"]
    iceberg = [f"org.apache.iceberg:iceberg-{part}" for part in parts]
    return f"{tools.jars('iceberg-rest', *iceberg, *others, 'org.slf4j:slf4j-simple:2.0.17')}:{java.hadoop()}"


class RestCatalog(OwnServer):
    """Its tables are in `s3`, or else in a folder of its own: at `warehouse`. They outlive a restart.

    With a `token` or a `credential` ("id:secret"), it demands that token, or one that it has issued for the credential
    within the last `token_seconds`. `settings` lead a target to the catalog and its store, with that login.
    """

    def __init__(
        self,
        s3: S3Server | None = None,
        *,
        token: str | None = None,
        credential: str | None = None,
        token_seconds: int = 3600,
    ) -> None:
        self.folder = scratch("catalog")
        self.s3, self.port = s3, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.warehouse = s3.url if s3 else f"file://{self.folder}/warehouse"
        self.token = token or (credential and "token-of-the-readers")
        self.settings = {**(s3.settings if s3 else {}), "target.url": self.warehouse, "target.catalog": self.url}
        if credential:
            self.settings["target.catalog_credential"] = credential
        elif token:
            self.settings["target.catalog_token"] = token
        self._properties = {
            "port": self.port,
            "uri": f"jdbc:sqlite:{self.folder}/catalog.db",
            "clients": 1,
            "warehouse": self.warehouse,
            "jdbc.schema-version": "V1",
            "login.token": self.token,
            "login.credential": credential,
            "login.seconds": token_seconds,
            **({"io-impl": "org.apache.iceberg.aws.s3.S3FileIO", **s3.iceberg_properties()} if s3 else {}),
        }

    def start(self) -> Self:
        arguments = [f"{key}={value}" for key, value in self._properties.items() if value]
        command = java.command("RestCatalog", class_path(), f"-Djava.io.tmpdir={self.folder}")
        self.process = Process([*command, *arguments], self.folder / "log", env=OFFLINE)
        self.process.wait_until(lambda: "The catalog is ready" in self.process.log, "the catalog", 3 * DEADLINE)
        return self

    def stop(self) -> None:
        self.process.close()

    @property
    def tokens_issued(self) -> int:
        return self.process.log.count("Issued a token")

    def client_properties(self) -> dict[str, str]:
        """For pyiceberg and Spark."""
        login = {"token": self.token} if self.token else {}
        return {"type": "rest", "uri": self.url, **login, **(self.s3.iceberg_properties() if self.s3 else {})}
