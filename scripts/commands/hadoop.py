"""Tests lakes on HDFS and in a Hive metastore, with Kerberos and without. Any other arguments go to pytest."""

import argparse
import os
import subprocess
import sys

from testbed import tools
from testbed.process import run_script


def main() -> int:
    _, for_pytest = argparse.ArgumentParser(prog="scripts/hadoop", description=__doc__).parse_known_args()
    os.chdir(tools.CHECKOUT)
    tools.build()
    return subprocess.call(
        [sys.executable, "-m", "pytest", "tests/hadoop.py", "tests/classic_pipeline.py", *for_pytest]
    )


if __name__ == "__main__":
    run_script(main)
