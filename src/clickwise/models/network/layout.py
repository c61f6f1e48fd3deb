"""A network's shape, and where that puts its parameters and activations."""

import math
from typing import Any, Literal

import msgspec
import numpy as np

from clickwise.events.records import KEY_FIELDS
from clickwise.kernels.simd import aligned, padded
from clickwise.models.config import SequenceKey
from clickwise.models.network.block import Parameter
from clickwise.models.network.blocks import BLOCKS
from clickwise.models.network.head import DIRECT_SPEED, SCALARS, position_parameters, readout
from clickwise.models.network.records import FlatNetwork, Layer, NetworkLayout

BlockName: Any = Literal[tuple(BLOCKS)]
KEY_PARTS = {"user_ad": ("user", "ad"), "user_query": ("user", "query"), "system": ()}
# Seconds without an impression after which a recurrent state starts again from zero.
IDLE = 30 * 86_400


class Shape(msgspec.Struct, frozen=True):
    """Recurrent layers come last, and have one size."""

    features: int
    slots: int
    layers: tuple[tuple[BlockName, int], ...]
    position: str = "added"
    sequence: SequenceKey = "user"
    skip_column: int = -1  # A score that the output starts from. With one, all features also go straight to the output.
    embedding_rows: int = 0  # A power of two.
    epochs: int = 0  # How many it was trained for.
    chosen: tuple[tuple[str, float], ...] = ()  # The settings that a grid search chose for it.

    @property
    def recurrent(self) -> bool:
        return BLOCKS[self.layers[-1][0]].recurrent


def parameters_of(shape: Shape) -> dict[str, Parameter]:
    """In the order that they are stored. A layer's are named by its depth, as in "0.bias"."""
    declared: dict[str, Parameter] = {}
    readouts, inputs, skips = {}, shape.features, shape.skip_column >= 0
    for depth, (name, units) in enumerate(shape.layers):
        block = BLOCKS[name]
        usual = {
            "weights": Parameter((inputs, block.gates, units), block.gain),
            "bias": Parameter((block.gates, units)),
        }
        declared |= {f"{depth}.{part}": parameter for part, parameter in (usual | block.parameters(units)).items()}
        readouts[f"{depth}.readout"], inputs = readout(block, units, depth == len(shape.layers) - 1, skips), units
    declared |= dict.fromkeys(("scale", "shift"), Parameter((shape.features,), speed=0))
    declared["direct"] = Parameter((shape.features,), speed=DIRECT_SPEED * skips, penalised=skips)
    declared |= readouts | {"scalars": Parameter((len(SCALARS),))} | position_parameters(shape.slots, shape.position)
    declared["slot_inputs"] = Parameter((shape.slots * (shape.position == "mixed"), *declared["0.bias"].shape))
    at = 0
    for name, parameter in declared.items():
        declared[name], at = parameter._replace(at=at), at + math.prod(parameter.stored_shape)
    return declared


def lay_out(shape: Shape) -> FlatNetwork:
    """A network of this shape, with all its weights zero."""
    parameters, layers = parameters_of(shape), np.zeros(len(shape.layers), Layer)
    blocks, sizes = [BLOCKS[name] for name, _ in shape.layers], [padded(units) for _, units in shape.layers]
    state_size = sum(size for block, size in zip(blocks, sizes, strict=True) if block.recurrent)
    source, inputs, output, previous = 0, shape.features, shape.features, shape.features + sum(sizes)
    stride = previous + state_size
    for depth, (block, size) in enumerate(zip(blocks, sizes, strict=True)):
        width, weights, bias = block.gates * size, parameters[f"{depth}.weights"].at, parameters[f"{depth}.bias"].at
        columns = source, stride if block.activations else output, output, output + state_size
        layers[depth] = list(BLOCKS).index(block.name), inputs, size, width, 0, *columns, weights, bias, bias + width
        source, inputs, output, stride = output, size, output + size, stride + block.activations * size
    layers["stride"] = stride
    key = [KEY_FIELDS.index(field) for field in KEY_PARTS.get(shape.sequence, (shape.sequence,))] or [-1]
    fields = {name: parameter.at for name, parameter in parameters.items()} | {"readout": parameters["0.readout"].at}
    fields |= {"features": shape.features, "stride": stride, "previous": previous, "state_size": state_size}
    fields |= {style: shape.position == style for style in ("multiplied", "mixed")}
    fields |= {"skip_column": shape.skip_column, "owner": key[0], "other": key[-1], "idle": IDLE}
    layout = np.array([tuple(fields[name] for name in NetworkLayout.fields)], NetworkLayout)
    size, width = sum(math.prod(parameter.stored_shape) for parameter in parameters.values()), int(layers["width"][0])
    return FlatNetwork(layout, layers, aligned(size), aligned(shape.embedding_rows * width).reshape(-1, width))
