"""Holding ads to the catalogue's controls and budgets. A request's own are screened in one pass."""

from typing import NamedTuple

import numpy as np

from clickwise.kernels.hashing import hash_unsplit
from clickwise.kernels.jit import fixed_kernel
from clickwise.retrieval.catalogue import Catalogue
from clickwise.retrieval.directory import Directory, Terms, find_rows, find_terms
from clickwise.retrieval.eligibility import ELIGIBLE, Occasion, Rules, screen_rows
from clickwise.retrieval.selection import Wish
from clickwise.serving.arrivals import NAMED
from clickwise.serving.journal.entries import CELL_END, Page, joined_columns
from clickwise.serving.spend.pacing import RUNNING, Pace, Standing, judge_budgets, objection, standings_of


class Screened(NamedTuple):
    terms: np.ndarray  # Terms
    standings: np.ndarray  # Standing
    barred: dict[int, str]  # The reasons, by the ad's place on the page.


@fixed_kernel
def _screen(
    directory: Directory, rules: Rules, occasion: Occasion, pace: Pace, names: bytes, ids: np.ndarray,
    verdicts: np.ndarray, terms: np.ndarray, standings: np.ndarray,
) -> bool:  # fmt: skip
    """Gives whether any is barred. `ids` get the hashes of `names`, and `verdicts` the rows and the reasons."""
    hash_unsplit(names, ids)
    rows, reasons = verdicts[0], verdicts[1]
    find_rows(directory, ids, rows)
    ineligible = screen_rows(rules, occasion, rows, reasons)
    find_terms(directory, ids, rows, terms)
    return ineligible + judge_budgets(pace, terms, standings) > 0


def screen(catalogue: Catalogue, page: Page, occasion: Occasion, pace: Pace, explain: bool) -> Screened:
    count, eligibility, barred = page.count, catalogue.eligibility, {}
    names = CELL_END.join([*joined_columns([page], NAMED), ""]).encode()
    ids, verdicts = np.empty((2, count), np.uint64), np.empty((2, count), np.int32)
    terms, standings = np.empty(count, Terms.dtype), np.empty(count, Standing.dtype)
    if _screen(catalogue.directory, eligibility.rules, occasion, pace, names, ids, verdicts, terms, standings):
        for at, (row, reason, held) in enumerate(zip(*verdicts.tolist(), standings["held"].tolist(), strict=True)):
            if reason != ELIGIBLE:
                barred[at] = eligibility.explain(row, reason, occasion) if explain else ""
            elif held:
                barred[at] = objection(terms[at], standings[at]) if explain else ""
    return Screened(terms, standings, barred)


def within_budgets(wish: Wish, catalogue: Catalogue, pace: Pace) -> Wish:
    """A selection that passes over the rows which their budgets hold back."""
    terms = catalogue.directory.terms
    return wish._replace(
        holds_back=lambda rows: standings_of(pace, terms.take(rows))["held"] != RUNNING,
        why_held=lambda row: objection(terms[row], standings_of(pace, terms[row : row + 1])[0]),
    )
