import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest

@pytest.fixture
def server():
    pytest.skip("No server.")

def test_fixture(server): ...

@pytest.mark.skipif(True, reason="No browser.")
def test_mark(): ...

def test_import():
    pytest.importorskip("no_such_module")

def test_public_logs(shared_data): ...

@pytest.mark.xfail
def test_known_fault():
    assert False
"""


@pytest.mark.parametrize(
    ("ci", "summary"), [("true", "1 failed, 1 skipped, 1 xfailed, 2 errors"), ("", "4 skipped, 1 xfailed")]
)
def test_in_ci_a_missing_part_is_a_failure(ci, summary, tmp_path, monkeypatch):
    monkeypatch.setenv("CI", ci)
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    (folder := tmp_path / "project" / "tests").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("conftest.py"), folder)
    (folder / "test_parts.py").write_text(TESTS)
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=folder, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1].startswith(summary), done.stdout
