"""TLS, logins and rights on Kafka. One test runs all the checks below it, so that they share one broker."""

from contextlib import closing

import pytest
import requests
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from secured import SECRET, Trial, last_error
from testbed.certificates import Certificate
from testbed.oidc import OidcServer
from testbed.secured_kafka import PACKAGE, SecuredKafka

PASSWORD = f"{SECRET} ;=ü"
WRONG = f"{SECRET}-wrong"
UNTRUSTED = "is not trusted, or is for another host"


class KafkaTrial(Trial):
    def __init__(self, publisher, authority, oidc, cleanup):
        super().__init__(publisher)
        self.kafka, self.authority, self.oidc, self.cleanup = publisher.kafka, authority, oidc, cleanup
        self.client = Certificate.make("cdc", Certificate.make("department", authority))

    def through(self, listener, properties, **connector):
        protocol = {"sasl": "SASL_SSL", "brief": "SASL_PLAINTEXT"}.get(listener, "SSL")
        always = {"security.protocol": protocol, "ssl.ca.location": self.authority.file, "debug": "conf,security"}
        properties = {name: str(value) for name, value in (always | properties).items() if value is not None}
        self.publisher.configure({"connector": dict.fromkeys(["properties", "properties_file", "token_command"])})
        brokers = [self.kafka.addresses[listener]]
        self.publisher.configure({"connector": {"brokers": brokers, "properties": properties, **connector}})
        return self

    def through_file(self, listener, text):
        """As a Java client's file, saved on Windows, and with nothing else."""
        text = f"bootstrap.servers={self.kafka.addresses[listener]}\n{text}"
        (self.publisher.folder / "client.properties").write_text(text, "utf-8-sig", newline="\r\n")
        only = {"brokers": None, "properties": None, "token_command": None, "properties_file": "client.properties"}
        self.publisher.configure({"connector": only})
        return self


def login(mechanism, password, user="cdc"):
    return {"sasl.mechanism": mechanism, "sasl.username": user, "sasl.password": password}


def test_a_secured_broker(cleanup, make_publisher, make_db, subtests):
    authority = Certificate.make("authority")
    oidc = cleanup.enter_context(OidcServer(Certificate.make("oidc", authority), "cdc", PASSWORD, "kafka a&b"))
    kafka = cleanup.enter_context(closing(SecuredKafka(authority, f"{SECRET}-plain", oidc.keys_file))).start()
    kafka.set_password("cdc", PASSWORD)
    for check in [
        one_way_tls,
        two_way_tls_from_pem,
        key_stores,
        passwords,
        java_files,
        tokens_from_a_server,
        tokens_from_a_command_or_file,
        tokens_are_renewed,
        a_rotated_password_is_read_again,
        the_printed_rights_are_enough_and_all_needed,
        the_printed_rights_can_cover_later_tables,
    ]:
        with subtests.test(check.__name__):
            trial = KafkaTrial(make_publisher(db=make_db(), kafka=kafka), authority, oidc, cleanup)
            check(trial)
            assert not any(token in trial.publisher.log for token in oidc.issued)


def one_way_tls(trial):
    stranger = {"ssl.ca.location": Certificate.make("stranger").file}
    trial.through("tls", {}).publishes()
    trial.through("tls", stranger).is_refused(UNTRUSTED, "ssl.ca.location")
    trial.through("misnamed", {}).is_refused(UNTRUSTED)
    trial.through("misnamed", {"ssl.endpoint.identification.algorithm": ""}).publishes()
    trial.through("misnamed", {**stranger, "enable.ssl.certificate.verification": "false"}).publishes()


def two_way_tls_from_pem(trial):
    def pem(certificate, key=None):
        return {"ssl.certificate.location": certificate.file, "ssl.key.location": key or certificate.key_file}

    locked = pem(trial.client, trial.client.key_as("locked.pem", "-passout", f"pass:{PASSWORD}"))
    trial.through("mutual", {**locked, "ssl.key.password": PASSWORD}).publishes()
    trial.through("mutual", {**locked, "ssl.key.password": WRONG}).is_refused("ssl.key.location failed", code=2)
    trial.through("mutual", {}).is_refused("wants a client certificate")
    trial.through("mutual", pem(Certificate.make("cdc"))).is_refused("wants a client certificate")


