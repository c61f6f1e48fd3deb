"""Where a network's weights lie in one flat array, and where its activations lie in a row of the tape."""

from typing import Literal, NamedTuple

import msgspec
import numpy as np

from clickwise.events.records import KEY_FIELDS
from clickwise.kernels.simd import aligned, padded
from clickwise.models.config import SequenceKey

Kind = Literal["linear", "relu", "tanh", "sigmoid", "rnn", "gru"]
KINDS = ("linear", "relu", "tanh", "sigmoid", "rnn", "gru")
LINEAR, RELU, TANH, SIGMOID, RNN, GRU = range(len(KINDS))
KEY_PARTS = {"user_ad": ("user", "ad"), "user_query": ("user", "query"), "system": ()}
# Seconds without an impression after which a recurrent state starts again from zero.
IDLE = 30 * 86_400

LAYER = np.dtype(
    [
        *((name, "i8") for name in ("kind", "inputs", "size", "fan")),  # `fan` is 3 sizes for a GRU's gates.
        # Columns of the tape. `sums` come from the input and `echo` from the previous state.
        *((name, "i8") for name in ("source", "output", "sums", "echo", "previous")),
        # Offsets of weights.
        *((name, "i8") for name in ("weights", "bias", "recurrent", "recurrent_bias")),
    ]
)
HEAD = np.dtype(
    [
        *((name, "i8") for name in ("features", "tape", "outputs", "outputs_size", "hidden", "previous", "state_size")),
        *((name, "i8") for name in ("scale", "shift", "direct", "readout", "scalars")),
        *((name, "i8") for name in ("offset", "prior", "reach", "slot_inputs")),
        *((name, "i8") for name in ("skip_column", "multiplied", "mixed", "owner", "other", "idle")),
    ]
)
# Places among the scalar weights.
BIAS, SKIP, PRIOR_GAIN = range(3)


class Shape(msgspec.Struct, frozen=True):
    """Recurrent layers come last, and have one size."""

    features: int
    slots: int
    layers: tuple[tuple[Kind, int], ...]
    position: str = "added"
    sequence: SequenceKey = "user"
    skip_column: int = -1  # A score that the output starts from. With one, all features also go straight to the output.
    embedding_rows: int = 0  # A power of two.
    epochs: int = 0  # How many it was trained for.

    @property
    def recurrent(self) -> bool:
        return self.layers[-1][0] in ("rnn", "gru")


class Net(NamedTuple):
    """A network as the kernels take it."""

    head: np.ndarray  # one HEAD
    layers: np.ndarray  # LAYER
    weights: np.ndarray
    embeddings: np.ndarray  # [row, first layer's fan]: what a token adds to the first layer's sums


class Space:
    def __init__(self) -> None:
        self.used = 0

    def take(self, size: int) -> int:
        self.used += padded(size)
        return self.used - padded(size)


def wire(shape: Shape) -> Net:
    """A network of this shape, with all its weights zero."""
    head, layers = np.zeros(1, HEAD), np.zeros(len(shape.layers), LAYER)
    tape, weights = Space(), Space()
    sizes = [padded(size) for _, size in shape.layers]
    state_size = sum(padded(size) for kind, size in shape.layers if kind in ("rnn", "gru"))
    source, inputs = tape.take(shape.features), shape.features
    outputs, previous = tape.take(sum(sizes)), tape.take(state_size)
    hidden, output = previous - state_size, outputs
    for index, ((kind, _), size) in enumerate(zip(shape.layers, sizes, strict=True)):
        fan, looped = size * (3 if kind == "gru" else 1), kind in ("rnn", "gru")
        sums, echo = (tape.take(fan), tape.take(fan)) if kind == "gru" else (output, output)
        offsets = [weights.take(count) for count in (inputs * fan, fan, size * fan * looped, fan * (kind == "gru"))]
        layers[index] = KINDS.index(kind), inputs, size, fan, source, output, sums, echo, output + state_size, *offsets
        source, inputs, output = output, size, output + size
    first_fan, mixed = int(layers["fan"][0]), shape.position == "mixed"
    counts = *[shape.features] * 3, sum(sizes), 3, *[shape.slots] * 3, shape.slots * first_fan * mixed
    key = [KEY_FIELDS.index(field) for field in KEY_PARTS.get(shape.sequence, (shape.sequence,))] or [-1]
    head[0] = (
        *(shape.features, tape.used, outputs, sum(sizes), hidden, previous, state_size),
        *map(weights.take, counts),
        *(shape.skip_column, shape.position == "multiplied", mixed, key[0], key[-1], IDLE),
    )
    embeddings = aligned(shape.embedding_rows * first_fan).reshape(-1, first_fan)
    return Net(head, layers, aligned(weights.used), embeddings)
