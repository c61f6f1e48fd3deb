"""What to simulate."""

import math
from datetime import datetime

import msgspec

from clickwise.errors import UserError

ADS_PER_USER = 6
LIMITS = {
    "users": (1, 50_000_000),
    "days": (1, 3650),
    "seed": (0, 2**63),
    "ads": (1, 1_000_000_000),
    "drift": (-1, 1),
    **dict.fromkeys(("dwell_effect", "quick_back_effect", "topic_effect"), (0, 10)),
    **dict.fromkeys(("anonymous_share", "randomized_share", "late_click_share", "user_churn", "ad_churn"), (0, 1)),
}


class Scenario(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The size of a simulated log and the effects planted in it. An effect of 0 is switched off."""

    users: int = 9_400
    days: int = 14
    seed: int = 0
    ads: int | None = None  # live at any one time; None is ADS_PER_USER for each user
    end: datetime | None = None  # None is the present; a time without a zone is UTC
    dwell_effect: float = 1.0
    quick_back_effect: float = 1.0
    topic_effect: float = 1.0
    anonymous_share: float = 0.05
    randomized_share: float = 0.05
    late_click_share: float = 0.03
    drift: float = 0.0  # daily change in the log odds of a click
    user_churn: float = 0.0  # share of users replaced each day
    ad_churn: float = 0.01

    def __post_init__(self) -> None:
        for name, (low, high) in LIMITS.items():
            value = getattr(self, name)
            if value is not None and (math.isnan(value) or not low <= value <= high):
                raise UserError(f"{name} must be between {low:,} and {high:,}, not {value}.")

    @property
    def live_ads(self) -> int:
        return self.ads or ADS_PER_USER * self.users