def key_stores(trial):
    def stores(keys, trusted, password=PASSWORD, **more):
        found = {"ssl.keystore.location": keys, "ssl.keystore.password": password, "ssl.truststore.location": trusted}
        more = {f"ssl.{name}.password": value for name, value in more.items()}
        return trial.through("mutual", {"ssl.ca.location": None, **found, **more})

    client, authority = trial.client, trial.authority
    pkcs12, trusted = client.pkcs12(PASSWORD), authority.trust_store("PKCS12", f"{SECRET}-trust")
    stores(pkcs12, trusted, truststore=f"{SECRET}-trust").publishes()
    stores(pkcs12, trusted, truststore=WRONG).is_refused("has another password", "ssl.truststore.password", code=2)
    stores(pkcs12, authority.file, WRONG).is_refused("has another password", "ssl.keystore.password", code=2)
    stores(client.pkcs12(PASSWORD, "-legacy"), authority.file).publishes()
    stores(client.with_key(), authority.file, None).publishes()

    jks, trusted = client.jks(PASSWORD, f"{SECRET}-key"), authority.trust_store("JKS", PASSWORD)
    stores(jks, trusted, key=f"{SECRET}-key").publishes()
    stores(jks, trusted, WRONG).is_refused("has another password", "ssl.keystore.password", code=2)
    stores(jks, trusted).is_refused("ssl.key.password", code=2)
    stores(trusted, trusted).is_refused("holds no private key", code=2)
    trusted.write_bytes(trusted.read_bytes()[:100])
    stores(jks, trusted).is_refused("is not a whole JKS, PKCS12 or PEM file", code=2)


def passwords(trial):
    for mechanism, password in [("PLAIN", f"{SECRET}-plain"), ("SCRAM-SHA-256", PASSWORD), ("SCRAM-SHA-512", PASSWORD)]:
        trial.through("sasl", login(mechanism, password)).publishes()
        trial.through("sasl", login(mechanism, WRONG)).is_refused("refused the login", "sasl.password")


def java_files(trial):
    def one_line(file):
        return file.read_text().strip().replace("\n", " \\\n    ")

    trusting = f"ssl.truststore.type=PEM\nssl.truststore.certificates={one_line(trial.authority.file)}\n"
    producer = f"""{trusting}
        security.protocol=SASL_SSL
        sasl.mechanism=SCRAM-SHA-512
        sasl.jaas.config={PACKAGE}.scram.ScramLoginModule required \\
            username="cdc" \\
            password="{PASSWORD}";
        key.serializer=org.apache.kafka.common.serialization.StringSerializer
        acks=all
        retries=2147483647
        delivery.timeout.ms=120000
        buffer.memory=33554432
        max.request.size=1048576
        max.block.ms=60000
        client.dns.lookup=use_all_dns_ips
        ssl.cipher.suites=TLS_AES_256_GCM_SHA384,TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384
        interceptor.classes=
    """
    trial.through_file("sasl", producer).publishes()
    trial.through_file("sasl", producer.replace("acks=all", "acks=1")).is_refused("acks", "lose messages", code=2)

    consumer = f"""{trusting}
        security.protocol=SASL_SSL
        java.security.auth.login.config=jaas.conf
        group.id=test-consumer-group
        auto.offset.reset=latest
        isolation.level=read_uncommitted
        max.poll.records=500
        fetch.max.bytes=52428800
    """
    jaas = f'// Kafka\nKafkaClient {{\n  {PACKAGE}.plain.PlainLoginModule required\n  username="cdc"\n  password="{SECRET}-plain";\n}};'
    (trial.publisher.folder / "jaas.conf").write_text(jaas, newline="\r\n")
    trial.through_file("sasl", consumer).publishes()
    assert [line["key"] for line in trial.publisher.run("consume").json_lines()] == [{"id": 1}, {"id": 2}]
    (trial.publisher.folder / "jaas.conf").write_text(jaas.replace('-plain"', "-plain"))
    trial.is_refused("jaas.conf: line 5: expected a closing quote", code=2)

    inline = f"""{trusting}
        security.protocol=SSL
        ssl.keystore.type=PEM
        ssl.keystore.key={one_line(trial.client.key_file)}
        ssl.keystore.certificate.chain={one_line(trial.client.file)}
    """
    trial.through_file("mutual", inline).publishes()


