"""The fixtures of the end-to-end tests. docs/testing.md describes them."""

import functools
import os
import signal
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from testbed import KafkaCluster, PostgresServer, Publisher, check_case, shared, tools
from testbed.kafka_proxy import KafkaProxy
from testbed.mysql import MysqlDatabase, MysqlPublisher
from testbed.mysql_server import MysqlServer
from testbed.process import scratch
from testbed.proxy import Proxy
from testbed.target import Target

PUBLISHERS = pytest.StashKey[list[Publisher]]()


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Starts the shared servers before any parallel worker, which then finds them through the environment."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if os.environ.get(shared.VARIABLE) or session.config.option.collectonly:
        return
    try:
        servers = shared.start_both(PostgresServer(), KafkaCluster())
    except tools.BedError as failure:
        pytest.exit(str(failure), returncode=1)
    file = scratch("shared") / "servers.json"
    shared.describe(*servers, file, keeper=os.getpid())
    os.environ[shared.VARIABLE] = str(file)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Shows the publishers' logs beside a failure."""
    report = yield
    if report.failed and report.when == "call":
        for publisher in item.stash.get(PUBLISHERS, []):
            if publisher.folder.exists():
                report.sections.append((f"log of publisher {publisher.name}", publisher.log[-8000:]))
    return report


@pytest.fixture(scope="session")
def shared_servers():
    return shared.attach(Path(os.environ[shared.VARIABLE]))


@pytest.fixture(scope="session")
def postgres(shared_servers):
    """The shared PostgreSQL."""
    return shared_servers[0]


@pytest.fixture(scope="session")
def kafka(shared_servers):
    """The shared Kafka."""
    return shared_servers[1]


@pytest.fixture
def cleanup():
    """An ExitStack that is unwound after the test."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def make_db(postgres, kafka, cleanup):
    """Makes a database on the shared server. It is dropped afterwards, with the topics that bear its name."""

    def make(**options):
        database = cleanup.enter_context(postgres.create_database(**options))
        cleanup.callback(lambda: kafka.delete_topics(*(topic for topic in kafka.topics() if database.name in topic)))
        return database

    return make


@pytest.fixture
def db(make_db):
    """An empty database, owned by a role that is no superuser."""
    return make_db()


@pytest.fixture
def make_publisher(request, kafka, cleanup):
    """Makes a publisher, by default between `db` and the shared Kafka."""

    def make(settings=None, *, db=None, kafka=kafka):
        kind = MysqlPublisher if isinstance(db, MysqlDatabase) else Publisher
        publisher = cleanup.enter_context(kind(db or request.getfixturevalue("db"), kafka, settings))
        request.node.stash.setdefault(PUBLISHERS, []).append(publisher)
        return publisher

    return make


@pytest.fixture
def publisher(make_publisher, db):
    """A publisher of `db` with the default settings, not yet started."""
    return make_publisher(db=db)


@pytest.fixture
def case(publisher):
    """Checks a case of `sql>` and `want>` lines with `publisher`."""
    return functools.partial(check_case, publisher)


@pytest.fixture
def to_kafka(publisher, kafka, cleanup):
    """A proxy through which `publisher` reaches the shared Kafka."""
    proxy = cleanup.enter_context(KafkaProxy(kafka))
    publisher.configure({"connector.brokers": proxy.brokers})
    return proxy


@pytest.fixture
def to_database(publisher, db, cleanup):
    """A proxy through which `publisher` reaches `db`."""
    proxy = cleanup.enter_context(Proxy(db.server.port))
    publisher.configure({"reader.url": proxy.reroute(db.url)})
    return proxy


@pytest.fixture
def private_postgres(cleanup):
    """Starts a PostgreSQL server for this test alone. Takes the arguments of `PostgresServer`."""
    return lambda *settings, **options: cleanup.enter_context(closing(PostgresServer(*settings, **options))).start()


@pytest.fixture(scope="session")
def mysql():
    """A MariaDB, or MySQL, that the tests of one worker share. It is started when the first needs it."""
    with MysqlServer() as server:
        yield server


@pytest.fixture
def make_mysql_db(request, kafka, cleanup):
    """As `make_db`, on `mysql` or on the given server."""

    def make(server=None):
        database = cleanup.enter_context(MysqlDatabase(server or request.getfixturevalue("mysql")))
        cleanup.callback(lambda: kafka.delete_topics(*(topic for topic in kafka.topics() if database.name in topic)))
        return database

    return make


@pytest.fixture
def mysql_db(make_mysql_db):
    return make_mysql_db()


@pytest.fixture
def make_target(request, kafka, cleanup):
    """Makes a target of a publisher or a pattern of topics, which writes the database `copy`."""

    def make(source, copy, settings=None, *, kafka=kafka):
        target = cleanup.enter_context(Target(source, copy, kafka, settings))
        request.node.stash.setdefault(PUBLISHERS, []).append(target)
        return target

    return make


@pytest.fixture(params=["make_db", "make_mysql_db"], ids=["into_postgres", "into_mysql"])
def copy(request):
    """An empty database of each kind."""
    return request.getfixturevalue(request.param)()


@pytest.fixture
def target(make_target, publisher, copy):
    """A target of each kind, of `publisher`, which takes snapshots and has three partitions a topic."""
    publisher.configure({"reader.mode": "full", "connector.partitions": 3})
    return make_target(publisher, copy)


@pytest.fixture
def make_lake(request, publisher, cleanup, tmp_path):
    """Makes a target of `publisher` in a lake, by default in a folder. `publisher` is set up as for `target`."""
    from lakes import Lake  # Its readers take a second to import.

    publisher.configure({"reader.mode": "full", "connector.partitions": 3})

    def make(settings=None, *, source=publisher, **servers):
        own = {"target.url": f"file://{tmp_path}/lake", "target.commit_every": "100ms"}
        lake = cleanup.enter_context(Lake(source, {**own, **(settings or {})}, **servers))
        request.node.stash.setdefault(PUBLISHERS, []).append(lake)
        return lake

    return make


@pytest.fixture
def private_mysql(cleanup):
    """Starts a MariaDB or MySQL server for this test alone. Takes the arguments of `MysqlServer`."""
    return lambda *settings, **options: cleanup.enter_context(closing(MysqlServer(*settings, **options))).start()


@pytest.fixture
def private_kafka(cleanup):
    """Starts a Kafka cluster for this test alone. Takes the arguments of `KafkaCluster`."""
    return lambda *settings, **options: cleanup.enter_context(closing(KafkaCluster(*settings, **options))).start()
