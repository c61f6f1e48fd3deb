"""The ads that may be shown, and the choice of those that suit a query."""

import os
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from clickwise.errors import UserError
from clickwise.io.sides import join_facts
from clickwise.io.vectors import check_sizes
from clickwise.retrieval.ads import KIND, read_ads, shared_fields
from clickwise.retrieval.expansion import Expansions
from clickwise.retrieval.index import MATCH_TYPES, OWNERS, KeywordIndex, owner_keys
from clickwise.retrieval.relevance import Relevance
from clickwise.retrieval.terms import BLOCK, ad_texts, terms_of, terms_of_each
from clickwise.schema.config import LogConfig
from clickwise.schema.values import quoted

CANDIDATES, CUT_OFF = 50, 0.15
# So many matches are judged for each candidate that is wanted.
JUDGED_PER_CANDIDATE = 5
# An advertiser's ads beyond its best few wait behind those of its rivals, so that it cannot crowd them out.
ADS_PER_TURN = 3
NO_KEYS = np.empty(0, np.uint64)


class Selection(NamedTuple):
    """`ads` hold canonical fields, with the matched keyword and its bid. `notes` go with them, and `dropped` pairs
    other ads' ids with reasons; both are empty unless `explain` was asked for."""

    ads: list[dict[str, Any]]
    notes: list[str]
    dropped: list[tuple[str, str]]


