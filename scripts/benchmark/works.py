"""The kinds of work. Row `n` has the key `n`, whichever table it is in."""

from dataclasses import dataclass, replace

COLUMNS = {
    "account int": "n % 10007",
    "amount numeric(12,2)": "(n % 100003) / 100.0",
    "happened timestamptz": "clock_timestamp()",
    "kind text": "'kind-' || n % 7",
    "note text": "md5(n::text)",
    "settled boolean": "n % 2 = 0",
    "score double precision": "n / 7.0",
}


@dataclass(frozen=True)
class Work:
    title: str
    rows: int
    per_transaction: int = 1000
    columns: int = 8
    tables: int = 1
    updates: bool = False
    snapshot: bool = False

    def scaled(self, factor: float) -> "Work":
        return replace(self, rows=max(round(self.rows * factor), 2 * self.per_transaction, self.tables))

    def topics(self, prefix: str) -> list[str]:
        return [f"{prefix}.public.t{number}" for number in range(self.tables)]

    def _columns(self) -> list[tuple[str, str]]:
        """The seven kinds of column, again and again."""
        kinds = list(COLUMNS.items())
        picks = [(place // len(kinds), *kinds[place % len(kinds)]) for place in range(self.columns - 1)]
        return [(column.replace(" ", f"{lap or ''} ", 1), value) for lap, column, value in picks]

    def values(self) -> str:
        return ", ".join(["n", *(value for _, value in self._columns())])

    def before_the_slot(self) -> list[str]:
        columns = ", ".join(["id bigint primary key", *(column for column, _ in self._columns())])
        statements = [f"create table t{number} ({columns})" for number in range(self.tables)]
        if self.updates:
            statements.append("alter table t0 replica identity full")
        return [*statements, self._inserts()] if self.updates or self.snapshot else statements

    def backlog(self) -> str:
        return (
            self._loop("update t0 set account = account + 1 where id between a and z")
            if self.updates
            else self._inserts()
        )

    def _inserts(self) -> str:
        rows = f"select {self.values()} from generate_series"
        if self.tables == 1:
            return self._loop(f"insert into t0 {rows}(a, z) n")
        # A transaction writes ten rows to each of many tables, so that the reader changes table all the time.
        return self._loop(f"""
            for n in a..z by 10 loop
                execute 'insert into t' || n / 10 % {self.tables} || $q$ {rows}($1, $2) n$q$ using n, least(n + 9, z);
            end loop""")

    def _loop(self, body: str) -> str:
        return f"""
            do $$ declare z int; begin
                for a in 1..{self.rows} by {self.per_transaction} loop
                    z := least(a + {self.per_transaction - 1}, {self.rows});
                    {body};
                    commit;
                end loop;
            end $$"""


WORKS = {
    "backlog": Work("Backlog, 1,000 rows a transaction", 1_000_000),
    "single": Work("Backlog, one row a transaction", 400_000, per_transaction=1),
    "snapshot": Work("Snapshot", 1_000_000, snapshot=True),
    "updates": Work("Updates with full before images", 400_000, updates=True),
    "wide": Work("Rows of 100 columns", 80_000, columns=100),
    "tables": Work("500 tables", 1_000_000, tables=500),
    "many-tables": Work("5,000 tables", 1_000_000, tables=5000),
}
