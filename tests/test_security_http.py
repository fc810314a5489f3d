"""Logins, TLS and limits of the HTTP port, and passwords that stay out of sight."""

import base64
import socket
from contextlib import suppress

import pytest
import requests
from confluent_kafka.schema_registry import SchemaRegistryClient

from secured import SECRET, Trial
from testbed.certificates import Certificate
from testbed.ports import is_listening

TOKEN, PASSWORD = f"{SECRET}-token", f"{SECRET}:pässword"


def test_logins_over_tls(publisher):
    trial, authority, later = Trial(publisher), Certificate.make("authority"), Certificate.make("later")
    own = Certificate.make("publisher", Certificate.make("department", authority))
    logins = {"token": TOKEN, "username": "ops", "password": PASSWORD}
    files = {"cert_file": str(own.file), "key_file": str(later.key_file)}
    publisher.configure({"http": logins | files, "formatter.encoding": "avro"})
    trial.is_refused("is not the key of http.cert_file", code=2)
    publisher.configure({"http.key_file": str(own.key_file)}).start()
    url = publisher.wait_for_log(r"the status page is at (https://\S+)/")[1]

    def get(path, login=None, trusted=authority):
        headers = {"Authorization": login} if login else {}
        return requests.get(url + path, headers=headers, verify=trusted.file, timeout=60)

    def basic(login):
        return f"Basic {base64.b64encode(login.encode()).decode()}"

    for path in ["/", "/stats", "/metrics", "/subjects"]:
        for login in [f"Bearer {TOKEN}", basic(f"ops:{PASSWORD}"), basic(f"anyone:{TOKEN}")]:
            assert get(path, login).status_code == 200
        for login in [None, "Bearer ", f"Bearer {TOKEN}x", basic(f"dev:{PASSWORD}"), basic("ops:"), "Basic !"]:
            refused = get(path, login)
            assert (refused.status_code, refused.headers["WWW-Authenticate"][:5]) == (401, "Basic")
    assert (get("/healthz").status_code, get("/healthz").text) == (200, "")
    assert get("/healthz", f"Bearer {TOKEN}").text

    trial.insert()
    settings = {"url": url, "ssl.ca.location": str(authority.file), "basic.auth.user.info": f"consumer:{TOKEN}"}
    with SchemaRegistryClient(settings) as registry:
        publisher.wait_until(lambda: f"{publisher.topic('t')}-value" in registry.get_subjects(), "the schema")

    with pytest.raises(requests.exceptions.SSLError):
        get("/healthz", trusted=later)
    own.file.write_text(later.file.read_text())
    assert get("/healthz").ok, "half of a new pair changes nothing"
    own.key_file.write_text(later.key_file.read_text())
    assert get("/healthz", trusted=later).ok
    trial.keeps_secrets()


def test_a_login_needs_all_its_parts(publisher):
    for setting, words in [
        ("username=ops", "needs http.password"),
        ("token=", "is empty"),
        ("key_file=k", "cert_file"),
    ]:
        assert words in publisher.catch_up("--set", f"http.{setting}", code=2).stderr


def test_requests_are_bounded_in_size_and_time(publisher, cleanup):
    publisher.spawn("registry").wait_until(lambda: is_listening(publisher.http_port), "the registry to listen")

    def send(text):
        connection = cleanup.enter_context(socket.create_connection(("127.0.0.1", publisher.http_port), 60))
        with suppress(ConnectionError):  # The answer may come before the request's end.
            connection.sendall(text.encode())
        return connection

    post = "POST /subjects/s HTTP/1.1\r\nHost: here\r\n"
    silent, half_a_head, half_a_body = send(""), send(post), send(f"{post}Content-Length: 9\r\n\r\n{{")
    chunk = f"10000\r\n{'x' * 0x10000}\r\n"
    assert send(f"{post}Content-Length: {3 << 20}\r\n\r\n").recv(12) == b"HTTP/1.1 413"
    assert send(f"{post}Transfer-Encoding: chunked\r\n\r\n{chunk * 33}").recv(12) == b"HTTP/1.1 413"
    assert send(f"{post}Cookie: {'x' * (200 << 10)}\r\n\r\n").recv(12) == b"HTTP/1.1 431"
    assert requests.get(f"{publisher.http_url}/mode", timeout=60).ok
    assert (silent.recv(1), half_a_head.recv(1)) == (b"", b"")
    assert half_a_body.recv(12) == b"HTTP/1.1 408"
