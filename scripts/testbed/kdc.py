"""A Kerberos realm of one's own, on loopback. It asks no DNS and touches none of the system's files."""

from pathlib import Path
from typing import Self

from testbed import tools
from testbed.ports import free_port, is_listening
from testbed.process import Process, scratch

REALM = "TESTBED.INVALID"

CONFIGURATION = """\
[libdefaults]
default_realm = {realm}
default_ccache_name = {folder}/tickets
dns_lookup_kdc = false
dns_lookup_realm = false
dns_uri_lookup = false
dns_canonicalize_hostname = false
rdns = false
udp_preference_limit = 1
[realms]
{realm} = {{
    kdc = 127.0.0.1:{port}
    kdc_listen = ""
    kdc_tcp_listen = 127.0.0.1:{port}
    database_name = {folder}/principals
    key_stash_file = {folder}/stash
}}
"""


class Kdc:
    """Made stopped; `start`, or a `with` block, runs it. `env` points a program at it."""

    process: Process

    def __init__(self) -> None:
        self._server = tools.program("krb5kdc", "krb5-kdc krb5-admin-server krb5-user", "krb5-server", "krb5")
        self._port = free_port()
        self.folder = scratch("kdc")
        self.configuration = self.folder / "krb5.conf"
        self.configuration.write_text(CONFIGURATION.format(realm=REALM, folder=self.folder, port=self._port))
        self.env = dict.fromkeys(["KRB5_CONFIG", "KRB5_KDC_PROFILE"], str(self.configuration))
        self._run("kdb5_util", "create", "-s", "-P", "master")

    def keytab(self, principal: str) -> Path:
        """Makes the principal if need be, and gives it new keys, which puts its earlier keytabs out of date."""
        file = scratch("keytab") / "it's a.keytab"
        self._run("kadmin.local", "-q", f"addprinc -randkey {principal}")
        self._run("kadmin.local", "ktadd", "-k", str(file), principal)
        return file

    def limit_tickets(self, principal: str, seconds: int) -> None:
        self._run("kadmin.local", "modprinc", "-maxlife", f"{seconds}s", principal)

    def start(self) -> Self:
        self.process = Process([self._server, "-n"], self.folder / "log", env=self.env)
        self.process.wait_until(lambda: is_listening(self._port), "the KDC to listen")
        return self

    def stop(self) -> None:
        self.process.close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _run(self, *command: str) -> None:
        Process(command, self.folder / "log", env=self.env).finish()
