"""What the tests of TLS and logins share."""

import itertools
import re

SECRET = "hunter2"
"""Every password, passphrase and token of these tests has this in it, right or wrong, and no output may."""


def last_error(log):
    return log[re.search(r"(?m)^error: ", log).end() :]


class Trial:
    """Publishes one row after another through one publisher, each time with other settings."""

    def __init__(self, publisher):
        self.publisher = publisher
        self._ids = itertools.count(1)
        publisher.database.sql("create table t (id int primary key)")
        publisher.configure({"formatter.encoding": "json", "log.level": "trace"})

    def insert(self):
        row = {"id": next(self._ids)}
        self.publisher.database.sql("insert into t values (%s)", row["id"])
        return row

    def publishes(self):
        if not self.publisher.has_started:
            self.publisher.catch_up()
        row = self.insert()
        self.publisher.catch_up()
        assert [message.key for message in self.publisher.new_messages()] == [row]
        self.keeps_secrets()

    def streams(self):
        """As `publishes`, for a publisher that is running."""
        row = self.insert()
        # Not by count: a row that is written while its table is copied comes from the copy too.
        self.publisher.wait_until(lambda: row in [it.key for it in self.publisher.messages(settle=False)], "the row")
        self.publisher.new_messages()

    def is_refused(self, *words, code=1):
        """At the first try."""
        log = self.publisher.catch_up(code=code).stderr
        error = last_error(log)
        assert "; retrying" not in log, error
        assert all(word in error for word in (*words, "fix: ")), error
        self.keeps_secrets()

    def keeps_secrets(self):
        shown = self.publisher.run("config", code=None).stdout + self.publisher.log
        assert [line for line in shown.splitlines() if SECRET in line] == []
