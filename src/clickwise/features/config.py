"""The `[features]` table of clickwise.toml."""

from typing import Annotated, Literal

import msgspec

Positive = Annotated[float, msgspec.Meta(gt=0)]
NotNegative = Annotated[float, msgspec.Meta(ge=0)]
FeatureSet = Literal["standard", "linear", "bing", "zhang"]
LABEL_WINDOW = 600


class FeatureConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    # Seconds after a page at which shared learners take its rows. Unless it is given, it suits the log.
    label_window: Annotated[float, msgspec.Meta(ge=0, le=43_200)] | None = None
    # Pairs of columns that get counters and LR weights, besides the usual ones.
    crosses: tuple[tuple[str, str], ...] = ()
    # FTRL-Proximal. The rate suits the number of features unless it is given.
    lr_rate: Positive | None = None
    lr_l1: NotNegative = 0.0
    lr_l2: NotNegative = 0.0
    lr_bits: Annotated[int, msgspec.Meta(ge=10, le=30)] | None = None
