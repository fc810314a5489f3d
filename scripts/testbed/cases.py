"""Cases written as SQL followed by the exact messages that it must give. docs/testing.md has the notation."""

import difflib
import itertools
import json
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from testbed.messages import Message, plain
from testbed.publisher import Publisher

ANY = "<any>"
UNCHECKED_UNLESS_NAMED = ("table", "position", "transaction")
EMPTY_UNLESS_NAMED = ("before", "after", "absent", "exact", "commit")


@dataclass
class Want:
    topic: str | None
    partition: int | None
    key: Any
    value: Any

    @staticmethod
    def parse(text: str) -> "Want":
        place = re.match(r"(?:@([^\s:]*)(?::(\d+))?\s+)?", text)
        assert place
        key, end = json.JSONDecoder().raw_decode(text, place.end())
        return Want(place[1] or None, int(place[2]) if place[2] else None, key, json.loads(text[end:]))

    def view(self, message: Message, publisher: str) -> "Want":
        """As much of a message as this speaks of."""
        topic = message.topic if message.topic == self.topic else message.topic.removeprefix(f"{publisher}.")
        value = plain(message.value)
        if isinstance(value, dict) and {"op", "position", "absent"} <= value.keys():
            named = self.value if isinstance(self.value, dict) else {}
            value = {
                field: content
                for field, content in value.items()
                if field in named
                or not (field in UNCHECKED_UNLESS_NAMED or (field in EMPTY_UNLESS_NAMED and content in (None, [], {})))
            }
        partition = None if self.partition is None else message.partition
        key = ANY if self.key == ANY else plain(message.key)
        return Want(self.topic and topic, partition, key, _aligned(value, self.value))

    def __str__(self) -> str:
        place = (self.topic or "") + ("" if self.partition is None else f":{self.partition}")
        parts = (json.dumps(part, ensure_ascii=False, separators=(",", ":")) for part in (self.key, self.value))
        return "want> " + (f"@{place}  " if place else "") + "  ".join(parts)


def _aligned(got: Any, want: Any) -> Any:
    """`got`, spelt as `want` is wherever the two mean the same, so that their texts differ only where they do."""
    if want == ANY:
        return ANY
    if isinstance(got, dict) and isinstance(want, dict):
        return {name: _aligned(got[name], want[name]) for name in want if name in got} | {
            name: value for name, value in got.items() if name not in want
        }
    if isinstance(got, list) and isinstance(want, list) and len(got) == len(want):
        return [_aligned(*pair) for pair in zip(got, want, strict=True)]
    if type(got) is float and type(want) is int and got == want:
        return want
    return got


def parse(case: str) -> tuple[list[str], list[Want]]:
    """The statements and the messages of a case."""
    entries: list[list[str]] = []
    for line in textwrap.dedent(case).split("\n"):
        if start := re.match(r"(sql|want)>\s*(.*)", line):
            entries.append([start[1], start[2]])
        elif line.startswith(" ") and entries:
            entries[-1][1] += f"\n{line}"
        elif line.strip() and not line.startswith("#"):
            raise ValueError(f"a line of a case begins with sql>, want>, # or a space: {line!r}")
    statements = [text for kind, text in entries if kind == "sql"]
    return statements, [Want.parse(text) for kind, text in entries if kind == "want"]


def compare(wants: Sequence[Want], messages: Sequence[Message], publisher: str) -> None:
    """Fails, with the difference, unless these are the messages: all of them, no others, and in this order."""
    __tracebackhide__ = True
    guides = itertools.chain(wants, itertools.repeat(Want(None, None, None, None)))
    wanted = [str(want) for want in wants]
    got = [str(guide.view(message, publisher)) for message, guide in zip(messages, guides, strict=False)]
    if got != wanted:
        difference = difflib.unified_diff(wanted, got, "wanted", "published", lineterm="", n=5)
        raise AssertionError("the messages differ\n" + "\n".join(difference))


def check_case(publisher: Publisher, case: str) -> list[Message]:
    """Runs a case's statements, and compares its messages with all that were published since the last case.

    A publisher that is running streams the changes as they are made and is then stopped. Otherwise they are made while
    it is down. Either way `start --until-caught-up` has the last word, so an extra message cannot come too late.
    """
    __tracebackhide__ = True
    statements, wants = parse(case.replace("<name>", publisher.name))
    if not publisher.has_started:
        publisher.catch_up()
    for statement in statements:
        publisher.database.sql(statement)
    if publisher.running:
        publisher.wait_confirmed()
        publisher.stop()
    publisher.catch_up()
    messages = publisher.new_messages()
    compare(wants, messages, publisher.name)
    return messages