def from_server(trial, **changes):
    given = {"method": "oidc", "token.endpoint.url": trial.oidc.url, "client.id": "cdc", "client.secret": PASSWORD}
    given |= {"scope": trial.oidc.scope, "extensions": "pool=7", **changes}
    oauth = {f"sasl.oauthbearer.{name}": value for name, value in given.items()}
    return {"sasl.mechanism": "OAUTHBEARER", "https.ca.location": trial.authority.file, **oauth}


def tokens_from_a_server(trial):
    trial.publisher.configure({"formatter.encoding": "avro"})
    trial.through("sasl", from_server(trial)).publishes()
    trial.through("sasl", from_server(trial, **{"client.secret": WRONG})).is_refused("HTTP 401, invalid_client")
    trial.through("sasl", from_server(trial) | {"https.ca.location": None}).is_refused("TLS with the OIDC server")
    java = f"""
        security.protocol=SASL_SSL
        ssl.truststore.location={trial.authority.file}
        sasl.mechanism=OAUTHBEARER
        sasl.oauthbearer.token.endpoint.url={trial.oidc.url}
        sasl.login.callback.handler.class={PACKAGE}.oauthbearer.OAuthBearerLoginCallbackHandler
        sasl.jaas.config={PACKAGE}.oauthbearer.OAuthBearerLoginModule required clientId='cdc' clientSecret='{PASSWORD}' \\
            scope='{trial.oidc.scope}' extension_logicalCluster='lkc-1' ssl.truststore.location='{trial.authority.file}';
    """
    trial.through_file("sasl", java).publishes()


def tokens_from_a_command_or_file(trial):
    token = trial.publisher.folder / "token"
    token.write_text(trial.oidc.token() + "\n")
    trial.through("sasl", {}, token_command=f"cat token # {SECRET}").publishes()
    from_file = {"sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url": token.as_uri()}
    trial.through("sasl", from_file).publishes()
    token.write_text(trial.oidc.token(audience="another service"))
    trial.through("sasl", {}, token_command="cat token").is_refused("refused the login", "audience")
    trial.through("sasl", {}, token_command=f"echo {SECRET} is no token").is_refused("token_command gave no token")


def tokens_are_renewed(trial):
    oidc, publisher = trial.oidc, trial.publisher
    oidc.lifetime, before = 6, len(oidc.issued)
    trial.through("brief", from_server(trial)).publisher.start()
    publisher.wait_until(lambda: len(oidc.issued) >= before + 3, "the first token to be long expired")
    trial.streams()

    oidc.available = False
    publisher.wait_for_log(r"cannot renew the token for Kafka: .* \(HTTP 503\)")
    publisher.wait_for_log(r"(?m)WARN(?!.*cannot renew).* \(HTTP 503\)")
    oidc.available = True
    trial.streams()
    publisher.stop()


def a_rotated_password_is_read_again(trial):
    publisher, file = trial.publisher, trial.publisher.folder / "password"
    file.write_text(PASSWORD)
    trial.through("brief", login("SCRAM-SHA-256", "${file:password}")).publisher.start()
    trial.streams()
    subjects = f"{publisher.http_url}/subjects"
    assert requests.get(subjects, timeout=60).status_code == 200

    file.write_text(f"{SECRET}-new")
    trial.kafka.set_password("cdc", f"{SECRET}-new")
    publisher.wait_for_log("refused the login")
    trial.streams()
    publisher.wait_until(lambda: requests.get(subjects, timeout=60).ok, "the registry to answer")

    trial.kafka.set_password("cdc", PASSWORD)
    assert publisher.wait() == 1
    assert "refused the login" in last_error(publisher.process.log)
    trial.keeps_secrets()


def acl(user, resource, name, operation, pattern="literal"):
    operation = AclOperation[operation.replace("Configs", "_configs").upper()]
    resource, pattern = ResourceType[resource.replace("-", "_").upper()], ResourcePatternType[pattern.upper()]
    return resource, name, pattern, f"User:{user}", "*", operation, AclPermissionType.ALLOW


def change_rights(kafka, grant=(), revoke=()):
    answers = kafka.admin.create_acls([AclBinding(*right) for right in grant]) if grant else {}
    answers |= kafka.admin.delete_acls([AclBindingFilter(*right) for right in revoke]) if revoke else {}
    for answer in answers.values():
        answer.result(60)
    kafka.settle()


