"""Runs Kafka's and Debezium's real transforms on the messages of scripts/transform_cases, and checks the recording of
what they gave. `cargo test received` holds the program's own transforms against that recording.
"""

import argparse
import json
import zlib
from pathlib import Path

from testbed import debezium, tools
from testbed.kafka_cluster import QUICK_START
from testbed.process import run_script, scratch
from transform_cases import chains

RECORDED = tools.CHECKOUT / "tests/transforms/recorded.json.zz"


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/transforms", description=__doc__)
    parser.add_argument("--record", action="store_true", help="keep the outcomes as the tests' data")
    options = parser.parse_args()

    cases, folder = list(chains.cases()), scratch("transforms")
    jobs = [{"config": config, "message": message} for config, messages in cases for message in messages]
    (folder / "jobs").write_text("".join(json.dumps(job) + "\n" for job in jobs))
    program = Path(tools.__file__).with_name("RunTransforms.java")
    settings = ["-Duser.timezone=UTC", "-Duser.language=en", "-Duser.country=US"]
    # Before release 19, Java writes some floats with more digits than they need.
    java = tools.from_conda("openjdk=21") / "java"
    tools.run(java, *QUICK_START, *settings, "-cp", debezium.class_path(), program, folder / "jobs", folder / "out")
    lines = (folder / "out").read_text().split("\n")[:-1]
    outcomes, failures = map(json.loads, lines), lines.count('"fails"')
    found = [{"config": config, "runs": [[it, next(outcomes)] for it in messages]} for config, messages in cases]
    print(f"{len(cases)} chains and {len(jobs)} messages, of which Kafka {tools.KAFKA_VERSION} fails on {failures}")
    if options.record:
        RECORDED.write_bytes(zlib.compress(json.dumps(found).encode(), 9))
    elif json.loads(zlib.decompress(RECORDED.read_bytes())) != found:
        print("FAILED: the recording differs. Run scripts/transforms --record, and then cargo test received")
        return 1
    return 0


if __name__ == "__main__":
    run_script(main)
