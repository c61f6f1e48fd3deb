"""Holding ads to the catalogue's controls and budgets. A request's own are screened in one pass."""

import threading
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from clickwise.kernels.hashing import hash_unsplit
from clickwise.kernels.jit import fixed_kernel
from clickwise.retrieval.catalogue import Catalogue
from clickwise.retrieval.directory import Directory, Terms, find_rows, find_terms
from clickwise.retrieval.eligibility import ELIGIBLE, Occasion, Rules, screen_rows
from clickwise.retrieval.selection import Wish
from clickwise.serving.arrivals import NAMED
from clickwise.serving.journal.entries import CELL_END, Page
from clickwise.serving.schemas import MAX_ADS
from clickwise.serving.spend.pacing import RUNNING, Pace, Standing, judge_budgets, objection, standings_of
from clickwise.serving.spend.targets import Goal


class Limits(msgspec.Struct, gc=False):
    """What the catalogue's terms allow each of a page's ads."""

    reserves: list[float]
    lefts: list[float]  # The most that its budget can pay for a click.
    goals: list[Goal | None]  # Empty unless the catalogue has a target.

    def take(self, ads: Sequence[int]) -> Limits:
        return Limits(*([values[at] for at in ads] if values else [] for values in astuple(self)))


class _Room(threading.local):
    """For the most ads that a request may have. To allocate it each time would take longer than the screening."""

    def __init__(self) -> None:
        terms, standings = np.empty(MAX_ADS, Terms.dtype), np.empty(MAX_ADS, Standing.dtype)
        self.arrays = np.empty((2, MAX_ADS), np.uint64), np.empty((2, MAX_ADS), np.int32), terms, standings
        self.views: Any = terms["reserve"].data, standings["left"].data


_room = _Room()


@fixed_kernel
def _screen(
    directory: Directory, rules: Rules, occasion: Occasion, pace: Pace, names: bytes, count: int, room: tuple[Any, ...]
) -> bool:
    """Gives whether any is barred. `room` gets the hashes of `names`, the rows and reasons, terms and standings."""
    ids, rows, reasons, terms = room[0][:, :count], room[1][0, :count], room[1][1], room[2][:count]
    hash_unsplit(names, ids)
    find_rows(directory, ids, rows)
    ineligible = screen_rows(rules, occasion, rows, reasons)
    find_terms(directory, ids, rows, terms)
    return ineligible + judge_budgets(pace, terms, room[3]) > 0


def screen(
    catalogue: Catalogue, page: Page, occasion: Occasion, pace: Pace, explain: bool
) -> tuple[Limits, dict[int, str]]:
    """The ads' limits, and why some are barred, by their place on the page."""
    count, eligibility, barred = page.count, catalogue.eligibility, {}
    names = CELL_END.join([*page.columns(NAMED), ""]).encode()
    _, verdicts, terms, standings = room = _room.arrays
    if _screen(catalogue.directory, eligibility.rules, occasion, pace, names, count, room):
        each = zip(*verdicts[:, :count].tolist(), standings["held"][:count].tolist(), strict=True)
        for at, (row, reason, held) in enumerate(each):
            if reason != ELIGIBLE:
                barred[at] = eligibility.explain(row, reason, occasion) if explain else ""
            elif held:
                barred[at] = objection(terms[at], standings[at]) if explain else ""
    reserves, lefts = _room.views
    goals = _goals_in(terms[:count]) if catalogue.has_targets else []
    return Limits(reserves[:count].tolist(), lefts[:count].tolist(), goals), barred


def limits_of(catalogue: Catalogue, rows: np.ndarray, pace: Pace) -> Limits:
    """Of rows that were selected."""
    terms = catalogue.directory.terms.take(rows)
    goals = _goals_in(terms) if catalogue.has_targets else []
    return Limits(terms["reserve"].tolist(), standings_of(pace, terms)["left"].tolist(), goals)


def _goals_in(terms: np.ndarray) -> list[Goal | None]:
    return [Goal(payer, cpa, roas) if cpa or roas else None for payer, _, _, cpa, roas in terms.tolist()]


@fixed_kernel
def _choose(
    pace: Pace,
    terms: np.ndarray,
    rows: np.ndarray,
    order: np.ndarray,
    limit: int,
    room: tuple[Any, ...],
    held: np.ndarray,
) -> tuple[int, int]:
    """Move the first that their budgets allow to the front of `order`. Gives their number, and that of the `held`."""
    chosen, passed, judged, standings = 0, 0, room[2], room[3]
    while chosen < limit and chosen + passed < len(order):
        places = order[chosen + passed : passed + limit][:MAX_ADS]
        for at in range(len(places)):
            judged[at] = terms[rows[places[at]]]
        judge_budgets(pace, judged[: len(places)], standings)
        for at in range(len(places)):
            if standings[at].held == RUNNING:
                order[chosen], chosen = places[at], chosen + 1
            else:
                held[passed], passed = places[at], passed + 1
    return chosen, passed


def within_budgets(wish: Wish, catalogue: Catalogue, pace: Pace) -> Wish:
    """A selection that passes over the rows which their budgets hold back."""
    terms = catalogue.directory.terms

    def choose(rows: np.ndarray, order: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
        chosen, passed = _choose(pace, terms, rows, order, limit, _room.arrays, held := np.empty_like(order))
        return order[:chosen], held[:passed]

    return wish._replace(
        choose=choose,
        why_held=lambda row: objection(terms[row], standings_of(pace, terms[row : row + 1])[0]),
    )
