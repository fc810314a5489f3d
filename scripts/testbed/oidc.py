"""A stand-in for an OIDC server: the client credentials grant, with signed tokens that a real broker verifies."""

import base64
import json
import time
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs

from joserfc import jwt
from joserfc.jwk import RSAKey

from testbed.certificates import Certificate
from testbed.http_server import LoopbackServer
from testbed.process import scratch

AUDIENCE = "kafka"
ISSUER = "testbed"


class OidcServer(LoopbackServer):
    """Serves HTTPS on loopback within a `with` block. Its attributes may be changed while it runs."""

    def __init__(self, certificate: Certificate, client_id: str, secret: str, scope: str) -> None:
        super().__init__(_Handler, certificate)
        self.url = f"https://127.0.0.1:{self.server_port}/token"
        self.client_id, self.secret, self.scope = client_id, secret, scope
        self.lifetime = 600
        self.available = True
        self.issued: list[str] = []
        self._key = RSAKey.generate_key(2048, {"kid": "one", "alg": "RS256", "use": "sig"})
        self.keys_file = scratch("oidc") / "keys.json"
        self.keys_file.write_text(json.dumps({"keys": [self._key.as_dict(private=False)]}))

    def token(self, audience: str = AUDIENCE) -> str:
        now = int(time.time())
        claims = {"sub": self.client_id, "iss": ISSUER, "aud": audience, "iat": now, "exp": now + self.lifetime}
        self.issued.append(jwt.encode({"alg": "RS256", "kid": "one"}, claims, self._key))
        return self.issued[-1]

    def answer(self, authorization: str, form: str) -> tuple[int, dict[str, Any]]:
        sent = base64.b64decode(authorization.removeprefix("Basic ")).decode()
        if not self.available:
            return 503, {}
        if sent != f"{self.client_id}:{self.secret}":
            # Some servers do repeat what they were sent.
            return 401, {"error": "invalid_client", "error_description": f"unknown: {sent}"}
        if parse_qs(form) != {"grant_type": ["client_credentials"], "scope": [self.scope]}:
            return 400, {"error": "invalid_scope"}
        return 200, {"access_token": self.token(), "token_type": "Bearer", "expires_in": self.lifetime}


class _Handler(BaseHTTPRequestHandler):
    server: OidcServer

    def do_POST(self) -> None:
        form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        status, body = self.server.answer(self.headers["Authorization"], form)
        self.send_response(status)
        self.send_header("Content-Length", str(len(encoded := json.dumps(body).encode())))
        self.end_headers()
        self.wfile.write(encoded)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""
