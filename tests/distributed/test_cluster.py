"""Functions that are not tests run inside the namespace. All is in one file, so that it shares one cluster."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from unittest.mock import patch

import lightgbm
import numpy as np
import polars as pl
import pytest
import ray

import clickwise
from clickwise.api.backend import backend_at
from clickwise.config import Config
from clickwise.distributed import backend, connection, fitting
from clickwise.errors import UserError
from clickwise.features.design import design
from clickwise.features.pipeline import Fold, replay
from clickwise.io.reader import open_log
from clickwise.training.resume import Checkpoints
from clickwise.training.training_set import open_training_set
from tests.distributed import namespace

LOST = "A worker was lost"


@contextmanager
def connected(address):
    ray.init(address, log_to_driver=False)
    try:
        yield
    finally:
        ray.shutdown()


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "clickwise", *arguments], capture_output=True, text=True)


def rig(model, log):
    clicks = (log if isinstance(log, pl.DataFrame) else pl.read_parquet(log))["click"].to_numpy()
    pclick, rate = model.predict(log), clicks.mean()
    return 1 - np.log(np.where(clicks, pclick, 1 - pclick)).mean() / np.log(np.where(clicks, rate, 1 - rate)).mean()


def kill_an_actor(kind):
    actors = ray._private.state.actors().values()
    pids = [actor["Pid"] for actor in actors if kind in actor["ActorClassName"] and actor["State"] == "ALIVE"]
    os.kill(pids[-1], signal.SIGKILL)


def folded(log, feature_set, address):
    with backend_at(address) as place, open_log(log, Config().log) as opened:
        fold = Fold(design(opened, Config().features, feature_set))

        def work():
            place.spread(fold)
            return np.concatenate([part.batch.x for _, part in replay(fold, opened.chunks(5000))]), fold.state()

        return place.run(work)


@pytest.mark.parametrize("feature_set", ["standard", "bing"])
def test_features_and_state_equal_one_machines(inside, address, small_log, feature_set):
    log = small_log.with_columns(ad=pl.when(pl.int_range(pl.len()) % 50 > 0).then("ad"))
    (x, state), (expected, local) = inside(folded, log, feature_set, address), folded(log, feature_set, None)
    np.testing.assert_array_equal(x, expected)
    np.testing.assert_array_equal(*(each["ad.counters"]["garbage"]["values"] for each in (state, local)))
    for feature, table in (("ad.counters", "counts"), ("History", "pasts")):
        entries = [np.sort(each[feature][table]["entries"], order="key") for each in (state, local)]
        assert len(entries[1]) > 1000
        np.testing.assert_array_equal(*entries)


def test_the_commands_give_an_ordinary_model_and_its_scores(inside, address, early_log, later_log, small_log, tmp_path):
    early, log, folder, scores = (tmp_path / name for name in ("early.parquet", "log.parquet", "model", "out.parquet"))
    early_log.write_parquet(early)
    small_log.sample(fraction=1, shuffle=True, seed=0).write_parquet(log)
    for arguments in (
        ("train", early, "-o", folder, "--model", "gru+gbdt"),
        ("predict", folder, log, "-o", scores),
    ):
        done = inside(command, *arguments, "--ray", address)
        assert done.returncode == 0, done.stderr
        assert "Working on 2 nodes" in done.stderr
        assert "Training a" not in done.stderr
    model = clickwise.load(folder)
    np.testing.assert_array_equal(pl.read_parquet(scores)["pclick"], model.predict(log))
    assert rig(model, later_log) == pytest.approx(rig(clickwise.train(early, model="gru+gbdt"), later_log), rel=0.05)


def test_workers_grow_the_same_splits_on_sets_of_categories(inside, address, tmp_path):
    random = np.random.default_rng(0)
    a, b = random.integers(12, size=(2, 6000))
    log = pl.DataFrame({"a": a, "b": b, "click": 1 * (random.random(6000) < 0.1 + 0.6 * (a % 2 == b % 2))})
    log[:4000].write_parquet(early := tmp_path / "early.parquet")
    done = inside(command, "train", early, "-o", tmp_path / "model", "--features", "a,b", "--ray", address)
    assert done.returncode == 0, done.stderr
    alone = rig(clickwise.train(early, features="a,b"), log[4000:])
    assert alone > 0.25 and rig(clickwise.load(tmp_path / "model"), log[4000:]) == pytest.approx(alone, rel=0.05)


def predict_and_lose_a_worker(address, model_path, log):
    with connected(address), namespace.when_logged({"Scoring": lambda: kill_an_actor("Shard")}) as lines:
        return clickwise.load(model_path).predict(log, position="ML-2", ray="auto"), lines


def test_prediction_outlives_a_worker(inside, address, model, model_path, later_log):
    pclick, lines = inside(predict_and_lose_a_worker, address, model_path, later_log)
    assert sum(line.startswith(LOST) for line in lines) == 1
    np.testing.assert_array_equal(pclick, model.predict(later_log, position="ML-2"))


def train_and_lose_workers(address, log, output):
    """A worker dies while features are computed, and a whole node once the first stage is fitted."""
    doomed = namespace.cluster.add_node(num_cpus=1, object_store_memory=2**29)
    actions = {
        "Computing features": lambda: kill_an_actor("Shard"),
        "Stages fitted: 1": lambda: namespace.cluster.remove_node(doomed, allow_graceful=False),
    }
    with connected(address), namespace.when_logged(actions) as lines:
        clickwise.train(log, model="gru+gbdt", output=output, ray="auto")
    return lines


def test_training_outlives_a_worker_and_a_node(inside, address, early_log, later_log, tmp_path):
    lines = inside(train_and_lose_workers, address, early_log, tmp_path / "model")
    assert sum(line.startswith(LOST) for line in lines) >= 2
    teams = [line for line in lines if line.startswith("Training on ") and "workers" in line]
    assert (teams[0], teams[-1]) == ("Training on 3 workers ...", "Training on 2 workers ...")
    counts = [line for line in lines if line.startswith("Stages fitted")]
    assert len(counts) == len(set(counts))  # No stage was fitted twice.
    alone = clickwise.train(early_log, model="gru+gbdt")
    assert rig(clickwise.load(tmp_path / "model"), later_log) == pytest.approx(rig(alone, later_log), rel=0.05)


def grow_on_unlike_shares(trainer, data):
    """Each worker's labels follow a column of its own, so only trees that learn from both split on both."""
    communicator = trainer.communicator
    x = np.random.default_rng(communicator.rank).integers(2, size=(2000, 2)).astype(np.float32)
    rows = lightgbm.Dataset(
        x, x[:, communicator.rank], weight=np.full(2000, 1.0 + 2 * communicator.rank), init_score=np.ones(2000)
    )
    settings = {"objective": "regression", "learning_rate": 1, "verbose": -1}
    leaves = communicator.boost(settings, rows, 1).predict(np.array([[0, 0], [1, 0], [0, 1], [1, 1]]))
    _, mean = communicator.average([1 + 2 * communicator.rank], [np.float32([communicator.rank])])
    trainer.checkpoints.add("seen", {"leaves": leaves, "mean": mean, "x": data.batch.x, "fit": data.train})
    communicator.leave()
    raise UserError("A worker's own complaint.")


