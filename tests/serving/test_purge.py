"""Removed entries leave no bytes behind, in either kind of journal."""

import random
import threading
from contextlib import closing

import pytest
import redis

from clickwise.serving.journal.backends import open_journal


@pytest.fixture
def opened(journal):
    with closing(open_journal(journal.get("data"), journal.get("redis"))) as opened:
        yield opened


def stored_bytes(journal):
    if "data" in journal:
        return b"".join(file.read_bytes() for file in journal["data"].glob("journal.sqlite*"))
    with redis.Redis.from_url(journal["redis"]) as client:
        client.config_set("rdbcompression", "no")
        return client.dump("clickwise:journal")


def test_users_who_are_removed_one_after_another_leave_no_trace(opened, journal):
    chance, users = random.Random(0), [b"<user %02d>" % number for number in range(20)]
    opened.append([chance.choice(users) + b"." * chance.choice([20, 60, 300, 900]) for _ in range(3000)])
    for number, user in enumerate(users[:-1]):
        opened.remove([position for position, body in opened.read(0, 3000) if body.startswith(user)])
        assert opened.purge(threading.Event())
        stored = stored_bytes(journal)
        assert [user for user in users if user in stored] == users[number + 1 :]


def test_a_purge_that_stops_half_way_hides_nothing_and_is_finished_later(opened, journal):
    stopping, bodies = threading.Event(), [b"entry %04d" % number for number in range(1500)]
    opened.append(bodies)
    whole = opened.read(0, 2000)
    stopping.set()
    assert not opened.purge(stopping)
    with closing(open_journal(journal.get("data"), journal.get("redis"), read_only=True)) as reader:
        assert reader.read(0, 2000) == whole and reader.read(whole[199][0], 1000) == whole[200:1200]
        opened.remove([whole[5][0], whole[1400][0]])
        opened.trim(whole[1][0])
        assert opened.purge(threading.Event())
        assert reader.read(0, 2000) == whole[2:5] + whole[6:1400] + whole[1401:]
    stored = stored_bytes(journal)
    assert [number for number, body in enumerate(bodies) if body not in stored] == [0, 1, 5, 1400]
