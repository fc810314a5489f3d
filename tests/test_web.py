"""The console, in a real browser."""

import json
import os

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from testbed import tools
from testbed.process import wait_until

ODD_NAME = "<img src=x onerror=document.title='ran'>\\\""
PASSWORD = "a console password"
VIEWS = ["overview", "tables", "messages", "schemas", "dead-letters"]


@pytest.fixture
def browser(cleanup):
    program, driver = tools.chromium()
    options = webdriver.ChromeOptions()
    options.binary_location = str(program)
    for flag in ("headless", "disable-gpu", "disable-background-networking", "window-size=1280,900"):
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    return cleanup.enter_context(webdriver.Chrome(options, webdriver.ChromeService(str(driver))))


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].filter((it) => it.checkVisibility()).map((it) => it.textContent)"
    return browser.execute_script(script, selector)


def shows(browser, selector, words):
    return wait_until(
        lambda: [text for text in texts(browser, selector) if words in text], f"{selector} to show {words}"
    )


def tab_to(browser, name):
    """As one who has only a keyboard. `name` is the element's id, label or text."""
    script = "const it = document.activeElement; return [it.id, it.ariaLabel, it.textContent]"
    for _ in range(80):
        if name in browser.execute_script(script):
            return browser.switch_to.active_element
        webdriver.ActionChains(browser).send_keys(Keys.TAB).perform()
    raise AssertionError(f"the keyboard does not reach {name}")


def test_the_page_follows_the_publisher_and_shows_names_as_text(db, make_publisher, make_target, make_db, browser):
    odd = '"' + ODD_NAME.replace('"', '""') + '"'
    db.sql(f"create table parcels (id int primary key, note text); create table {odd} (id int primary key)")
    db.sql("; ".join(f"create table quiet{number} (id int primary key)" for number in range(110)))
    quiet = {"match": "public.quiet*", "topic": "{name}.quiet"}
    publisher = make_publisher({"reader.exclude": ["public.quiet7"], "table": [quiet]})
    publisher.catch_up()
    target = make_target(publisher, make_db())
    target.catch_up()
    publisher.start()
    browser.get(publisher.http_url)

    wait_until(lambda: texts(browser, "#condition.ok") == ["idle"], "the page to say idle")
    shows(browser, "#foremost-note", "111 published, 1 excluded")
    db.sql(f"insert into parcels select generate_series(1, 1234), 'a private note'; insert into {odd} values (1)")
    db.sql("delete from parcels where id < 3")
    row = ["public.parcels", "published", publisher.topic("parcels"), "1,234", "0", "2"]
    wait_until(lambda: texts(browser, "#foremost tr:first-child td")[:6] == row, "the counts to appear")
    assert texts(browser, "#foremost .name")[:2] == ["public.parcels", f"public.{ODD_NAME}"]
    wait_until(lambda: texts(browser, "#rate-chart text")[2:3] not in ([], ["10"]), "the chart to scale to the traffic")
    shows(browser, "#servers", f"127.0.0.1:{db.server.port}/{db.name}Brokers{publisher.kafka.brokers[0]}")
    target.catch_up()
    db.sql("alter table parcels add weight int default 1; insert into parcels values (1)")
    shows(browser, "#targets", f"{target.name}about 2 messages behind")

    tab_to(browser, "Tables").send_keys(Keys.ENTER)
    shows(browser, "#rows-note", "1 to 100 of 112 tables")
    shows(browser, "#rows tr:first-child", "1,232 different rows (in weight)")
    tab_to(browser, "later").send_keys(Keys.ENTER)
    shows(browser, "#rows tr:last-child", 'public.quiet7excludedreader.exclude has "public.quiet7"')
    tab_to(browser, "filter").send_keys("<IMG")
    wait_until(lambda: texts(browser, "#rows .name") == [f"public.{ODD_NAME}"], "the filter to work")
    tab_to(browser, "Schemas").send_keys(Keys.ENTER)
    shows(browser, "#schema-list section:first-child", f"{publisher.topic('parcels')}added weight (integer)")
    browser.find_element(By.CSS_SELECTOR, "#schema-list summary").send_keys(Keys.ENTER)
    shows(browser, "#schema-list pre", '"name": "weight"')
    browser.find_element(By.LINK_TEXT, "Messages").click()
    shows(browser, "#closed", "Rows are not shown here")
    assert (texts(browser, "main img"), texts(browser, "#login"), browser.get_log("browser")) == ([], [], [])

    loaded = browser.execute_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert loaded and all(url.startswith(f"{publisher.http_url}/") for url in loaded)
    metrics = f"{publisher.http_url}/metrics"
    for url in {*loaded, metrics}:
        body = requests.get(url, timeout=30).text
        assert db.password not in body and "a private note" not in body
        assert requests.post(url, timeout=30).status_code == 405
    for path in ("messages", "explain", "snapshot", "verify"):
        asked = {"topic": publisher.topic("parcels"), "table": "public.parcels", "key": "5"}
        refused = requests.post(f"{publisher.http_url}/console/{path}", json=asked, timeout=30)
        assert (refused.status_code, refused.json()["cause"].endswith("is off")) == (403, True)
    families = text_string_to_metric_families(requests.get(metrics, timeout=30).text)
    assert f"public.{ODD_NAME}" in {sample.labels.get("table") for family in families for sample in family.samples}

    publisher.stop()
    wait_until(lambda: texts(browser, "#condition.critical") == ["unreachable"], "the page to notice the stop")


