"""An auction request from end to end: its candidates, its slots, and the page that is the reply."""

import random
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from clickwise.api.model import Model
from clickwise.auction.gsp import Outcome, run_auction
from clickwise.errors import UserError
from clickwise.events.encoder import Encoder
from clickwise.events.layout import NO_POSITION
from clickwise.schema.money import MAX_MONEY
from clickwise.schema.roles import SESSION_MARK, VALUE_SEPARATOR, position_name
from clickwise.schema.times import iso_time
from clickwise.schema.values import VECTOR_TYPE
from clickwise.serving.candidates import CandidateFinder, Candidates
from clickwise.serving.journal.entries import Page
from clickwise.serving.page_ids import new_page_id
from clickwise.serving.parser import Doubtful
from clickwise.serving.schemas import LISTED_PRICE
from clickwise.serving.scoring_passes import Outputs
from clickwise.serving.spend.targets import Goal

Reply = dict[str, Any]
# A page to score, and what turns its ads' predictions into the reply.
Job = tuple[Page, Callable[[Outputs], Reply]]
SLOTS_WITHOUT_POSITIONS = (1, 2, 3)


class Auctioneer:
    def __init__(self, model: Model, finder: CandidateFinder) -> None:
        self.model, self.finder, self.parser, self.settings = model, finder, finder.parser, finder.settings
        self._lists_price = "price" in model.config.log.numeric
        self._knows_clicks = "pclick" in model.outputs
        self._clash = {"click_price", "pclick"}.intersection(model.layout.fields)
        self._random, self._slots = random.Random(), lru_cache(256)(self._name_slots)

    def job(self, request: Any, doubtful: Doubtful) -> Job:
        if self._clash:
            raise UserError(
                f"An auction sets '{min(self._clash)}', which is a feature of this model. Give it another name."
            )
        if not self._knows_clicks:
            raise UserError("This model was trained on clicks alone, so it cannot rank ads. Train it on impressions.")
        candidates = self.finder.find(request, doubtful)
        page = candidates.page
        page.positions = None
        slots = self._slots(request.slots, page.shared.get("placement"))
        return page, partial(self._run, request, candidates, slots)

    def _name_slots(self, slots: tuple[str | int, ...] | None, placement: str | None) -> dict[int, str | int]:
        """Each slot's position, and its name as the request spelt it. By default, those that training saw."""
        if slots is None:
            known = self.model.layout.slots
            placement = known[Encoder(self.model.layout).slot(placement, None)][0]
            positions = [position for name, position in known if name == placement and position != NO_POSITION]
            return {position: position_name(position) for position in positions or SLOTS_WITHOUT_POSITIONS}
        named: dict[Any, str | int] = {self.parser.position(slot): slot for slot in slots}
        if len(named) < len(slots) or None in named:
            raise UserError("'slots' has an empty position, or one twice.")
        return named

    def _target_bids(self, page: Page, goals: Sequence[Goal | None], scores: Outputs) -> Sequence[Any]:
        """A target's bid takes the place of the page's, which caps it."""
        bids: Any = page.numbers.get("bid") or [None] * page.count
        for at, goal in enumerate(goals):
            if goal:
                chance, value = scores["pconversion"][at], scores["conversion_value"][at] if goal.target_roas else 0
                bid = min(self.finder.pacer.bid(goal, page.time, chance, value), MAX_MONEY)
                bids = page.numbers["bid"] = list(bids)
                bids[at] = bid if bids[at] is None else min(bid, bids[at])
        return bids

    def _run(self, request: Any, candidates: Candidates, slots: dict[int, str | int], scores: Outputs) -> Reply:
        pclicks = scores["pclick"]
        page, limits = candidates.page, candidates.limits
        texts = page.whole if len(page.whole) == len(page.texts) else {field: page.cells(field) for field in page.texts}
        ads, advertisers = texts.get("ad") or page.cells("ad"), texts.get("advertiser") or page.cells("advertiser")
        bids: Any = page.numbers.get("bid", ())
        if limits:
            bids = self._target_bids(page, limits.goals, scores) if limits.goals else bids
            # So that no price is more than its budget can pay.
            bids = [left if left < bid else bid for bid, left in zip(bids, limits.lefts, strict=True)]
        is_shuffled = self._random.random() < self.settings.randomize
        outcome = run_auction(
            ads,
            advertisers,
            bids,
            pclicks,
            list(slots),
            max(request.threshold, self.settings.threshold),
            max(request.reserve, self.settings.reserve),
            own_reserves=limits.reserves if limits else None,
            one_per_advertiser=request.one_per_advertiser,
            shuffle=self._random if is_shuffled else None,
            explain=request.explain,
        )
        shown = self._shown(candidates, texts, scores, outcome, slots)
        reply: Reply = {"type": "page", "page": page.page or new_page_id(), "time": iso_time(page.time)}
        reply |= page.shared
        if reply.get("user", "").startswith(SESSION_MARK):
            del reply["user"]
        reply["model"], reply["randomized"], reply["ads"] = self.model.id, is_shuffled, shown
        for field in self.parser.multi:
            for part in (reply, *shown):
                if field in part:
                    part[field] = part[field].split(VALUE_SEPARATOR)
        if outcome.reasons is not None:
            reasons = [f"{reason}; {note}" for reason, note in zip(outcome.reasons, candidates.notes, strict=False)]
            scored = zip(ads, bids, pclicks, reasons or outcome.reasons, strict=False)
            reply["explain"] = [{"ad": ad, "bid": bid, "pclick": p, "reason": why} for ad, bid, p, why in scored]
            reply["explain"] += [{"ad": ad, "reason": why} for ad, why in candidates.dropped]
        return reply

    def _shown(
        self,
        candidates: Candidates,
        texts: dict[str, Sequence[str]],
        scores: Outputs,
        outcome: Outcome,
        slots: dict[int, str | int],
    ) -> list[Reply]:
        """The winners, each with all that is known of it."""
        page, shown = candidates.page, []
        page.numbers.pop("randomized", None)
        for at, position, price in zip(outcome.winners, outcome.positions, outcome.prices, strict=True):
            ad: Reply = {field: cells[at] for field, cells in texts.items() if cells[at]}
            for field, numbers in page.numbers.items():
                if numbers[at] is not None:
                    ad[field] = numbers[at]
            for field in page.vectors:
                if (cell := page.vector_cells(field)[at]) and cell in candidates.sent:
                    ad[field] = np.frombuffer(cell, VECTOR_TYPE).tolist()
            if self._lists_price:
                ad |= {LISTED_PRICE: ad["price"]} if "price" in ad else {}
                ad["click_price"] = price
            ad["position"] = slots[position]
            for name, values in scores.items():
                ad[name] = values[at]
            ad["price"] = price
            shown.append(ad)
        return shown
