"""What the stand-ins for web services share."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from testbed.certificates import Certificate
from testbed.ports import free_port


class LoopbackServer(ThreadingHTTPServer):
    """Serves within a `with` block, by HTTPS if it has a certificate."""

    def __init__(self, handler: type[BaseHTTPRequestHandler], certificate: Certificate | None) -> None:
        super().__init__(("127.0.0.1", free_port()), handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.file, certificate.key_file)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
