"""Functions that are not tests run inside the namespace. All is in one file, so that it shares one cluster."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
import ray

import clickwise
from clickwise.api.backend import backend_at
from clickwise.distributed import backend, connection, reading
from clickwise.errors import UserError
from tests.conftest import rig
from tests.distributed import namespace

LOST = "A worker was lost"
TWO_SHARDS = {"shards": 2}


@contextmanager
def connected(address):
    ray.init(address, log_to_driver=False)
    try:
        yield
    finally:
        ray.shutdown()


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "clickwise", *arguments], capture_output=True, text=True)


def test_the_commands_give_the_model_that_threads_do(inside, address, early_log, later_log, tmp_path):
    (early := tmp_path / "early").mkdir()
    later, folder, parts = (tmp_path / name for name in ("later.parquet", "model", "parts"))
    early_log[:9001].write_csv(early / "1.csv")  # The cut is within a page.
    early_log[9001:].write_parquet(early / "2.parquet")
    (shuffled := later_log.sample(fraction=1, shuffle=True, seed=0)).write_parquet(later)
    for arguments in (("train", early, "-o", folder), ("predict", folder, later, "-o", parts, "--parts")):
        done = inside(command, *arguments, "--ray", address)
        assert done.returncode == 0, done.stderr
        assert "Working on 2 nodes" in done.stderr and "Not every node" not in done.stderr
    model = clickwise.load(folder)
    assert model.id == clickwise.train(early, config=TWO_SHARDS).id
    assert {"users-0.json", "users-1.json"} < {file.name for file in folder.iterdir()}
    assert len(list(parts.iterdir())) == 2
    scores, alone = pl.read_parquet(parts).sort("row"), model.predict(later)
    assert scores["row"].to_list() == list(range(len(later_log)))
    assert rig(shuffled, scores["pclick"].to_numpy()) == pytest.approx(rig(shuffled, alone), rel=0.02)


def predict_and_lose_a_worker(address, model_path, log):
    with (
        connected(address),
        patch.object(reading, "BLOCK_ROWS", 5000),
        namespace.when_logged({"Scoring": namespace.kill_a_worker}) as lines,
    ):
        return clickwise.load(model_path).predict(log, position="ML-2", frozen=True, ray="auto"), lines


def test_prediction_outlives_a_worker(inside, address, model, model_path, later_log, tmp_path):
    later_log.write_parquet(later := tmp_path / "later.parquet")
    pclick, lines = inside(predict_and_lose_a_worker, address, model_path, later)
    assert sum(line.startswith(LOST) for line in lines) == 1
    np.testing.assert_array_equal(pclick, model.predict(later_log, position="ML-2", frozen=True))


def train_and_lose_workers(address, log, output):
    """A worker dies while features are computed, and a whole node once the first stage is fitted."""
    doomed = namespace.cluster.add_node(num_cpus=1, object_store_memory=2**29)
    actions = {
        "Computing features": namespace.kill_a_worker,
        "Growing trees": lambda: namespace.cluster.remove_node(doomed, allow_graceful=False),
    }
    with connected(address), namespace.when_logged(actions) as lines:
        clickwise.train(log, model="gru+gbdt", output=output, ray="auto")
    return lines


def test_training_outlives_a_worker_and_a_node(inside, address, early_log, tmp_path):
    lines = inside(train_and_lose_workers, address, early_log, tmp_path / "model")
    assert sum(line.startswith(LOST) for line in lines) >= 2
    assert any(line.startswith("Resuming") for line in lines)
    assert (
        clickwise.load(tmp_path / "model").id == clickwise.train(early_log, model="gru+gbdt", config={"shards": 3}).id
    )


def refusal_of_a_log(address, log):
    with connected(address), patch.object(reading, "BLOCK_ROWS", 5000), pytest.raises(UserError) as raised:
        clickwise.train(log, ray="auto")
    return str(raised.value)


def test_a_bad_row_is_named_as_on_one_machine(inside, address, early_log, tmp_path):
    spoiled = early_log.with_columns(click=pl.when(pl.int_range(pl.len()) == 7000).then(-1).otherwise("click"))
    spoiled.write_parquet(log := tmp_path / "log.parquet")
    with pytest.raises(UserError, match=r"row 7,?001") as alone:
        clickwise.train(log)
    assert inside(refusal_of_a_log, address, log) == str(alone.value)


def refusal(address):
    with pytest.raises(UserError) as raised, backend_at(address):
        pass
    return str(raised.value)


def refusals_without_a_cluster():
    with socket.create_server(("127.0.0.1", 0)) as silent, patch.object(connection, "ANSWER_SECONDS", 2):
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        unanswered = refusal(address)
    return unanswered, command("train", "log.csv", "-o", "model", "--ray", address), refusal("local")


def test_an_unreachable_cluster_is_named(inside):
    unanswered, closed, local = inside(refusals_without_a_cluster)
    assert "Cannot reach a Ray cluster at 127.0.0.1" in unanswered
    assert "no answer in 2 seconds" in unanswered
    assert (closed.returncode, closed.stderr.count("\n")) == (2, 1)
    assert "Connection refused" in closed.stderr
    assert "HOST:PORT" in local


def refusal_of_a_busy_cluster(address):
    with connected(address), patch.object(backend, "START_SECONDS", 1):
        ray.get(ray.util.placement_group([{"CPU": 1}]).ready())
        return refusal("auto")


def test_a_node_without_a_free_cpu_is_not_waited_for(inside, address):
    assert "no CPU free in 1 seconds" in inside(refusal_of_a_busy_cluster, address)


def refusals_of_a_cluster(address):
    here = os.getpid()
    with connected(address), patch.object(backend, "code_digest", lambda: os.getpid() == here):
        return refusal("auto"), refusal(address)


def test_other_code_on_a_node_is_refused(inside, address):
    other_code, second = inside(refusals_of_a_cluster, address)
    assert "lacks this release of Clickwise" in other_code
    assert "already connected" in second
