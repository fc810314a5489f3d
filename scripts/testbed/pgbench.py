"""Kills a publisher under pgbench's standard workload, and compares its topics with the database's own record.

At scale 1 every transaction updates the one branch, and holds that row's lock while it inserts into the history. So the
numbered history is in commit order, and every change that was made can be worked out from it.
"""

import random
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator

from testbed import tools
from testbed.database import Database
from testbed.messages import Message
from testbed.process import Process, wait_until
from testbed.publisher import Publisher
from testbed.tally import Tally, tally

COLUMNS = {
    "public.pgbench_accounts": ("aid", "abalance"),
    "public.pgbench_tellers": ("tid", "tbalance"),
    "public.pgbench_branches": ("bid", "bbalance"),
    "public.pgbench_history": ("id", "delta"),
}


def wait_for_progress(publisher: Publisher) -> None:
    """Waits until the publisher writes more to its topics, which shows that it is at work."""

    def written() -> int:
        return sum(publisher.kafka.end_offsets(publisher.topics()).values())

    before = written()
    publisher.wait_until(lambda: written() > before, "the publisher to publish")


def kill_under_load(
    publisher: Publisher,
    *,
    seconds: float,
    kills: int,
    seed: int,
    rate: int | None = None,
    report: Callable[[str], None] = lambda _: None,
) -> Tally:
    """Each kill comes at a random moment of its share of the time, and never before the publisher is at work again."""
    database = publisher.database
    pgbench = database.server.program("pgbench")
    Process([pgbench, "--initialize", "--init-steps=dtgp", database.url], publisher.folder / "pgbench.log").finish()
    database.sql("alter table pgbench_history add id bigserial primary key")
    publisher.configure({"connector.partitions": 3}).start()

    chance = random.Random(seed)
    options = ["--no-vacuum", "--client=4", "--time=86400", f"--random-seed={seed}", *([f"-R{rate}"] if rate else [])]
    with Process([pgbench, *options, database.url], publisher.folder / "pgbench.log") as load:
        began = time.monotonic()
        for kill in range(kills):
            wait_for_progress(publisher)
            due = began + (kill + chance.random()) * seconds / kills
            time.sleep(max(due - time.monotonic(), chance.uniform(0, 0.3)))
            publisher.kill()
            report(f"kill {kill + 1} at {time.monotonic() - began:.1f} s")
            publisher.start()
        time.sleep(max(began + seconds - time.monotonic(), 0))
        if not load.running:
            raise tools.BedError(f"pgbench ended early:\n{load.log}")
    sessions = "select count(*) from pg_stat_activity where datname = %s and application_name = 'pgbench'"
    wait_until(lambda: database.value(sessions, database.name) == 0, "pgbench's sessions to end")

    publisher.stop()
    publisher.catch_up(timeout=600)
    report("reading the topics")
    seen = (((message.topic, message.partition), _change(message)) for message in publisher.scan())
    return tally(changes_made(database), seen)


def changes_made(database: Database) -> Iterator[Hashable]:
    *updated, history = COLUMNS
    balances: Counter[tuple[str, int]] = Counter()
    for number, delta, *keys in database.sql("select id, delta, aid, tid, bid from pgbench_history order by id"):
        for table, key in zip(updated, keys, strict=True):
            balances[table, key] += delta
            yield "update", table, key, key, balances[table, key]
        yield "insert", history, number, number, delta


def _change(message: Message) -> Hashable:
    value = message.value
    key, amount = COLUMNS[value["table"]]
    return value["op"], value["table"], message.key[key], value["after"][key], value["after"][amount]
