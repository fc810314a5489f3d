"""Real PostgreSQL and Kafka servers on loopback, and a publisher to run between them. See docs/testing.md."""

from testbed.cases import check_case
from testbed.database import Database, Postgres
from testbed.kafka import Kafka
from testbed.kafka_cluster import KafkaCluster
from testbed.messages import Message
from testbed.ports import free_port
from testbed.postgres_server import PostgresServer
from testbed.process import Process, wait_until
from testbed.publisher import Publisher

__all__ = [
    "Database",
    "Kafka",
    "KafkaCluster",
    "Message",
    "Postgres",
    "PostgresServer",
    "Process",
    "Publisher",
    "check_case",
    "free_port",
    "wait_until",
]
