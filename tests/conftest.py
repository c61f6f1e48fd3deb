import os
import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import settings

import clickwise
from clickwise.evaluation.metrics import measure
from clickwise.simulate import Scenario, simulate

# Test workers share the cores, and OpenMP threads that spin would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

NO_PUBLIC_LOGS = "The public logs are not in ../shared/data."
# Workers take files in this order, and then the rest. One compiles the kernels while the other runs the bounds suite,
# which has its own. The longest files come next, so that no worker ends up alone with one.
FIRST = (
    "bounds/",
    "models/test_every_model.py",
    "distributed/",
    "serving/test_processes.py",
    "training/",
    "serving/",
    "studies/",
    "cli/",
)


def pytest_collection_modifyitems(items):
    def rank(item):
        return next((at for at, start in enumerate(FIRST) if item.nodeid.startswith(f"tests/{start}")), len(FIRST))

    items.sort(key=rank)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs all that the tests need, so there a skip is a failure. Only the public logs may be missing."""
    report = yield
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if NO_PUBLIC_LOGS not in reason:
            report.outcome, report.longrepr = "failed", f"No test may be skipped in CI. {reason}"
    return report


@pytest.fixture(scope="session")
def small_log():
    """Two weeks of simulated search, about 50,000 rows."""
    return simulate(Scenario(users=1500, end=datetime(2026, 3, 15))).drop("truth")


@pytest.fixture(scope="session")
def early_log(small_log):
    return small_log.filter(pl.col("time") < small_log["time"][len(small_log) // 2])


@pytest.fixture(scope="session")
def later_log(small_log, early_log):
    return small_log[len(early_log) :]


@pytest.fixture(scope="session")
def model(early_log):
    return clickwise.train(early_log)


@pytest.fixture(scope="session")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("trained") / "model"
    model.save(path)
    return path


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH.")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        # No name resolves, so the browser can reach nothing but the test's own server.
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=chromium, args=[only_loopback, "--no-proxy-server"])


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public logs, which is not part of the project."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(NO_PUBLIC_LOGS)
    return folder


def rig(log, pclick):
    return measure(log["click"].to_numpy(), np.ones(len(log)), pclick).rig
