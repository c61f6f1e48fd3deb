"""How far each family of features moves a model's scores."""

from typing import Any

import numpy as np

from clickwise.events.records import UNSEEN, Batch
from clickwise.features.feature import Trait
from clickwise.features.layout import Layout
from clickwise.models.network.layout import IDLE
from clickwise.models.stage import Stage

SAMPLE_ROWS = 1000
ORDERS = 256
# What can move a score besides the families.
EMBEDDINGS, POSITION, STATE, ABOVE = OTHERS = "(embeddings)", "(position)", "(state)", "(ads above)"


def families(layout: Layout) -> dict[str, list[int]]:
    """Columns by their subject: an ad's counters are one family, and so are the values of a category."""
    found: dict[str, list[int]] = {}
    for column, output in enumerate(layout.outputs):
        found.setdefault(output.family, []).append(column)
    return found


def logits_with(stage: Stage, batch: Batch, groups: list[list[int]], values: np.ndarray) -> np.ndarray:
    """[group, row]: each row's logit from the stage's state as it is, with a group's columns taken from `values`."""
    count = len(batch.x)
    copies = batch.take(np.tile(np.arange(count), len(groups)))
    copies.context["order"] = UNSEEN
    for index, columns in enumerate(groups):
        copies.x[index * count : (index + 1) * count, columns] = values[:, columns]
    return stage.score(copies, False).logit.reshape(len(groups), count)


def latest_rows(batch: Batch) -> Batch:
    """A sample of its last quarter."""
    return batch.take(np.random.default_rng(0).integers(3 * len(batch.x) // 4, len(batch.x), SAMPLE_ROWS))


def importance(stage: Stage, layout: Layout, sample: Batch) -> dict[str, float]:
    """The mean change in log odds when a family's values are shuffled among these rows."""
    random, groups = np.random.default_rng(0), families(layout)
    logits = logits_with(stage, sample, [[], *groups.values()], random.permutation(sample.x))
    return dict(zip(groups, np.abs(logits[1:] - logits[0]).mean(axis=1).tolist(), strict=True))


def stateless(batch: Batch, which: Any = True) -> Batch:
    """The same rows, but `which` pages come so late that their recurrent state has expired."""
    shown = batch.context.copy()
    shown["now"] += (IDLE + 1) * np.asarray(which)
    return batch._replace(context=shown)


def _variants(layout: Layout, page: Batch, x: np.ndarray, tokens: np.ndarray, has: np.ndarray) -> Batch:
    """A copy of the page for each `x` of its last row. `has` says which of OTHERS it keeps."""
    (embeddings, position, state, above), size = has.T, len(page.x)
    copies = page.take(np.tile(np.arange(size), len(x)))
    last, shown, slot = slice(size - 1, None, size), copies.context, page.context["slot"][-1]
    copies.x[last], copies.tokens[last] = x, np.where(embeddings[:, None], page.tokens[-1], tokens)
    shown["slot"][last] = np.where(position, slot, layout.top_slots[slot])
    shown["page"], shown["order"][np.repeat(~above, size)] = np.repeat(np.arange(len(x)), size), UNSEEN
    return stateless(copies, np.repeat(~state, size))


def contributions(stage: Stage, layout: Layout, page: Batch, typical: Batch) -> tuple[float, dict[str, float]]:
    """A typical logit at the top position, and Shapley values that add up from there to that of the page's last row.

    From a typical row's values, the row's own are put in one family at a time, in random orders and their reverses.
    """
    groups, parts = families(layout), {each.name: each.family for each in layout.outputs if each.traits & Trait.TERM}
    for part, learner in parts.items():
        groups |= {part: [layout.column(part)], learner: [layout.column(learner)]}
    names = [*groups, *OTHERS]
    owned = np.array([np.isin(np.arange(layout.width), groups.get(name, [])) for name in names])
    random, size, steps = np.random.default_rng(0), len(page.x), np.arange(len(names) + 1)
    start, moves = 0.0, np.zeros(len(names))
    for other in random.integers(len(typical.x), size=ORDERS // 2):
        changes, order = owned * (page.x[-1].astype(np.float64) - typical.x[other]), random.permutation(len(names))
        for part, learner in parts.items():  # A part takes its share of the learner's score along with it.
            change, total = changes[names.index(part)].sum(), layout.column(learner)
            changes[[names.index(part), names.index(learner)], total] += change, -change
        for column, output in enumerate(layout.outputs):  # And so does a score that another includes.
            if output.includes:
                inner = changes[:, layout.column(output.includes)]
                changes[names.index(output.name), column] -= inner.sum()
                changes[:, column] += inner
        for turns in (order, len(names) - 1 - order):
            present = turns < steps[:, None]
            x = np.clip(typical.x[other] + present @ changes, -(2**15), 2**15 - 1)
            variants = _variants(layout, page, x, typical.tokens[other], present[:, len(groups) :])
            logits = stage.score(variants, False).logit[size - 1 :: size].astype(np.float64)
            start, moves = start + logits[0], moves + np.diff(logits)[turns]
    return start / ORDERS, dict(zip(names, (moves / ORDERS).tolist(), strict=True))
