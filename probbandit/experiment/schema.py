"""The tables. Times are microseconds since 1970 in UTC, and docs/experiments.md describes the rest."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    Uuid,
    inspect,
    select,
)

VERSION = 1
UNSEALED = 0
"""The batch of a decision whose reward may still change."""
NEVER = 2**62
"""When a decision is final if it has no window, and its rewards add up."""
NO_EVENT = ""
"""The event id of a reward that was sent without one."""

_metadata = MetaData()
_versions = Table("probbandit_schema", _metadata, Column("version", Integer, nullable=False))

# There are no foreign keys, since each would make every decision lock its experiment's row.
experiments = Table(
    "probbandit_experiments",
    _metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("reward_window", BigInteger),
    Column("period", BigInteger),
    Column("floor", Double, nullable=False),
    Column("last_batch", BigInteger, nullable=False, default=UNSEALED),
    Column("version", BigInteger, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("generation", Integer, nullable=False),
    Column("published_at", BigInteger, nullable=False),
    Column("learnt_batch", BigInteger, nullable=False),
    Column("n_examples", Integer, nullable=False),
    Column("arms", Text, nullable=False),
    Column("retired", Text, nullable=False),
    Column("weights", Text, nullable=False),
    Column("needs_context", Boolean, nullable=False),
)

bandits = Table(
    "probbandit_bandits",
    _metadata,
    Column("experiment", Integer, primary_key=True),
    Column("role", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

examples = Table(
    "probbandit_examples",
    _metadata,
    Column("experiment", Integer, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("context", Text, nullable=False),
)

decisions = Table(
    "probbandit_decisions",
    _metadata,
    Column("id", Uuid, primary_key=True),
    Column("experiment", Integer, nullable=False),
    Column("key", Text),
    Column("arm", Integer, nullable=False),
    Column("propensity", Double, nullable=False),
    Column("context", Text),
    Column("decided_at", BigInteger, nullable=False),
    Column("final_at", BigInteger),
    Column("batch", BigInteger, nullable=False),
    Index("probbandit_decisions_by_key", "experiment", "key", unique=True),
    Index("probbandit_decisions_by_batch", "experiment", "batch", "final_at"),
)

rewards = Table(
    "probbandit_rewards",
    _metadata,
    Column("decision", Uuid, primary_key=True),
    Column("event", Text, primary_key=True),
    Column("value", Text, nullable=False),
    Column("received_at", BigInteger, nullable=False),
    Column("is_late", Boolean, nullable=False),
    sqlite_with_rowid=False,
)


def stored_version(connection: Connection) -> int | None:
    """None if the database has no tables of ours."""
    if not inspect(connection).has_table(_versions.name):
        return None
    return connection.execute(select(_versions.c.version)).scalar_one()


def create(connection: Connection) -> None:
    if stored_version(connection) is None:
        _metadata.create_all(connection)
        connection.execute(_versions.insert().values(version=VERSION))
