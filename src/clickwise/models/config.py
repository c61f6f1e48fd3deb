"""The `[network]` and `[trees]` tables of clickwise.toml."""

from typing import Annotated, Any, Literal

import msgspec

from clickwise.features.config import NotNegative, Positive

MAX_LEAVES = 4096
Units = Annotated[int, msgspec.Meta(ge=1, le=2048)]
Count = Annotated[int, msgspec.Meta(ge=1, le=10_000)]
Cell = Literal["none", "rnn", "gru"]
SequenceKey = Literal["user", "user_ad", "user_query", "advertiser", "system"]


class NetworkConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Every setting is described in docs/models.md."""

    dense: Annotated[tuple[Units, ...], msgspec.Meta(max_length=8)] = (64,)
    activation: Literal["relu", "tanh", "sigmoid"] = "relu"
    hidden: Units = 32
    recurrent_layers: Annotated[int, msgspec.Meta(ge=1, le=8)] = 1
    sequence: SequenceKey = "user"
    unfold: Annotated[int, msgspec.Meta(ge=1, le=256)] = 24
    position: Literal["multiplied", "added", "mixed"] = "multiplied"
    prior: Literal["logit", "ctr"] = "logit"
    scaling: Literal["standard", "min_max"] = "standard"
    optimizer: Literal["adam", "sgd"] = "adam"
    rate: Positive = 0.002
    l2: NotNegative | None = None
    epochs: Count | None = None


# The same settings as a user has stated them. Each style of network has its own defaults for the rest.
StatedNetwork: Any = msgspec.defstruct(
    "StatedNetwork",
    [(field.name, field.type | msgspec.UnsetType, msgspec.UNSET) for field in msgspec.structs.fields(NetworkConfig)],
    module=__name__,
    frozen=True,
    forbid_unknown_fields=True,
)


class TreeConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    rounds: Count = 600
    leaves: Annotated[int, msgspec.Meta(ge=2, le=MAX_LEAVES)] = 15
    rate: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.08
    min_rows: Annotated[int, msgspec.Meta(ge=1)] = 50
    feature_share: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.5
    l2: NotNegative = 20.0

    def enlarged(self, size: int) -> TreeConfig:
        """For trees with so many times the leaves."""
        finer = {"min_rows": max(self.min_rows // size, 1), "l2": self.l2 / size, "rate": self.rate / size**0.5}
        return msgspec.structs.replace(self, leaves=min(self.leaves * size, MAX_LEAVES), **finer)
