"""How simulated users click, and what they remember."""

from dataclasses import dataclass

import numpy as np

from clickwise.schema.roles import DAY, QUICK_BACK_SECONDS, SECOND
from clickwise.simulate import words
from clickwise.simulate.scenario import Scenario
from clickwise.simulate.traffic import Candidates, Impressions, Pages
from clickwise.simulate.traits import Traits

BASE_LOG_ODDS = -3.9
EXAMINATION = np.array([1.0, 0.62, 0.44, 0.2, 0.14, 0.1])  # the chance that each position is looked at
QUICK_BACK_HALF_LIFE = 1.5 * DAY
MOOD_HALF_LIFE = 2 * DAY
TOPIC_HALF_LIFE = 7 * DAY
REMEMBERED_CLICKS = 8
LONG_AGO = -1e18


@dataclass
class Chances:
    """All that is random about each row, wherever it is shown."""

    click_time: np.ndarray
    dwell: np.ndarray
    luck: np.ndarray  # the row is clicked if this is under its click probability


@dataclass
class Outcomes:
    truth: np.ndarray
    click: np.ndarray
    click_time: np.ndarray  # drawn for every row, and meant only where it is clicked
    dwell: np.ndarray  # likewise


class Audience:
    """Every user's memory: their last few clicks, newest first, and when they last searched each topic."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.traits = Traits(scenario.seed)
        shape = (scenario.users, REMEMBERED_CLICKS)
        self.user = np.full(scenario.users, -1)
        self.clicked_ad = np.full(shape, -1)
        self.dwell = np.zeros(shape)
        self.returned = np.full(shape, LONG_AGO)
        self.searched = np.full((scenario.users, len(words.TOPICS)), LONG_AGO)

    def draw(self, pages: Pages, offered: Candidates, rng: np.random.Generator) -> Chances:
        """When each ad would be clicked, and for how long. Good, relevant ads hold their visitors longer."""
        time, rows = pages.time[offered.page], len(offered.page)
        late = rng.random(rows) < self.scenario.late_click_share
        delay = np.where(late, 600 * 72 ** rng.random(rows), np.minimum(rng.lognormal(2, 0.8, rows), 300))
        click_time = np.minimum(time + (delay * 1000).astype(np.int64) * 1000, self.scenario.days * DAY)
        dwell = rng.lognormal(3.25 + 0.3 * (offered.ads.quality + offered.relevance), 1.15)
        return Chances(click_time, np.round(np.clip(dwell, 1, 1800), 1), rng.random(rows))

    def attraction(self, pages: Pages, offered: Candidates) -> np.ndarray:
        """Each ad's click probability if it is looked at, from what its user remembers now."""
        self._welcome_newcomers(pages)
        page = offered.page
        recalled = self._recall(pages.seat[page], pages.time[page], pages.topic[page], offered.ads.ad)
        return _click_probability(1.0, self._standing_log_odds(pages, offered) + recalled)

    def respond(self, pages: Pages, shown: Impressions, chances: Chances) -> Outcomes:
        self._welcome_newcomers(pages)
        seat, time, topic = pages.seat[shown.page], pages.time[shown.page], pages.topic[shown.page]
        log_odds, truth = self._standing_log_odds(pages, shown), np.empty(len(shown.page))
        click_time, dwell, luck = chances.click_time, chances.dwell, chances.luck

        # Users are independent, so the nth pages of all users are played together.
        by_user = np.argsort(pages.seat, kind="stable")
        turn = np.empty(len(by_user), np.int64)
        turn[by_user] = np.arange(len(by_user)) - np.searchsorted(pages.seat[by_user], pages.seat[by_user])
        turn = turn[shown.page]
        for now in np.split(np.argsort(turn, kind="stable"), np.cumsum(np.bincount(turn))[:-1]):
            recalled = self._recall(seat[now], time[now], topic[now], shown.ads.ad[now])
            truth[now] = _click_probability(EXAMINATION[shown.position[now]], log_odds[now] + recalled)
            self.searched[seat[now], topic[now]] = time[now]
            clicked = now[luck[now] < truth[now]]
            for position in np.unique(shown.position[clicked]):
                row = clicked[shown.position[clicked] == position]
                self._remember(seat[row], shown.ads.ad[row], dwell[row], click_time[row] + dwell[row] * SECOND)
        return Outcomes(truth, luck < truth, click_time, dwell)

    def _welcome_newcomers(self, pages: Pages) -> None:
        changed = pages.seat[self.user[pages.seat] != pages.user]
        self.user[pages.seat] = pages.user
        self.clicked_ad[changed] = -1
        self.returned[changed] = self.searched[changed] = LONG_AGO

    def _standing_log_odds(self, pages: Pages, offered: Candidates) -> np.ndarray:
        of_page = (
            BASE_LOG_ODDS
            + 0.7 * self.traits.normal("propensity", pages.user)
            + 0.3 * self.traits.normal("taste", pages.user, pages.topic)
            + 0.3 * self.traits.normal("product", pages.product)
            + np.array(list(words.INTENTS.values()))[pages.intent]
            + np.array(list(words.DEVICES.values()))[pages.device]
            + self.scenario.drift * pages.time / DAY
        )
        return of_page[offered.page] + offered.ads.quality + offered.relevance

    def _recall(self, seat: np.ndarray, time: np.ndarray, topic: np.ndarray, ad: np.ndarray) -> np.ndarray:
        """What the user's past adds to the log odds. A visit counts once the user is back from it."""
        scenario = self.scenario
        log_odds = scenario.topic_effect * 0.6 * 0.5 ** ((time - self.searched[seat, topic]) / TOPIC_HALF_LIFE)

        since = time - self.returned[seat, 0]
        mood = np.clip(np.log(np.maximum(self.dwell[seat, 0], 1) / 45), -1.5, 1.5) * (since > 0)
        log_odds += scenario.dwell_effect * 0.35 * mood * 0.5 ** (np.abs(since) / MOOD_HALF_LIFE)

        same = (self.clicked_ad[seat] == ad[:, None]) & (self.returned[seat] < time[:, None])
        row = np.flatnonzero(same.any(axis=1))
        visit = seat[row], same[row].argmax(axis=1)
        dwell, since = self.dwell[visit], time[row] - self.returned[visit]
        liking = 0.6 * np.log(np.clip(dwell, QUICK_BACK_SECONDS, 300) / QUICK_BACK_SECONDS)
        grudge = 2.5 * (dwell < QUICK_BACK_SECONDS) * 0.5 ** (since / QUICK_BACK_HALF_LIFE)
        log_odds[row] += scenario.dwell_effect * liking - scenario.quick_back_effect * grudge
        return log_odds

    def _remember(self, seat: np.ndarray, ad: np.ndarray, dwell: np.ndarray, returned: np.ndarray) -> None:
        for memory, value in ((self.clicked_ad, ad), (self.dwell, dwell), (self.returned, returned)):
            memory[seat] = np.column_stack([value, memory[seat, :-1]])


def _click_probability(examination: np.ndarray | float, log_odds: np.ndarray) -> np.ndarray:
    return examination / (1 + np.exp(-np.clip(log_odds, -30, 30)))
