"""From the layers' outputs to the log odds of a click.

Position has a unit of its own: it adds to the log odds, and may multiply the probability by that of examination.
"""

import math

import numpy as np

from clickwise.events.records import Batch
from clickwise.kernels.jit import routine
from clickwise.kernels.matrix import add_scaled, set_scaled
from clickwise.kernels.scalar import FEATURE_UNIT, f32
from clickwise.kernels.simd import LANES, floats, fma, load, total
from clickwise.models.network.block import Block, Parameter
from clickwise.models.network.records import Gradients, NetworkLayout, Workspace
from clickwise.models.stage import MAX_LOGIT

BIAS, SKIP, PRIOR_GAIN = SCALARS = range(3)
DIRECT_SPEED, POSITION_SPEED = 0.3, 5


def readout(block: Block, units: int, last: bool, skips: bool) -> Parameter:
    """A network with a skip connection reads out every layer, and any other its last."""
    if block.fixed_readout or not (last or skips):
        return Parameter((units,), start=block.fixed_readout, speed=0)
    return Parameter((units,), gain=0.1 if skips else 1)


def position_parameters(slots: int, position: str) -> dict[str, Parameter]:
    return {
        "offset": Parameter((slots,), speed=POSITION_SPEED * (position != "mixed")),
        "prior": Parameter((slots,), speed=0),
        "examination": Parameter((slots,), speed=POSITION_SPEED * (position == "multiplied")),
    }


@routine
def head_forward(layout: NetworkLayout, weights: np.ndarray, work: Workspace, batch: Batch, count: int) -> None:
    for index in range(count):
        row, lanes, at, out = work.plan[index].row, floats(0), index * layout.stride, work.outputs[index]
        for column in range(0, layout.previous - layout.features, LANES):
            output = load(work.activations, at + layout.features + column)
            lanes = fma(output, load(weights, layout.readout + column), lanes)
        for column in range(0, layout.features if layout.skip_column >= 0 else 0, LANES):
            lanes = fma(load(work.activations, at + column), load(weights, layout.direct + column), lanes)
        quality, slot = total(lanes) + weights[layout.scalars + BIAS], batch.context[row].slot
        if layout.skip_column >= 0:
            quality += weights[layout.scalars + SKIP] * f32(batch.x[row, layout.skip_column]) * f32(1 / FEATURE_UNIT)
        prior = weights[layout.scalars + PRIOR_GAIN] * weights[layout.prior + slot]
        logit = min(max(quality + weights[layout.offset + slot] + prior, f32(-MAX_LOGIT)), f32(MAX_LOGIT))
        out.quality, out.logit, out.by_quality, out.by_examination = quality, logit, 1, 0
        if layout.multiplied:
            against, missed = math.exp(-logit), math.exp(-weights[layout.examination + slot])
            odds_against = against + missed + against * missed
            out.logit = -math.log(odds_against)
            out.by_quality = against * (f32(1) + missed) / odds_against
            out.by_examination = missed * (f32(1) + against) / odds_against


@routine
def head_backward(
    layout: NetworkLayout, weights: np.ndarray, work: Workspace, gradients: Gradients, batch: Batch, count: int
) -> None:
    slopes, outputs = gradients.weights, layout.previous - layout.features
    for index in range(count):
        row, out, at = work.plan[index].row, work.outputs[index], index * layout.stride
        slot, slope = batch.context[row].slot, gradients.logits[index] * out.by_quality
        slopes[layout.examination + slot] += gradients.logits[index] * out.by_examination
        slopes[layout.offset + slot] += slope
        slopes[layout.scalars + BIAS] += slope
        slopes[layout.scalars + PRIOR_GAIN] += slope * weights[layout.prior + slot]
        if layout.skip_column >= 0:
            slopes[layout.scalars + SKIP] += slope * f32(batch.x[row, layout.skip_column]) * f32(1 / FEATURE_UNIT)
            add_scaled(slopes, layout.direct, work.activations, at, slope, layout.features)
        add_scaled(slopes, layout.readout, work.activations, at + layout.features, slope, outputs)
        set_scaled(gradients.activations, at + layout.features, weights, layout.readout, slope, outputs)
