"""MinIO, a real S3 server, which checks signatures and honours `If-None-Match`."""

import re
import shutil
from contextlib import suppress
from typing import Any, Self

import requests
from pyarrow.fs import S3FileSystem

from testbed import tools
from testbed.certificates import Certificate
from testbed.ports import free_port
from testbed.process import DEADLINE, Process, scratch
from testbed.server import OwnServer

BUCKET, REGION = "lake", "us-east-1"
KEY_ID, SECRET = "testbed", "testbed-secret"
OFFLINE = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": REGION}
"""Keeps AWS's clients from asking anybody else for keys or a region."""


class S3Server(OwnServer):
    """It has one bucket. `url` is a lake in it, and `settings` lead a target there."""

    def __init__(self, certificate: Certificate | None = None) -> None:
        self.folder = scratch("s3")
        self.port = free_port()
        self.endpoint = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"
        self.url = f"s3://{BUCKET}/warehouse"
        self.settings = {
            "target.url": self.url,
            "target.s3.endpoint": self.endpoint,
            "target.s3.region": REGION,
            "target.s3.access_key_id": KEY_ID,
            "target.s3.secret_access_key": SECRET,
        }
        (self.folder / "data" / BUCKET).mkdir(parents=True)
        (self.folder / "certs").mkdir()
        self._authority = None
        if certificate:
            shutil.copy(certificate.file, self.folder / "certs/public.crt")
            shutil.copy(certificate.key_file, self.folder / "certs/private.key")
            self._authority = self.settings["target.s3.ca_file"] = str((certificate.issuer or certificate).file)

    def start(self) -> Self:
        env = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
        options = ["--address", f"127.0.0.1:{self.port}", "--certs-dir", f"{self.folder}/certs", "--quiet"]
        minio = tools.from_conda("minio-server") / "minio"
        self.process = Process([minio, "server", *options, self.folder / "data"], self.folder / "log", env=env)
        self.process.wait_until(self._is_ready, "MinIO to be ready")
        return self

    def stop(self) -> None:
        self.process.close()

    def files(self) -> Any:
        """A pyarrow file system, whose paths are URLs without `s3://`."""
        return S3FileSystem(access_key=KEY_ID, secret_key=SECRET, region=REGION, endpoint_override=self.endpoint)

    def temporary_key(self) -> dict[str, str]:
        """One that the server has issued: its AccessKeyId, SecretAccessKey, SessionToken and Expiration."""
        login = ["--aws-sigv4", f"aws:amz:{REGION}:sts", "--user", f"{KEY_ID}:{SECRET}"]
        form = "Action=AssumeRole&Version=2011-06-15"
        answer = tools.run(tools.program("curl"), "-sS", "--fail-with-body", *login, "-d", form, self.endpoint)
        return dict(re.findall(r"<(AccessKeyId|SecretAccessKey|SessionToken|Expiration)>([^<]+)", answer))

    def iceberg_properties(self) -> dict[str, str]:
        """For pyiceberg and for Java's S3FileIO."""
        keys = {"s3.access-key-id": KEY_ID, "s3.secret-access-key": SECRET}
        regions = dict.fromkeys(["s3.region", "client.region"], REGION)
        return {"s3.endpoint": self.endpoint, "s3.path-style-access": "true", **keys, **regions}

    def _is_ready(self) -> bool:
        with suppress(requests.RequestException):
            address = f"{self.endpoint}/minio/health/cluster"
            return requests.get(address, timeout=DEADLINE, verify=self._authority or True).ok
        return False
