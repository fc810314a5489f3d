"""A password is planted in every place that takes one, and is found in no output, page, file, message or error.

The tests of TLS and logins look for theirs in the same way, where the servers do check them.
"""

import base64

import requests

from secured import SECRET, Trial
from testbed.schema_registry import SchemaRegistry

PROPERTIES = [
    "sasl.password",
    "sasl.oauthbearer.client.secret",
    "sasl.oauthbearer.config",
    "sasl.oauthbearer.token.endpoint.url",
    "ssl.key.password",
    "ssl.keystore.key",
    "ssl.keystore.password",
    "ssl.truststore.password",
    "basic.auth.user.info",
]
REPORTS = [
    "config",
    "config --json",
    "check",
    "check --json",
    "check --sql",
    "check --kafka",
    "status",
    "status --json",
]
REPORTS += ["stats all", "stats --json", "schema", "consume", "checkpoint show"]
PAGES = ["/", "/stats", "/stats/history", "/stats/schemas", "/metrics", "/healthz", "/readyz", "/subjects"]


def test_no_password_shows(cleanup, db, publisher):
    trial, registry = Trial(publisher), cleanup.enter_context(SchemaRegistry())
    registry.authorization = "Basic " + base64.b64encode(f"cdc:{SECRET}-registry".encode()).decode()
    db.password = f"{SECRET}-database"
    db.admin(f"alter role {db.name} password '{db.password}'")
    jaas = f'sasl.jaas.config=PlainLoginModule required username="cdc" password="{SECRET}-jaas";'
    (publisher.folder / "client.properties").write_text(jaas)
    (publisher.folder / "token").write_text(f"{SECRET}-token")
    publisher.env |= {"PGPASSWORD": f"{SECRET}-variable", "CDC_HTTP__PASSWORD": f"{SECRET}-http"}
    settings = {
        "reader.url": f"{db.url}?sslpassword={SECRET}-key",
        "formatter": {"encoding": "avro", "mask_key": f"${{command:echo {SECRET}-mask}}"},
        "registry.url": registry.url.replace("//", f"//cdc:{SECRET}-registry@"),
        "connector.properties_file": "client.properties",
        "connector.properties": {name: f"{SECRET}-{name}" for name in PROPERTIES} | {"debug": "conf,security"},
        "http": {"token": "${file:token}", "username": "ops"},
        "log.stats_on_exit": True,
    }
    publisher.configure(settings).start()
    seen = []

    def run(*arguments, code=None):
        result = publisher.run(*arguments, code=code)
        assert result.stdout or result.stderr
        seen.append(result.stdout)

    def look():
        for page in PAGES:
            answer = requests.get(publisher.http_url + page, auth=("ops", f"{SECRET}-http"), timeout=60)
            assert answer.status_code != 401
            seen.append(answer.text)

    trial.insert()
    publisher.wait_until(lambda: publisher.kafka.read(publisher.topic("t"), settle=False), "the row")
    for report in REPORTS:
        run(*report.split(), code=0)
    look()

    registry.outage = [503] * 1000
    db.sql("alter table t add v int; insert into t values (2, 2)")
    publisher.wait_for_log("is not available")
    run("status")
    look()
    publisher.stop()
    registry.outage = []

    at = f"127.0.0.1:{db.server.port}"
    sasl = ["connector.properties.security.protocol=SASL_PLAINTEXT", "connector.properties.sasl.mechanism=OAUTHBEARER"]
    for mistake in [
        [f"reader.url=postgres://{db.name}:{SECRET}-wrong@{at}/{db.name}"],
        [f"reader.url=host=127.0.0.1 port={db.server.port} password=two {SECRET}=words"],
        [f"reader.url=postgres://{at}/{db.name}?pasword={SECRET}"],
        [f"reader.url=jdbc:oracle://{at}/{db.name};password={SECRET}"],
        [f"registry.password={SECRET}-wrong"],
        [f"registry.url=cdc:{SECRET}@127.0.0.1"],
        [f"registry.token={SECRET}"],
        [f"http.token.value={SECRET}"],
        [f"http.pasword={SECRET}"],
        [f"connector.brokers=cdc:{SECRET}@127.0.0.1"],
        [f"connector.token_command=echo {SECRET}"],
        [f"connector.properties.sasl.pasword={SECRET}"],
        [*sasl],
        [*sasl, f"connector.properties.sasl.jaas.config=PlainLoginModule required password={SECRET} {SECRET};"],
    ]:
        overrides = [word for setting in mistake for word in ("--set", setting)]
        assert publisher.catch_up(*overrides, code=None).code in (1, 2), mistake
        run("check", *overrides)
        run("config", *overrides)
    for line in [f'password = "{SECRET}', f"password = {SECRET}", f'token = "${{command:echo {SECRET} >&2; false}}"']:
        publisher.config.write_text(f'name = "{db.name}"\n[http]\n{line}\n')
        run("config", code=2)

    seen += [path.read_text(errors="replace") for path in publisher.state_folder.iterdir() if path.is_file()]
    seen += [repr(record) for record in publisher.kafka.read(*(t for t in publisher.kafka.topics() if db.name in t))]
    forms = [SECRET, registry.authorization.split()[1]]
    assert [
        line for text in [*seen, publisher.log] for line in text.splitlines() if any(it in line for it in forms)
    ] == []
