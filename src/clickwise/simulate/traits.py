"""Lasting traits drawn from ids, so that millions of users and ads need no tables."""

import zlib

import numpy as np


class Traits:
    """Random numbers that are a pure function of a seed, a trait's name and some ids."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def uniform(self, name: str, *ids: np.ndarray) -> np.ndarray:
        """Between 0 and 1, both excluded."""
        bits = _mix(_mix(np.array([self.seed], np.uint64)) + np.uint64(zlib.crc32(name.encode())))
        for part in ids:
            bits = _mix(bits + part.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15))
        return ((bits >> np.uint64(12)) + 0.5) / 2.0**52

    def normal(self, name: str, *ids: np.ndarray) -> np.ndarray:
        radius = np.sqrt(-2 * np.log(self.uniform(name, *ids)))
        return radius * np.cos(2 * np.pi * self.uniform(f"{name} angle", *ids))

    def choice(self, name: str, options: int, *ids: np.ndarray) -> np.ndarray:
        return (self.uniform(name, *ids) * options).astype(np.int64)

    def occupant(self, name: str, seat: np.ndarray, seats: int, day: int, churn: float) -> np.ndarray:
        """The id of whoever holds each seat on a day, when a share `churn` of seats change hands daily."""
        return seat + seats * (day * churn + self.uniform(name, seat)).astype(np.int64)


def _mix(bits: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
