"""What the tests of lakes share."""

from pathlib import Path

from testbed.lake.readers import LakeTable, duckdb_rows, pyiceberg_rows
from testbed.lake.target import LakeTarget

LARGE = "(select string_agg(md5(n::text), '') from generate_series(1, 2048) n)"


class Lake(LakeTarget):
    def __init__(self, source, settings, s3=None, catalog=None):
        super().__init__(source, settings)
        self.url, self.format, self.servers = settings["target.url"], settings.get("target.format"), (s3, catalog)

    def table(self, name, schema="public"):
        return LakeTable(f"{self.url}/{schema}/{name}", self.format or "iceberg", *self.servers)

    def files(self, name, pattern="**/*"):
        return sorted(path for path in Path(self.table(name).path).glob(pattern) if path.is_file())

    def rows(self, name, *columns, schema="public", **options):
        """As DuckDB and pyiceberg agree."""
        found = sorted(duckdb_rows(self.table(name, schema), columns, **options), key=repr)
        if not self.format:
            assert sorted(pyiceberg_rows(self.table(name, schema), columns, **options), key=repr) == found
        return found

    def assert_equal(self, *names):
        for name in names:
            columns = f"select attname from pg_attribute where attrelid = '{name}'::regclass and attnum > 0"
            columns = [column for (column,) in self.database.sql(f"{columns} and not attisdropped order by attnum")]
            assert self.rows(name, *columns) == sorted(self.database.sql(f"select * from {name}"), key=repr), name

    def crash_at(self, point):
        self.source.catch_up()
        self.env["CDC_CRASH_AT"] = point if ":" in point else f"{point}:1"
        assert "crash point" in self.catch_up(code=-9).stderr
        del self.env["CDC_CRASH_AT"]
