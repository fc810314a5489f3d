"""Reads the whole copy again and again, each time in one statement, whatever happens to its server."""

from contextlib import closing

import psycopg
import pymysql

from faults.background import BackgroundReader
from faults.target.check import DIGEST_IN_MYSQL, DIGEST_IN_POSTGRES, State, Sums, sums_in_sql
from faults.target.workload import TABLES
from testbed import Database
from testbed.mysql import MysqlDatabase

PAUSE = 0.04
MISHAPS = (psycopg.OperationalError, pymysql.OperationalError, pymysql.InterfaceError)
NO_TABLE = (psycopg.errors.UndefinedTable, pymysql.ProgrammingError)


class Reader(BackgroundReader):
    def __init__(self, copy: Database | MysqlDatabase) -> None:
        super().__init__()
        self._copy = copy
        self.is_judging = False
        self.seen: list[State] = []
        """Each new state that was read while `is_judging`."""

    def _read(self) -> None:
        sums = sums_in_sql(DIGEST_IN_MYSQL if isinstance(self._copy, MysqlDatabase) else DIGEST_IN_POSTGRES)
        query = " union all ".join(f"select {n}, max(stamp), {sums} from {table}" for n, table in enumerate(TABLES))
        while not self._ended.wait(PAUSE):
            try:
                with closing(self._copy.connect()) as connection, closing(connection.cursor()) as cursor:
                    while not self._ended.wait(PAUSE):
                        counts = self.is_judging
                        cursor.execute(query)
                        rows = sorted(cursor.fetchall())
                        state = tuple(Sums(*map(int, row[2:])) for row in rows)
                        if counts and self.seen[-1:] != [state]:
                            self.seen.append(state)
                        self._stamp = max(row[1] or 0 for row in rows)
            except MISHAPS:
                pass
            except NO_TABLE:
                if self.is_judging:
                    raise
