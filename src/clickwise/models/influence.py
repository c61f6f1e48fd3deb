"""How far each family of features moves a model's scores."""

import numpy as np

from clickwise.features.layout import CASCADE, Layout
from clickwise.features.records import UNSEEN, Batch
from clickwise.models.stage import Stage

SAMPLE_ROWS = 1000


def families(layout: Layout) -> dict[str, list[int]]:
    """Columns by their subject: an ad's counters are one family, and so are the values of a category."""
    found: dict[str, list[int]] = {}
    categories = {name: field for name, field, _ in layout.categories}
    for column, name in enumerate(layout.features):
        if name != CASCADE:
            found.setdefault(categories.get(name) or name.rsplit(".", 1)[0], []).append(column)
    return found


def logits_with(stage: Stage, batch: Batch, groups: list[list[int]], values: np.ndarray) -> np.ndarray:
    """[group, row]: each row's logit from the stage's state as it is, with a group's columns taken from `values`."""
    count = len(batch.x)
    copies = batch.take(np.tile(np.arange(count), len(groups)))
    copies.shown["order"] = UNSEEN
    for index, columns in enumerate(groups):
        copies.x[index * count : (index + 1) * count, columns] = values[:, columns]
    return stage.score(copies, False).logit.reshape(len(groups), count)


def importance(stage: Stage, layout: Layout, batch: Batch) -> dict[str, float]:
    """The mean change in log odds when a family's values are shuffled among the latest rows."""
    random, groups, count = np.random.default_rng(0), families(layout), len(batch.x)
    sample = batch.take(random.integers(3 * count // 4, count, SAMPLE_ROWS))
    logits = logits_with(stage, sample, [[], *groups.values()], random.permutation(sample.x))
    return dict(zip(groups, np.abs(logits[1:] - logits[0]).mean(axis=1).tolist(), strict=True))