def test_rows_and_actions_need_a_login_keep_the_masks_and_work_by_keyboard_on_a_phone(db, make_publisher, browser):
    small = {"connector.on_oversize": "dead-letter", "connector.topic_config": {"max.message.bytes": "50000"}}
    publisher = make_publisher({"http.rows": True, "http.actions": True, "connector.partitions": 2, **small})
    assert "http.rows needs a login, even on loopback" in publisher.run("start", code=2).stderr
    publisher.configure({"http.console_password": PASSWORD})
    db.sql(
        "create table t (id bigint primary key, card text, note text); create table big (id int primary key, v text)"
    )
    publisher.catch_up()
    db.sql("insert into t select n, '4111 1111', 'early' from generate_series(1, 120) n")
    db.sql("insert into t values (9007199254740993, '4111 1111', %s)", ODD_NAME)
    db.sql("insert into big values (4242, repeat('x', 60000))")
    publisher.catch_up()
    publisher.configure({"table": [{"match": "public.t", "mask": {"card": {"keep": 2}}}]}).start()

    def post(path, password=PASSWORD, **asked):
        login = {"Authorization": f"Bearer {password}"}
        return requests.post(f"{publisher.http_url}/console/{path}", json=asked, headers=login, timeout=30)

    topic = publisher.topic("t")
    for path in ("messages", "explain", "snapshot", "verify"):
        assert post(path, "a wrong password", topic=topic, table="public.t").status_code == 403
        ambient = requests.post(
            f"{publisher.http_url}/console/{path}",
            json={"topic": topic, "table": "public.t"},
            auth=("", PASSWORD),
            timeout=30,
        )
        assert ambient.status_code == 403
    assert post("messages", topic="_cdc.schemas").status_code == 400
    pages = [post("messages", topic=topic, **{"from": "earliest"}).json()]
    while not pages[-1]["is_at_end"]:
        pages.append(post("messages", topic=topic, cursor=pages[-1]["cursor"]).json())
    rows = [json.loads(message["value"])["after"] for page in pages for message in page["messages"]]
    assert sorted(row["id"] for row in rows) == [*range(1, 121), 9007199254740993]
    assert {row["card"] for row in rows} == {"41"}
    assert {it["partition"] for it in post("messages", topic=topic, partition=1).json()["messages"]} == {1}

    phone = {"width": 360, "height": 740, "deviceScaleFactor": 2, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.get(f"{publisher.http_url}/#dead-letters")
    assert "4242" not in shows(browser, "#letters tr", "public.bigoversize")[0]
    tab_to(browser, "password").send_keys(PASSWORD, Keys.ENTER)
    shows(browser, "#letters tr", '{"id":4242}')

    tab_to(browser, "Messages").send_keys(Keys.ENTER)
    tab_to(browser, "topic").send_keys(topic)
    tab_to(browser, "key").send_keys("9007199254740993", Keys.ENTER)
    shows(browser, "#messages-note", "1 message,")
    tab_to(browser, "tail").send_keys(Keys.SPACE)
    db.sql("update t set note = 'late' where id > 100")
    wait_until(lambda: texts(browser, "#message-list .tag") == ["update", "insert"], "the live tail")
    browser.find_element(By.CSS_SELECTOR, "#message-list details:last-child summary").send_keys(Keys.ENTER)
    [shown] = shows(browser, "#message-list pre", "9007199254740993")
    assert json.loads(shown)["after"] == {"id": 9007199254740993, "card": "41", "note": ODD_NAME}
    tab_to(browser, "Explain this row").send_keys(Keys.ENTER)
    shows(browser, "#answer pre", "public.t id=9007199254740993: EQUAL")
    assert "4111" not in browser.page_source and texts(browser, "main img") == []

    tab_to(browser, "Tables").send_keys(Keys.ENTER)
    shows(browser, "#rows", "Snapshot")
    tab_to(browser, "Snapshot public.t").send_keys(Keys.ENTER)
    browser.switch_to.alert.accept()
    publisher.wait_for_log("copied public.t: 121 rows")
    tab_to(browser, "Verify public.t").send_keys(Keys.ENTER)
    shows(browser, "#rows .audit", "equal")
    for view in VIEWS:
        browser.execute_script(f"location.hash = '{view}'")
        wait_until(lambda: texts(browser, f"#{view}-view"), "the view")  # noqa: B023
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 360, view
    assert (browser.get_log("browser"), PASSWORD in publisher.log) == ([], False)