class Catalogue:
    """Never changes, so threads may share it. To reload, make another.

    `fields` names the canonical fields that it has, and `can_select` says if keywords and bids are among them.
    """

    def __init__(
        self,
        path: Any,
        log_config: LogConfig,
        matching_state: dict[str, Any] | None = None,
        vector_sizes: Mapping[str, int] | None = None,
    ) -> None:
        self.name = os.fspath(path) if isinstance(path, str | os.PathLike) else "The ad catalogue"
        ads = read_ads(path, log_config, self.name)
        self.fields = tuple(name for name in ads.columns if name != KIND)
        check_sizes(ads, vector_sizes or {}, self.name)
        self._vectors = {field: _by_ad(ads, field, self.name) for field in log_config.vectors if field in self.fields}
        ads = ads.drop(self._vectors)
        plain = [field for field in self.fields if field not in self._vectors]
        self.can_select = {"keyword", "bid"} <= {*self.fields}
        shared = shared_fields(ads)
        if shared.height:
            ads = join_facts(ads, "ad", shared.drop("keyword", "bid", strict=False))
        if self.can_select:
            ads = _best_first(ads)
            self._prepare_selection(ads, matching_state or {})
        self._records = _Records(pl.concat([ads.select(plain), shared.select(plain)]))
        self._record_of: dict[str, int] = {}
        for block in pl.concat([ads["ad"], shared["ad"]]).to_frame().with_row_index().iter_slices(BLOCK):
            self._record_of.update(zip(block["ad"].to_list(), block["index"].to_list(), strict=True))
        if self.can_select:
            self.select("compile the kernels")

    def _prepare_selection(self, ads: pl.DataFrame, state: dict[str, Any]) -> None:
        ids = [
            ads[name].fill_null("") if name in ads.columns else pl.repeat("", ads.height, eager=True) for name in OWNERS
        ]
        self._owners = np.empty((ads.height, len(OWNERS)), np.uint64)
        for start in range(0, ads.height, BLOCK):
            for column, values in enumerate(ids):
                self._owners[start : start + BLOCK, column] = owner_keys(column, values.slice(start, BLOCK).to_list())
        self._kinds = ads[KIND].to_numpy(writable=True)
        self._bids = ads["bid"].to_numpy()
        self._index = KeywordIndex(self._kinds, terms_of_each(ads["keyword"]), self._owners)
        self._no_advertiser = int(owner_keys(OWNERS.index("advertiser"), [""])[0])
        self._relevance = Relevance(ad_texts(ads), state.get("relevance"))
        self._expansions = Expansions(state.get("pairs"))
        self.sample_keywords = tuple(ads["keyword"].head(1000).drop_nulls().unique(maintain_order=True).head(6))

    def __len__(self) -> int:
        return len(self._record_of)

    def fields_of(self, ad: str) -> dict[str, Any]:
        """An ad's fields, or none for an unknown ad. A field that is missing, or differs by keyword, is None."""
        row = self._record_of.get(ad)
        return {} if row is None else self._record(row)

    def _record(self, row: int) -> dict[str, Any]:
        record = self._records[row]
        for field, cells in self._vectors.items():
            record[field] = cells.get(record["ad"])
        return record

    def select(
        self,
        query: str,
        *,
        exclude_ads: Collection[str] = (),
        exclude_campaigns: Collection[str] = (),
        exclude_advertisers: Collection[str] = (),
        limit: int = CANDIDATES,
        cut_off: float = CUT_OFF,
        explain: bool = False,
    ) -> Selection:
        """At most `limit` ads whose keywords match the query, and whose relevance reaches `cut_off`."""
        if not self.can_select:
            raise UserError(
                f"{self.name} needs the columns `keyword` and `bid` to select ads. Add them, or send `ads`."
            )
        terms = terms_of(query)
        if not len(terms):
            return Selection([], [], [])
        lists = [[id_ for id_ in ids if id_] for ids in (exclude_ads, exclude_campaigns, exclude_advertisers)]
        excluded = np.concatenate([NO_KEYS, *(owner_keys(column, ids) for column, ids in enumerate(lists) if ids)])
        rows, barred = self._index.best_rows(terms, self._expansions.of(terms), excluded, JUDGED_PER_CANDIDATE * limit)
        relevance = self._relevance.score(terms, rows)
        chosen = self._choose(rows, relevance, cut_off)[:limit]
        ads = [self._record(row) for row in rows[chosen].tolist()]
        if not explain:
            return Selection(ads, [], [])

        def note(at: int) -> str:
            kind, keyword = MATCH_TYPES[self._kinds[rows[at]]], self._records[rows[at]]["keyword"]
            expanded = "" if {*terms_of(keyword)} <= {*terms} else " through query expansion"
            return f"{kind} match of '{keyword}'{expanded}, relevance {relevance[at]:.2f}"

        reasons = {self._records[row]["ad"]: f"excluded: by its {OWNERS[owner]} id" for row, owner in barred}
        for at in np.argsort(relevance, kind="stable"):
            why = f"under the cut-off of {cut_off:g}" if relevance[at] < cut_off else f"not among the best {limit}"
            kind = "not relevant" if relevance[at] < cut_off else "too many candidates"
            reasons[self._records[rows[at]]["ad"]] = f"{kind}: {note(at)}, {why}"
        for ad in ads:
            del reasons[ad["ad"]]
        return Selection(ads, [note(at) for at in chosen], list(reasons.items()))

    def _choose(self, rows: np.ndarray, relevance: np.ndarray, cut_off: float) -> list[int]:
        """Each relevant ad with its highest bid, in order of bid x relevance, with advertisers taking turns."""
        bids, owners = self._bids[rows], self._owners[rows]
        order = np.lexsort((-self._kinds[rows], bids))
        order = order[relevance[order] >= cut_off]
        highest = np.fromiter(dict(zip(owners[order, 0].tolist(), order.tolist(), strict=True)).values(), np.int64)
        order = highest[np.argsort(-bids[highest] * relevance[highest], kind="stable")]
        seen: dict[int, int] = {}
        turns = []
        for advertiser in owners[order, 2].tolist():
            seen[advertiser] = earlier = seen.get(advertiser, -1) + 1
            turns.append(0 if advertiser == self._no_advertiser else earlier // ADS_PER_TURN)
        return order[np.argsort(turns, kind="stable")].tolist()


def _by_ad(ads: pl.DataFrame, field: str, name: str) -> dict[str, bytes]:
    """Each ad's vector, once however many keywords it has."""
    pairs = ads.select("ad", field).drop_nulls().unique(maintain_order=True)
    for ad in pairs["ad"].filter(pairs["ad"].is_duplicated()).head(1):
        raise UserError(f"{name}: ad {quoted(ad)} has different vectors in '{field}'. Keep one of them.")
    return dict(pairs.iter_rows())


def _best_first(ads: pl.DataFrame) -> pl.DataFrame:
    """By bid, with advertisers taking turns on each keyword. The order of the file does not matter."""
    ads = ads.sort(-pl.col("bid"), "ad", "keyword", KIND, nulls_last=True)
    if "advertiser" not in ads.columns:
        return ads
    turn = pl.int_range(pl.len()).over(pl.struct("advertiser", "keyword", KIND).hash()) // ADS_PER_TURN
    return ads.sort(pl.when(pl.col("advertiser").is_null()).then(0).otherwise(turn), maintain_order=True)


class _Records:
    """Rows as JSON in a few buffers: compact, and far quicker to fetch one by one than a data frame's."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self._decode = msgspec.json.Decoder().decode
        self._blocks = []
        for block in frame.iter_slices(BLOCK):
            data = block.write_ndjson().encode()
            ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
            self._blocks.append((data, np.append(0, ends).data))

    def __getitem__(self, row: int) -> dict[str, Any]:
        data, bounds = self._blocks[row // BLOCK]
        return self._decode(data[bounds[row % BLOCK] : bounds[row % BLOCK + 1]])
