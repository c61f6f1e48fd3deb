"""Which features a model has, and where their outputs lie in a row."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import msgspec

from clickwise.events.layout import RowLayout
from clickwise.features.feature import Columns, Feature, Output, Trait
from clickwise.kernels.simd import padded


class Layout(RowLayout, frozen=True, dict=True):
    features: tuple[Feature, ...] = ()
    # Inputs to embeddings: whole fields, and so many terms of others.
    token_fields: tuple[str, ...] = ()
    token_terms: dict[str, int] = msgspec.field(default_factory=dict)

    @classmethod
    def unpack(cls, stored: dict[str, Any]) -> Self:
        """From what `msgspec.to_builtins` gave."""
        kinds = {kind.__name__: kind for kind in _subclasses(Feature)}
        features = tuple(msgspec.convert(feature, kinds[feature["type"]]) for feature in stored["features"])
        return msgspec.structs.replace(msgspec.convert(stored | {"features": ()}, cls), features=features)

    @cached_property
    def outputs(self) -> tuple[Output, ...]:
        """The columns of a row."""
        return tuple(output for feature in self.features for output in _used(feature))

    @property
    def names(self) -> list[str]:
        return [output.name for output in self.outputs]

    @property
    def cascade_column(self) -> int:
        """Where a cascade puts its first model's score."""
        return len(self.outputs)

    @cached_property
    def width(self) -> int:
        return padded(self.cascade_column + 1)

    def column(self, name: str) -> int:
        if name not in self.names:
            raise KeyError(f"No feature of this model has the output '{name}'.")
        return self.names.index(name)

    def columns_with(self, traits: Trait) -> list[int]:
        """Of the outputs that have any of these."""
        return [column for column, output in enumerate(self.outputs) if output.traits & traits]

    def columns_of(self, feature: Feature) -> Columns:
        """Of all that a feature offers, and of the outputs that it needs."""
        first = sum(len(_used(earlier)) for earlier in self.features[: self.features.index(feature)])
        used = {output.name: column for column, output in enumerate(_used(feature), first)}
        needed = {name: self.column(name) for name in feature.needs() if name in self.names[:first]}
        return {output.name: -1 for output in feature.offers()} | used | needed

    @cached_property
    def novelty(self) -> dict[str, tuple[int, bool]]:
        """For the ad and the user: a column, and whether it is over 0 for an id that has little or no history."""
        marks = {self.outputs[column].family: column for column in self.columns_with(Trait.NEW | Trait.KNOWN)}
        wanted = (("ad", Trait.NEW), ("user", Trait.KNOWN))
        return {
            field: (marks[field], trait == Trait.NEW)
            for field, trait in wanted
            if field in marks and self.outputs[marks[field]].traits & trait
        }


def _used(feature: Feature) -> list[Output]:
    offered = {output.name: output for output in feature.offers()}
    for name in (name for name in feature.outputs or () if name not in offered):
        raise KeyError(f"{feature.name} has no output '{name}'. It has: {', '.join(offered)}.")
    return [offered[name] for name in (offered if feature.outputs is None else feature.outputs)]


def _subclasses(kind: type[Feature]) -> Iterator[type[Feature]]:
    for subclass in kind.__subclasses__():
        yield from (subclass, *_subclasses(subclass))
