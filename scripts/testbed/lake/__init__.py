"""The servers of a lake, on loopback, and the engines that read it. See docs/testing.md."""

from testbed.lake.catalog import RestCatalog
from testbed.lake.hadoop import Hdfs, Metastore
from testbed.lake.readers import LakeTable, clickhouse_rows, duckdb_rows, pyiceberg_rows, spark_rows
from testbed.lake.s3 import S3Server

__all__ = [
    "Hdfs",
    "LakeTable",
    "Metastore",
    "RestCatalog",
    "S3Server",
    "clickhouse_rows",
    "duckdb_rows",
    "pyiceberg_rows",
    "spark_rows",
]
