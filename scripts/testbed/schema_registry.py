"""A strict stand-in for Confluent's schema registry, since no real one can be installed from open packages.

It has the routes, statuses and error codes of Confluent's REST API for Avro subjects, and refuses what that API
refuses. Apache's `avro` package judges schemas and their compatibility, so it shares no code with the product.
"""

import json
import ssl
import threading
import warnings
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import avro.errors
import avro.schema
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType

from testbed.certificates import Certificate
from testbed.ports import free_port

MEDIA_TYPES = ("application/vnd.schemaregistry.v1+json", "application/vnd.schemaregistry+json", "application/json")
LEVELS = {"NONE"} | {level + scope for level in ("BACKWARD", "FORWARD", "FULL") for scope in ("", "_TRANSITIVE")}


class Refusal(Exception):
    """An error code, whose first three digits are the HTTP status, and its message."""

    def __init__(self, code: int, message: str) -> None:
        self.code, self.message = code, message


def _parse(text: str) -> avro.schema.Schema:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", avro.errors.IgnoredLogicalType)
        return avro.schema.parse(text)


def _obstacles(reader: str, writer: str) -> list[str]:
    checker = ReaderWriterCompatibilityChecker()  # type: ignore[no-untyped-call]
    result = checker.get_compatibility(_parse(reader), _parse(writer))
    return sorted(result.messages) if result.compatibility is SchemaCompatibilityType.incompatible else []


class Subjects:
    """The registry's contents, and the API without HTTP."""

    def __init__(self) -> None:
        self._schemas: list[str] = []
        self._versions: dict[str, list[int]] = {}
        self._levels: dict[tuple[str, ...], str] = {(): "BACKWARD"}

    def answer(self, method: str, path: list[str], body: Any) -> Any:
        match method, path:
            case "GET", ["schemas", "ids", number]:
                if not number.isdigit() or not 1 <= int(number) <= len(self._schemas):
                    raise Refusal(40403, f"Schema {number} not found")
                return {"schema": self._schemas[int(number) - 1]}
            case "GET", ["subjects"]:
                return sorted(self._versions)
            case "GET", ["subjects", subject, "versions"]:
                return list(range(1, len(self._ids(subject)) + 1))
            case "GET", ["subjects", subject, "versions", version]:
                return self._version(subject, version)
            case "POST", ["subjects", subject, "versions"]:
                return {"id": self._register(subject, self._posted(body))}
            case "POST", ["subjects", subject]:
                texts = [self._schemas[number - 1] for number in self._ids(subject)]
                if (text := self._posted(body)) not in texts:
                    raise Refusal(40403, "Schema not found")
                return self._version(subject, str(texts.index(text) + 1))
            case "GET", ["config", *scope] if len(scope) <= 1:
                if tuple(scope) not in self._levels:
                    raise Refusal(40408, "Subject does not have subject-level compatibility configured")
                return {"compatibilityLevel": self._levels[tuple(scope)]}
            case "PUT", ["config", *scope] if len(scope) <= 1:
                if (level := body.get("compatibility")) not in LEVELS:
                    raise Refusal(42203, "Invalid compatibility level")
                self._levels[tuple(scope)] = level
                return {"compatibility": level}
        raise Refusal(404, "HTTP 404 Not Found")

    def _ids(self, subject: str) -> list[int]:
        if subject not in self._versions:
            raise Refusal(40401, f"Subject '{subject}' not found.")
        return self._versions[subject]

    def _version(self, subject: str, version: str) -> dict[str, Any]:
        if version not in ("latest", "-1") and not (version.isdigit() and 1 <= int(version) < 2**31):
            raise Refusal(42202, f"The specified version '{version}' is not a valid version id.")
        ids = self._ids(subject)
        number = int(version) if version.isdigit() else len(ids)
        if number > len(ids):
            raise Refusal(40402, f"Version {number} not found.")
        found = ids[number - 1]
        return {"subject": subject, "version": number, "id": found, "schema": self._schemas[found - 1]}

    @staticmethod
    def _posted(body: Any) -> str:
        """The posted schema without its white space, which a registry does not keep."""
        if body.get("schemaType", "AVRO") != "AVRO" or not isinstance(body.get("schema"), str):
            raise Refusal(42201, "Invalid schema: only Avro, as a string")
        try:
            _parse(body["schema"])
        except avro.errors.AvroException as error:
            raise Refusal(42201, f"Invalid schema: {error}") from None
        return json.dumps(json.loads(body["schema"]), separators=(",", ":"))

    def _register(self, subject: str, text: str) -> int:
        earlier = [self._schemas[number - 1] for number in self._versions.get(subject, [])]
        if text not in earlier:
            level = self._levels.get((subject,), self._levels[()])
            for old in earlier if level.endswith("_TRANSITIVE") else earlier[-1:]:
                found = _obstacles(text, old) if level.startswith(("BACKWARD", "FULL")) else []
                found += _obstacles(old, text) if level.startswith(("FORWARD", "FULL")) else []
                if found:
                    refused = f'Schema being registered is incompatible with an earlier schema for subject "{subject}"'
                    raise Refusal(409, f"{refused}, details: {found}")
            if text not in self._schemas:
                self._schemas.append(text)
            self._versions.setdefault(subject, []).append(self._schemas.index(text) + 1)
        return self._schemas.index(text) + 1


class SchemaRegistry:
    """Serves `Subjects` on loopback within a `with` block. Its attributes may be changed while it runs."""

    def __init__(self, certificate: Certificate | None = None, client: Certificate | None = None) -> None:
        self.authorization: str | None = None
        """The header that every request must have."""
        self.read_only = False
        """Whether the user may only read and look up."""
        self.outage: list[int] = []
        """Statuses with which the next requests are answered, one each. 0 cuts the connection."""
        self._subjects = Subjects()
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", free_port()), _Handler)
        self._server.registry = self
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self._server.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.file, certificate.key_file)
            if client:
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(client.file)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    def answer(self, request: BaseHTTPRequestHandler, content: bytes) -> Any:
        path = [unquote(part) for part in urlsplit(request.path).path.split("/")[1:]]
        with self._lock:
            if self.outage:
                raise Refusal(self.outage.pop(0), "Error in the backend data store")
            if self.authorization and request.headers["Authorization"] != self.authorization:
                raise Refusal(401, "Unauthorized")
            if self.read_only and request.command != "GET" and (len(path), path[0]) != (2, "subjects"):
                raise Refusal(40301, "User is denied operation Write on this subject")
            if not any(kind in request.headers.get("Accept", "*/*") for kind in (*MEDIA_TYPES, "*/*")):
                raise Refusal(406, "HTTP 406 Not Acceptable")
            if request.command == "GET":
                return self._subjects.answer("GET", path, None)
            if request.headers.get_content_type() not in MEDIA_TYPES:
                raise Refusal(415, "HTTP 415 Unsupported Media Type")
            try:
                body = dict(json.loads(content))
            except (ValueError, TypeError):
                raise Refusal(400, "The body is no JSON object") from None
            return self._subjects.answer(request.command, path, body)

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    registry: SchemaRegistry


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def do_GET(self) -> None:
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, body = 200, self.server.registry.answer(self, content)
        except Refusal as refusal:
            status, body = int(str(refusal.code)[:3]), {"error_code": refusal.code, "message": refusal.message}
        if not status:
            self.close_connection = True
            return
        encoded = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", MEDIA_TYPES[0])
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    do_POST = do_PUT = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""
