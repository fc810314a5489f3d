"""The samples in conf/connect: a table is polled as Avro into HDFS and Hive. `scripts/hadoop` runs this."""

import re
from datetime import datetime

import fastavro
import pytest

from testbed.kdc import REALM, Kdc
from testbed.lake import Hdfs, Metastore
from testbed.lake.engines import Spark
from testbed.publisher import Publisher
from testbed.tools import CHECKOUT


@pytest.fixture
def sample(db, kafka, cleanup):
    """Makes a service of a sample. A later line of a properties file wins, so `keys` only say where the servers are."""

    def make(name, keys, env):
        service = cleanup.enter_context(Publisher(db, kafka, {}))
        keys = {"name": f"{db.name}-{name}", "bootstrap.servers": ",".join(kafka.brokers), **keys}
        text = (CHECKOUT / f"conf/connect/{name}.properties").read_text().replace("shop-", f"{db.name}-")
        service.config.unlink()
        service.config = service.config.with_name("connector.properties")
        service.config.write_text(text + "".join(f"{key}={value}\n" for key, value in keys.items()))
        service.env = {"CDC_HTTP__LISTEN": "off", "SHOP_PASSWORD": db.password, **env}
        return service

    return make


@pytest.mark.parametrize("has_kerberos", [False, True], ids=["plain", "kerberos"])
def test_users_are_polled_into_hdfs_by_department_and_known_to_hive(db, sample, cleanup, tmp_path, has_kerberos):
    kdc = cleanup.enter_context(Kdc()) if has_kerberos else None
    hdfs = cleanup.enter_context(Hdfs(kdc))
    hive = cleanup.enter_context(Metastore(kdc, hdfs, version="4.0.0"))
    db.sql("""create table users (id serial primary key, name text not null, department text,
                                  modified timestamp(3) not null default now());
              insert into users (name, department, modified)
              values ('alice', 'engineering', '2024-02-03 04:05:06.789'), ('bob', 'sales', '2024-02-03 04:05:06.789')""")
    login = {"connection.url": f"jdbc:postgresql://127.0.0.1:{db.server.port}/{db.name}", "connection.user": db.name}
    source = sample("users-source", login, {})
    keys = {"hdfs.url": hdfs.url, "hive.metastore.uris": hive.url, "hadoop.conf.dir": hdfs.conf_dir}
    env = dict(hdfs.env)
    if has_kerberos:
        keys["hdfs.authentication.kerberos"], keys["hdfs.namenode.principal"] = "true", f"hdfs/localhost@{REALM}"
        keys |= {f"connect.hdfs.{key}": hdfs.settings[f"target.kerberos.{key}"] for key in ("principal", "keytab")}
        env["CDC_TARGET__KERBEROS__HIVE_PRINCIPAL"] = hive.settings["target.kerberos.hive_principal"]
    sink = sample("hdfs-sink", keys, env)

    source.catch_up()
    sink.catch_up()
    db.sql("""alter table users add email text;
              update users set department = 'sales', email = 'a@example.com', modified = '2024-02-04' where id = 1;
              insert into users (name, department, modified) values ('carol', 'sales', '2024-02-05')""")
    source.catch_up()
    sink.catch_up()

    topic = f"{db.name}-users"
    folder = tmp_path / "copy"
    hdfs.shell("-get", f"{hdfs.url}/topics/{topic}", folder)
    names = {}
    for path in folder.rglob("[!.]*.avro"):
        with path.open("rb") as file:
            names[str(path.relative_to(folder)).replace(topic, "t")] = [row["name"] for row in fastavro.reader(file)]
    # Offsets have gaps for Kafka's commit markers.
    assert {re.sub(r"\+000000000[3-9]", "+later", path): rows for path, rows in names.items()} == {
        "department=engineering/t+0+0000000000+0000000000.avro": ["alice"],
        "department=sales/t+0+0000000001+0000000001.avro": ["bob"],
        "department=sales/t+0+later+later.avro": ["alice", "carol"],
    }
    name = f"default.{db.name}_users"
    table = hive.tables()[name]
    assert table["partition_keys"] == [["department", "string"]]
    assert sorted(partition["values"] for partition in table["partitions"]) == [["engineering"], ["sales"]]
    if not has_kerberos:
        with Spark(hive.url) as spark:
            first = datetime(2024, 2, 3, 4, 5, 6, 789000)
            assert spark.sql(f"select id, department, email, modified from {name} order by modified, id") == [
                (1, "engineering", None, first),
                (2, "sales", None, first),
                (1, "sales", "a@example.com", datetime(2024, 2, 4)),
                (3, "sales", None, datetime(2024, 2, 5)),
            ]
