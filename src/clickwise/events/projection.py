"""A vector field's leading principal components, which is all that features see of it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from clickwise.kernels.jit import kernel
from clickwise.schema.values import VECTOR_TYPE

MAX_COMPONENTS = 16
MIN_VARIANCE = 1e-8  # Of the first component's. Less is rounding.
MAX_DEVIATIONS = 30.0  # A vector on quite another scale must not throw a learner.


@kernel
def _project(vectors: np.ndarray, mean: np.ndarray, axes: np.ndarray, components: np.ndarray) -> None:
    """Not BLAS, whose sums depend on the number of rows."""
    for row in range(len(vectors)):
        for place in range(len(mean)):
            centred = vectors[row, place] - mean[place]
            for component in range(axes.shape[1]):
                components[row, component] += centred * axes[place, component]


class Projection(msgspec.Struct, frozen=True, dict=True):
    """Components are centred, in order of variance, and scaled together so that the first has variance 1."""

    size: int  # The numbers in a vector,
    width: int  # and the components that are kept.
    mean: bytes  # float64 [size]
    axes: bytes  # float64 [size, width]
    of_ad: bool  # It describes the ad, so a row that leaves it out has the ad's last.

    @classmethod
    def fit(cls, cells: Sequence[bytes], of_ad: bool) -> Self:
        vectors = _matrix(cells).astype(np.float64)
        vectors -= (mean := vectors.mean(axis=0))
        variances, axes = np.linalg.eigh(vectors.T @ vectors / len(vectors))
        width = max(min(int(np.sum(variances > MIN_VARIANCE * variances[-1])), MAX_COMPONENTS), 1)
        axes = axes[:, ::-1][:, :width]
        axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(width)])  # LAPACK may give either sign.
        scale = variances[-1] ** -0.5 if variances[-1] > 0 else 0.0
        # Rounded, since LAPACK's last bits depend on its number of threads.
        axes = (axes * scale).astype(np.float32).astype(np.float64)
        return cls(len(mean), width, mean.tobytes(), axes.tobytes(), of_ad)

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return np.frombuffer(self.mean), np.frombuffer(self.axes).reshape(self.size, self.width)

    def components(self, cells: Sequence[bytes | None]) -> np.ndarray:
        """float32 [cell, component], with zeros for a missing vector."""
        places = {cell: place for place, cell in enumerate(filter(None, dict.fromkeys(cells)), 1)}
        components = np.zeros((1 + len(places), self.width))
        vectors = np.frombuffer(b"".join(places), VECTOR_TYPE).reshape(len(places), self.size)
        _project(vectors, *self._arrays, components[1:])
        bounded = components.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS).astype(np.float32)
        return bounded[[places[cell] if cell else 0 for cell in cells]]


def _matrix(cells: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(cells), VECTOR_TYPE).reshape(len(cells), -1)
