"""The canonical form of a log: what the reader gives, whatever the file looked like.

A column is there only if the log has it. Missing values are null, and no text holds a NUL.

| Column | Type |
|---|---|
| ids, text, context, categorical features | String |
| multi-valued features | String, the values joined by `VALUE_SEPARATOR` |
| vectors | Binary: little-endian Float32s, finite. In `Log.scan`, a UInt32 code for each distinct vector |
| numeric features, `bid`, `price`, `BASELINE` | Float64, finite |
| `time` (never null), `click_time` (null unless clicked, never before `time`) | Int64, microseconds since 1970 UTC |
| `position` | Int32 that sorts in display order: n for ML-n and for rank n, `SIDEBAR` + n for SB-n |
| `click`, `impressions`, `weight` (never null), `dwell` (seconds, null unless clicked) | Float32 |
| `conversion`; `conversion_time`, `conversion_value` (null unless sold) | as `click`; as `time` and `price` |
| `randomized`, `OPENS_PAGE` | Boolean, never null |
| `ROW` | Int64: the row's place in the input, from 0 |
"""

ID_ROLES = ("user", "ad", "campaign", "advertiser", "topic", "placement")
CONTEXT_ROLES = ("device", "country", "region", "age", "gender")
TEXT_ROLES = ("query", "keyword", "title", "body", "domain")
CONVERSION_ROLES = ("conversion", "conversion_time", "conversion_value")
OUTCOME_ROLES = ("click", "click_time", "dwell")
# Carried for the auction and for reports, and never features.
REPORTED_ROLES = ("bid", "price", "click_price", "experiment", "experiment_split")
ROLES = (
    *("time", "page", "position", "randomized", "impressions", "weight", "session"),
    *ID_ROLES,
    *CONTEXT_ROLES,
    *TEXT_ROLES,
    *OUTCOME_ROLES,
    *CONVERSION_ROLES,
    *REPORTED_ROLES,
)
# Where a log or a request gives none.
DEFAULTS = {"impressions": 1.0, "weight": 1.0, "randomized": False}

ROW = "_row"
OPENS_PAGE = "_opens_page"
BASELINE = "_baseline"
KEPT_PREFIX, UNUSED_PREFIX = "_kept:", "_unused:"

# Before a session id that stands in for a user. Canonical ids are trimmed, so no user's begins like this.
SESSION_MARK = " "
VALUE_SEPARATOR = "\x1f"
SIDEBAR = 1_000_000
SECOND = 1_000_000
DAY = 86_400 * SECOND
QUICK_BACK_SECONDS = 20  # A shorter dwell is a sign that the user did not find what she wanted.


def position_name(code: int) -> str:
    return f"SB-{code - SIDEBAR}" if code >= SIDEBAR else f"ML-{code}"
