"""Going on from where an interrupted training stopped."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import numba
import numpy as np
import polars as pl
import xxhash

from clickwise.config import Config
from clickwise.errors import UserError
from clickwise.kernels.jit import PACKAGE
from clickwise.models.stage import Packed, Stage, unpack
from clickwise.state.storage import read_folder, write_parts
from clickwise.system.files import HIDDEN, write_errors
from clickwise.system.progress import logger
from clickwise.training.examples import Examples
from clickwise.training.recipes import Recipe
from clickwise.training.trainer import Trainer

KIND = "checkpoint"
FITTING_CODE = ("kernels", "state", "io", "events", "features", "models", "training", "distributed")


def code_digest() -> str:
    """Names the code that features and stages come from."""
    files = [file for package in FITTING_CODE for file in sorted((PACKAGE / package).rglob("*.py"))]
    return xxhash.xxh3_128_hexdigest(b"".join(file.read_bytes() for file in files))


def run_key(log_digests: list[str], *settings: Any) -> str:
    """Names all that a model comes from: the rows as they were read and joined, the settings, and the code."""
    versions = [code_digest(), *(library.__version__ for library in (numba, np, pl))]
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode([settings, versions, log_digests]))


class Checkpoints:
    """The stages of one run that are finished, in order. With a `folder` they outlive the process."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.stages: dict[str, Packed] = {}
        # A stage may go on from any earlier one, so none after a damaged one is of use.
        with suppress(UserError):
            while folder:
                name, stage = read_folder(folder / str(len(self.stages)), KIND)["stage"]
                self.stages[name] = stage

    def add(self, name: str, stage: Packed) -> None:
        if self.folder and name not in self.stages:
            place = self.folder / str(len(self.stages))
            shutil.rmtree(place, ignore_errors=True)
            # Not synced, which would wait for all the scratch files too. A power cut leaves one damaged at worst.
            with write_errors(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
                write_parts(place, KIND, {"stage": [name, stage]})
        self.stages[name] = stage


@contextmanager
def checkpoints_for(output: Path, key: str) -> Iterator[Checkpoints]:
    """They lie with the model, since TMPDIR may not last through a restart, and go once the block ends well.

    A folder that exists holds them itself: it may be a volume, and all that is writable or that lasts.
    """
    output = output.resolve()
    inside, beside = output / f"{HIDDEN}resume", output.parent / f".{output.name}.resume"
    home = inside if output.is_dir() else beside
    for stale in (folder for folder in home.glob("*") if folder.name != key):
        shutil.rmtree(stale, ignore_errors=True)
    checkpoints = Checkpoints(home / key)
    if checkpoints.stages:
        logger.info("Resuming an interrupted training. Stages already fitted: %d.", len(checkpoints.stages))
    yield checkpoints
    for folder in (inside, beside):
        shutil.rmtree(folder, ignore_errors=True)


class ResumingTrainer(Trainer):
    """It takes the stages that were `finished` as they are, and tells of each new one, by name."""

    def __init__(self, config: Config, finished: dict[str, Packed], tell: Callable[[tuple[str, Packed]], Any]) -> None:
        super().__init__(config)
        self._finished, self._tell = finished, tell

    def _fit(self, recipe: Recipe, data: Examples, *rest: Any) -> Stage:
        name = f"{recipe} on {data.name}"
        if packed := self._finished.get(name):
            return unpack(packed)
        stage = super()._fit(recipe, data, *rest)
        if data.communicator.rank == 0:
            self._tell((name, stage.pack()))
        return stage
