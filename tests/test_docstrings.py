import doctest
from importlib import import_module
from pathlib import Path

import pytest

import clickwise

SOURCE = Path(clickwise.__file__).parents[1]
MODULES = sorted(
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
    for path in SOURCE.glob("clickwise/**/*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_run(name, early_log, later_log, model_path, tmp_path, monkeypatch):
    """In a folder with two logs and a model."""
    monkeypatch.chdir(tmp_path)
    early_log.write_parquet("week1.parquet")
    later_log.write_parquet("week2.parquet")
    Path("model").symlink_to(model_path)
    module = import_module(name)
    source = Path(module.__file__).read_text(encoding="utf-8")
    assert tuple(doctest.testmod(module)) == (0, source.count(">>> "))  # None fails, and none is skipped or missed.