def the_printed_rights_are_enough_and_all_needed(trial):
    kafka, publisher, db = trial.kafka, trial.publisher, trial.publisher.database
    role, user, topic, id = f"{db.name}_cdc", f"{db.name}'s $user", publisher.topic("t"), f"cdc.{db.name}"
    db.admin(f"create role {role} login password '{SECRET}'")
    trial.cleanup.callback(db.admin, f"drop owned by {role}; drop role {role}")
    kafka.set_password(user, PASSWORD)
    publisher.configure({"reader.url": db.url.replace(f"{db.name}:{db.password}", f"{role}:{SECRET}")})
    publisher.configure({"reader.mode": "full", "formatter.encoding": "avro", "registry.topic": f"_schemas.{db.name}"})
    trial.through("sasl", login("SCRAM-SHA-512", PASSWORD, user), create_topics=False, partitions=2, compact=True)
    copied = trial.insert()

    for_the_database, for_kafka = publisher.run("check", "--sql").stdout, publisher.run("check", "--kafka").stdout
    db.admin(for_the_database)
    trial.is_refused(f"lacks Write on the transactional id {id}", "check --kafka")
    kafka.run_script(for_kafka, {"BROKERS": kafka.brokers[0]})
    assert (kafka.topics(topic)[topic], kafka.topic_config(topic)["cleanup.policy"]) == (2, "compact")
    publisher.run("check")
    publisher.catch_up()
    assert [message.key for message in publisher.new_messages()] == [copied]
    trial.publishes()
    assert len(publisher.run("consume").json_lines()) == 2
    assert db.admin("select count(*) from pg_class where relowner = %s::regrole", role) == [(0,)]

    trial.insert()
    for operation in ["Write", "Read", "DescribeConfigs"]:
        lacking = [acl(user, "topic", name, operation) for name in (topic, f"_cdc.{db.name}.checkpoint")]
        change_rights(kafka, revoke=lacking)
        trial.is_refused(f"lacks {operation} on the topic", db.name, "check --kafka")
        change_rights(kafka, grant=lacking)
    publisher.catch_up()
    assert len(publisher.new_messages()) == 1
    assert "lacks Delete on the topic" in publisher.run("teardown", "--yes", code=1).stderr


def the_printed_rights_can_cover_later_tables(trial):
    kafka, publisher, db = trial.kafka, trial.publisher, trial.publisher.database
    kafka.set_password(db.name, PASSWORD)
    publisher.configure({"formatter.commits": "per-transaction"})
    trial.through("sasl", login("SCRAM-SHA-512", PASSWORD, db.name), delivery="at-least-once")
    printed = publisher.run("check", "--kafka", "--json").json()["acls"]
    rights = [
        acl(db.name, entry["resource"], name, operation, entry["pattern"])
        for entry in printed
        for name in entry["names"]
        for operation in entry["operations"]
    ]
    assert {right[:3] for right in rights} == {
        (ResourceType.TOPIC, f"{db.name}.", ResourcePatternType.PREFIXED),
        (ResourceType.TOPIC, f"_cdc.{db.name}.checkpoint", ResourcePatternType.LITERAL),
    }
    trial.is_refused("lacks any right on the topic")
    change_rights(kafka, grant=[right for right in rights if AclOperation.CREATE not in right])
    trial.is_refused("lacks Create on the topic")
    change_rights(kafka, grant=rights)
    publisher.catch_up()
    db.sql("create table later as select 7 as id; alter table later add primary key (id)")
    publisher.catch_up()
    assert [message.key for message in publisher.messages(publisher.topic("later"))] == [{"id": 7}]


@pytest.mark.parametrize("setting", ["enable.idempotence=false", "transactional.id=mine", "partitioner.class=Own"])
def test_a_property_that_would_break_the_promise_is_refused(publisher, setting):
    error = publisher.catch_up("--set", f"connector.properties.{setting}", code=2).stderr
    assert f"connector.properties: {setting.partition('=')[0]}: this setting" in error
    assert publisher.database.slots() == []


def test_a_small_buffer_memory_is_waited_for(db, publisher):
    db.sql("create table t (id int primary key, body text)")
    publisher.configure({"connector.properties": {"buffer.memory": "4096"}}).catch_up()
    db.sql("insert into t select g, repeat('x', 100 * g) from generate_series(1, 100) g")
    assert "retrying" not in publisher.catch_up(timeout=30).stderr
    assert [message.key["id"] for message in publisher.messages()] == list(range(1, 101))
