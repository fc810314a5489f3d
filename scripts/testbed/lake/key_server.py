"""A stand-in for the services of AWS that hand out keys: STS, a container's agent, and an instance's metadata."""

import json
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any

from testbed.certificates import Certificate
from testbed.http_server import LoopbackServer

PROOF = "proof-of-identity"
"""What STS and the container's agent want to see."""


class KeyServer(LoopbackServer):
    """Hands out `key` on loopback, within a `with` block."""

    def __init__(self, key: Mapping[str, str], certificate: Certificate | None = None) -> None:
        super().__init__(_Handler, certificate)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        self.key = key
        self.asked: set[str] = set()
        """Which of `sts`, `container` and `instance` have handed it out."""

    def answer(self, path: str, authorization: str | None) -> str | None:
        as_json = json.dumps({**self.key, "Token": self.key["SessionToken"]})
        if f"WebIdentityToken={PROOF}" in path:
            self.asked.add("sts")
            parts = "".join(f"<{name}>{value}</{name}>" for name, value in self.key.items())
            result = "AssumeRoleWithWebIdentityResult"
            return f"<Response><{result}><Credentials>{parts}</Credentials></{result}></Response>"
        if (path, authorization) == ("/container", PROOF):
            self.asked.add("container")
            return as_json
        if path == "/latest/meta-data/iam/security-credentials/etl":
            self.asked.add("instance")
            return as_json
        return {"/latest/api/token": "session", "/latest/meta-data/iam/security-credentials/": "etl"}.get(path)


class _Handler(BaseHTTPRequestHandler):
    server: KeyServer

    def do_GET(self) -> None:
        body = self.server.answer(self.path, self.headers["Authorization"])
        self.send_response(200 if body else 403)
        self.send_header("Content-Length", str(len(body or "")))
        self.end_headers()
        self.wfile.write((body or "").encode())

    do_PUT = do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""
