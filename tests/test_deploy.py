"""The files under conf/deploy fit the program. `scripts/check-deploy` checks them with their own tools."""

import re
import tomllib

import requests

from testbed.tools import CHECKOUT

DEPLOY = CHECKOUT / "conf/deploy"


def test_the_compose_demo_publishes_and_has_every_metric_that_alerts_and_dashboard_use(db, kafka, publisher):
    db.sql((DEPLOY / "demo/shop.sql").read_text())
    publisher.config.write_text((DEPLOY / "demo/cdcPublisher.toml").read_text())
    publisher.env |= {
        "CDC_NAME": db.name,
        "CDC_READER__URL": db.url,
        "CDC_CONNECTOR__BROKERS": ",".join(kafka.brokers),
        "CDC_HTTP__LISTEN": f"127.0.0.1:{publisher.http_port}",
    }
    assert [message.value["after"]["name"] for message in publisher.start().wait_for_messages(2)] == [
        "teapot",
        "kettle",
    ]

    served = set(re.findall(r"cdc_\w+", requests.get(f"{publisher.http_url}/metrics", timeout=30).text))
    for file in ("prometheus-alerts.yml", "grafana-dashboard.json"):
        used = set(re.findall(r"cdc_\w+", (DEPLOY / file).read_text()))
        assert len(used) >= 5
        assert used - served == set()


def test_the_chart_has_the_programs_version():
    version = tomllib.loads((CHECKOUT / "Cargo.toml").read_text())["package"]["version"]
    assert re.findall(r"(?mi)^(?:app)?version: (.*)", (DEPLOY / "helm/Chart.yaml").read_text()) == [version] * 2