def fit_on_workers(address, log):
    with (
        connected(address),
        backend_at("auto") as place,
        open_training_set(log, Config(), None, None, "1GB") as training_set,
    ):
        data, checkpoints = training_set.fold("standard")[1], Checkpoints()
        with patch.object(fitting, "BLOCK_ROWS", 5000), pytest.raises(UserError, match=r"^A worker's own complaint"):
            place.fit_ahead(grow_on_unlike_shares, Config(), data, checkpoints)
    return checkpoints.stages["seen"], data.batch.x, data.train


def test_workers_get_the_examples_and_learn_as_one(inside, address, early_log):
    seen, x, fit = inside(fit_on_workers, address, early_log)
    np.testing.assert_array_equal(seen["x"], x)
    np.testing.assert_array_equal(seen["fit"], fit)
    assert seen["mean"] == [0.75]
    assert seen["leaves"] == pytest.approx(np.array([0, 0.25, 0.75, 1]) - 1, abs=0.05)


def test_the_search_log_is_learned_as_well_as_on_one_machine(inside, address, shared_data, tmp_path):
    early, later = shared_data / "search_week1.parquet", shared_data / "search_week2.parquet"
    done = inside(command, "train", early, "-o", tmp_path / "model", "--ray", address)
    assert done.returncode == 0, done.stderr
    assert rig(clickwise.load(tmp_path / "model"), later) == pytest.approx(rig(clickwise.train(early), later), rel=0.01)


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
