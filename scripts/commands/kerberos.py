"""Builds the publisher with Kerberos, in target/gssapi, and tests it with a KDC and a broker of its own."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from testbed import tools
from testbed.process import run_script


def main() -> int:
    argparse.ArgumentParser(prog="scripts/kerberos", description=__doc__).parse_args()
    os.chdir(tools.CHECKOUT)
    tools.require(
        lambda: Path("/usr/include/sasl/sasl.h").exists() and any(Path("/usr").glob("lib*/**/sasl2/libgssapiv2.so*")),
        "libsasl2-dev libsasl2-modules-gssapi-mit",
        "cyrus-sasl-devel cyrus-sasl-gssapi",
        "cyrus-sasl",
    )
    os.environ["CARGO_TARGET_DIR"] = "target/gssapi"
    tools.build(features="gssapi")
    return subprocess.call([sys.executable, "-m", "pytest", "tests/kerberos.py"])


if __name__ == "__main__":
    run_script(main)
