"""Kills the publisher again and again under pgbench, once for each checkpoint store. Confluent's Avro deserializer must
then read every change exactly once, in order."""

import argparse
import random

from testbed import KafkaCluster, PostgresServer, Publisher, tools
from testbed.pgbench import kill_under_load
from testbed.process import run_script
from testbed.shared import start_both


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/crash", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="how long pgbench runs (default: 60)")
    parser.add_argument("--kills", type=int, default=10, help="how often the publisher gets SIGKILL (default: 10)")
    parser.add_argument("--rate", type=int, help="transactions a second (default: as many as the server takes)")
    parser.add_argument("--store", choices=["kafka", "file"], help="only this checkpoint store")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 31), help="of the workload and the kills")
    options = parser.parse_args()

    tools.build()
    postgres, kafka = start_both(PostgresServer(), KafkaCluster())
    exact = True
    for store in [options.store] if options.store else ["kafka", "file"]:
        print(f"checkpoint.store = {store}, seed {options.seed}", flush=True)
        with (
            postgres.create_database() as database,
            Publisher(database, kafka, {"checkpoint.store": store}) as publisher,
        ):
            result = kill_under_load(
                publisher,
                seconds=options.seconds,
                kills=options.kills,
                seed=options.seed,
                rate=options.rate,
                report=lambda line: print(f"  {line}", flush=True),
            )
            print(f"  {'ok' if result.is_exact else 'FAILED'}: {result}", flush=True)
            if not result.is_exact:
                print(publisher.log)
                exact = False
    return 0 if exact else 1


if __name__ == "__main__":
    run_script(main)
