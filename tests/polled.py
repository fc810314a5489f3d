"""Publishers that poll, for tests that run on both kinds of database."""

from testbed.mysql import MysqlDatabase

POLLING = {"reader.method": "poll", "reader.mode": "full", "poll.every": "200ms", "formatter.encoding": "json"}


def is_mysql(db):
    return isinstance(db, MysqlDatabase)


def moment(db):
    """A column that holds the time of its row's insert. An update has to set it to `NOW`."""
    return f"{'datetime(6)' if is_mysql(db) else 'timestamptz'} not null default {NOW}"


NOW = "current_timestamp(6)"


def blocks(db, **polls):
    """A `[[table]]` block for each table's `poll`. Its member `own` has the block's other keys."""
    schema = db.name if is_mysql(db) else "public"
    return [
        {"match": f"{schema}.{table}", "poll": {k: v for k, v in poll.items() if k != "own"}, **poll.get("own", {})}
        for table, poll in polls.items()
    ]


def poller(make_publisher, db, settings=None, **polls):
    """Its account may do nothing but `SELECT`."""
    own = {**POLLING, "table": blocks(db, **polls)}
    if is_mysql(db):
        db.server.sql(f"revoke all, grant option from {db.name}; grant select on {db.name}.* to {db.name}")
        own["poll.delay"] = "200ms"
    else:
        role = f"{db.name}_reads"
        if not db.admin("select from pg_roles where rolname = %s", role):
            db.admin(f"create role {role} login in role by_trust")
        db.sql(f"""
            grant select on all tables in schema public to {role};
            alter default privileges grant select on tables to {role}
        """)
        own["reader.url"] = f"postgres://{role}@127.0.0.1:{db.server.port}/{db.name}"
    return make_publisher(own, db=db).configure(settings or {})


def news(publisher, *columns):
    """The new messages of each table, as their operations and these columns."""
    found = {}
    for message in publisher.new_messages():
        value = message.value
        row = value["after"] or value["before"] or {}
        said = " ".join([value["op"], *(str(row[name]) for name in columns if row.get(name) is not None)])
        found.setdefault(value["table"].split(".")[1], []).append(said)
    return found
