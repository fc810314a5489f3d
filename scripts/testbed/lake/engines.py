"""Spark and ClickHouse, which are too large for CI. They are installed at their first use, in a Python of their own."""

import json
import sys
from collections.abc import Mapping
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any, Self

import pyarrow

from testbed import tools
from testbed.lake import s3
from testbed.lake.catalog import ICEBERG, RestCatalog
from testbed.process import DEADLINE, Process, scratch, wait_until

SPARK = "4.1.4"
PACKAGES = [f"pyspark=={SPARK}", "chdb==4.6.0"]


def _python() -> Path:
    def install(folder: Path) -> None:
        tools.run(sys.executable, "-m", "venv", folder)
        tools.run(folder / "bin/python", "-m", "pip", "install", "--quiet", *PACKAGES)

    return tools.cached("-".join(PACKAGES).replace("==", "-"), install) / "bin/python"


def install() -> None:
    _python()
    Spark.class_path()


class _Engine:
    """Runs within a `with` block."""

    def __init__(self, name: str, folder: Path, settings: Mapping[str, str]) -> None:
        self._socket = folder / "socket"
        self._command = [str(Path(__file__).with_name("engine.py")), name, str(self._socket), json.dumps(settings)]

    def __enter__(self) -> Self:
        python, folder = _python(), self._socket.parent
        env = {**s3.OFFLINE, "TZ": "UTC", "LC_ALL": "C.UTF-8", "TMPDIR": str(folder), "SPARK_LOCAL_IP": "127.0.0.1"}
        env["PYSPARK_PYTHON"] = str(python)
        self.process = Process([python, "-I", *self._command], folder / "log", env=env)
        self.process.wait_until(self._socket.exists, "the engine to start", 5 * DEADLINE)
        self._connection = Client(str(self._socket))
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        self.process.kill()

    def _ask(self, query: str) -> Any:
        self._connection.send(query)
        wait_until(lambda: self._connection.poll(1), f"the answer to {query}", 10 * DEADLINE)
        answer, failure = self._connection.recv()
        if failure:
            raise tools.BedError(f"{query} failed: {failure[:3000]}")
        return answer


class ClickHouse(_Engine):
    def __init__(self) -> None:
        settings = {"session_timezone": "'UTC'", "use_iceberg_metadata_files_cache": "0"}
        super().__init__("clickhouse", scratch("clickhouse"), settings)

    def sql(self, query: str) -> list[tuple[Any, ...]]:
        stream = self._ask(query)
        return rows_of(pyarrow.ipc.open_stream(stream).read_all()) if stream else []


class Spark(_Engine):
    """One session reads any number of lakes, which `use_s3` and `catalog` introduce, and one `metastore`."""

    def __init__(self, metastore: str | None = None) -> None:
        folder = scratch("spark")
        settings = {
            "spark.master": "local[2]",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.extraClassPath": self.class_path(),
            "spark.driver.extraJavaOptions": f"-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.io.tmpdir={folder}",
            "spark.local.dir": str(folder),
            "spark.sql.warehouse.dir": str(folder / "warehouse"),
            "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
            "spark.sql.session.timeZone": "UTC",
            "spark.sql.shuffle.partitions": "2",
            "spark.hadoop.fs.s3.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem",
            "spark.hadoop.fs.s3a.path.style.access": "true",
            "spark.hadoop.fs.s3a.access.key": s3.KEY_ID,
            "spark.hadoop.fs.s3a.secret.key": s3.SECRET,
            "spark.hadoop.fs.s3a.aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
            "spark.hadoop.fs.s3a.endpoint.region": s3.REGION,
            # Until `use_s3` names a server.
            "spark.hadoop.fs.s3a.endpoint": "http://127.0.0.1:1",
            # Each server of the test bed has a bucket of the same name.
            "spark.hadoop.fs.s3.impl.disable.cache": "true",
            "spark.hadoop.fs.s3a.impl.disable.cache": "true",
        }
        if metastore:
            settings |= {"spark.sql.catalogImplementation": "hive", "spark.hadoop.hive.metastore.uris": metastore}
        super().__init__("spark", folder, settings)
        self._catalogs: dict[str, str] = {}

    @staticmethod
    def class_path() -> str:
        iceberg = f"org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:{ICEBERG}"
        own = tools.jars("spark", iceberg, f"org.apache.spark:spark-avro_2.13:{SPARK}", without=("*:*",))
        return f"{own}:{tools.jars('hadoop-aws', 'org.apache.hadoop:hadoop-aws:3.4.2')}"

    def sql(self, query: str) -> list[tuple[Any, ...]]:
        return list(self._ask(query))

    def use_s3(self, server: s3.S3Server) -> None:
        self.sql(f"set fs.s3a.endpoint={server.endpoint}")

    def catalog(self, of: RestCatalog | str) -> str:
        """Spark's name for a REST catalog, or for the folder of a lake that has none."""
        properties = {"type": "hadoop", "warehouse": of} if isinstance(of, str) else of.client_properties()
        key = json.dumps([properties, self.sql("set fs.s3a.endpoint")])
        if key not in self._catalogs:
            name = self._catalogs[key] = f"lake{len(self._catalogs)}"
            own = {"cache-enabled": "false", "io-impl": "org.apache.iceberg.hadoop.HadoopFileIO"}
            self.sql(f"set spark.sql.catalog.{name}=org.apache.iceberg.spark.SparkCatalog")
            for option, value in {**properties, **own}.items():
                self.sql(f"set `spark.sql.catalog.{name}.{option}`={value}")
        return self._catalogs[key]


def rows_of(table: Any) -> list[tuple[Any, ...]]:
    """Those of an Arrow table."""
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))
