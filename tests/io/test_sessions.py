"""A session stands in for a missing user."""

import polars as pl
import pytest

from clickwise.io.reader import open_log
from clickwise.kernels.hashing import hash_ids
from clickwise.schema.config import LogConfig

TABLE = pl.DataFrame(
    {"user": ["7", None, None, None, " 7"], "session_id": [1, 7, 7, None, 2], "click": [0, 1, 0, 1, 0]}
)


def read(table, need=(), **settings):
    with open_log(table, LogConfig(**settings), need=need) as log:
        return log.scan().collect()


def test_a_session_is_not_the_user_of_the_same_id():
    user, session, again, neither, padded = hash_ids(read(TABLE)["user"].fill_null("").to_list())
    assert user == padded != session == again != neither == 0


def test_a_log_needs_no_user_column():
    assert read(TABLE.drop("user"), need=["user"])["user"].rank("dense").to_list() == [1, 3, 3, None, 2]


@pytest.mark.parametrize("name", ["session", "session_id"])
@pytest.mark.parametrize("kind", ["features", "numeric", "multi"])
def test_a_listed_column_stays_a_feature(name, kind):
    rows = read(TABLE.rename({"session_id": name}), **{kind: (name,)})
    assert rows["user"].null_count() == 3
    assert rows[name].cast(int).to_list() == TABLE["session_id"].to_list()


@pytest.mark.parametrize("role", ["session", "user"])
def test_switching_either_role_off_leaves_rows_anonymous(role):
    assert "user" not in read(TABLE.drop("user"), columns={role: ""}).columns
