"""Certificates and key stores, made with the tools that users make theirs with."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from testbed import tools
from testbed.process import scratch


def _openssl(*arguments: str | Path) -> None:
    tools.run(tools.program("openssl"), *arguments)


def keytool(*arguments: str | Path) -> None:
    tools.java()
    # Java reads its arguments in the locale's encoding.
    tools.run("env", "LC_ALL=C.UTF-8", "keytool", "-J-XX:TieredStopAtLevel=1", "-noprompt", *arguments)


@dataclass
class Certificate:
    """Any of them can issue others. `file` also holds those between it and its root."""

    file: Path
    key_file: Path
    issuer: "Certificate | None"

    @classmethod
    def make(cls, name: str, issuer: "Certificate | None" = None, hosts: str = "IP:127.0.0.1") -> Self:
        """Self-signed unless it has an issuer."""
        folder = scratch("certificate")
        made = cls(folder / "certificate.pem", folder / "key.pem", issuer)
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        names = ["-subj", f"/CN={name}", *(["-addext", f"subjectAltName={hosts}"] if hosts else [])]
        signer: list[str | Path] = ["-CA", issuer.file, "-CAkey", issuer.key_file] if issuer else []
        _openssl("req", "-x509", *key, *names, *signer, "-out", made.file, "-keyout", made.key_file)
        if issuer and issuer.issuer:
            made.file.write_text(made.file.read_text() + issuer.file.read_text())
        return made

    def key_as(self, name: str, *options: str) -> Path:
        """The key in another form, by the options of `openssl pkcs8`."""
        _openssl("pkcs8", "-topk8", "-in", self.key_file, "-out", self.file.with_name(name), *options)
        return self.file.with_name(name)

    def with_key(self) -> Path:
        both = self.file.with_name("both.pem")
        both.write_text(self.key_file.read_text() + self.file.read_text())
        return both

    def pkcs12(self, password: str, *options: str) -> Path:
        store = scratch("store") / "client.p12"
        _openssl("pkcs12", "-export", "-in", self.with_key(), "-out", store, "-passout", f"pass:{password}", *options)
        return store

    def jks(self, password: str, key_password: str) -> Path:
        store = scratch("store") / "client.jks"
        source: list[str | Path] = ["-srckeystore", self.pkcs12("source", "-name", "own"), "-srcstorepass", "source"]
        target = ["-deststoretype", "JKS", "-deststorepass", password, "-destkeypass", key_password]
        keytool("-importkeystore", *source, "-srcalias", "own", "-destkeystore", store, *target)
        return store

    def trust_store(self, kind: str, password: str) -> Path:
        store = scratch("store") / "trusted"
        keytool("-importcert", "-file", self.file, "-keystore", store, "-storetype", kind, "-storepass", password)
        return store

    def revoking(self, *revoked: "Certificate") -> Path:
        """A revocation list that this one has signed."""
        folder = scratch("revoked")
        (folder / "index").touch()
        (folder / "conf").write_text(f"[ca]\ndefault_ca=own\n[own]\ndatabase={folder}/index\ndefault_md=sha256\n")
        own: list[str | Path] = ["ca", "-config", folder / "conf", "-cert", self.file, "-keyfile", self.key_file]
        for certificate in revoked:
            _openssl(*own, "-revoke", certificate.file)
        _openssl(*own, "-gencrl", "-crldays", "2", "-out", folder / "list.pem")
        return folder / "list.pem"
