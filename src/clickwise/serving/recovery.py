"""State is a snapshot, or the model's own, plus the journal since. That gives restarts, replicas and model swaps."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from clickwise.api.migrations import migrate_snapshot
from clickwise.api.model import Model
from clickwise.errors import UserError
from clickwise.events.cut_off import CutOff
from clickwise.events.text import hash_ids
from clickwise.features.config import LABEL_WINDOW
from clickwise.models.conversions.learner import CONVERSIONS
from clickwise.schema.times import MAX_FUTURE, iso_time, now
from clickwise.serving.candidates import AuctionSettings
from clickwise.serving.handler import RequestHandler
from clickwise.serving.journal.contract import FORMAT_VERSION, Journal, UnavailableError, position_at
from clickwise.serving.journal.entries import AdVector, Entry, Forget, Page
from clickwise.serving.online_model import OnlineModel
from clickwise.serving.schemas import Kind, field_kinds
from clickwise.serving.spend.ledger import Ledger
from clickwise.system.progress import logger

KIND_NAMES = {"text": "a category", "multi": "multi-valued", "number": "numeric", "vector": "a vector"}


class BehindError(UnavailableError):
    """Entries that this server has not folded are gone from the journal."""


class LostError(UnavailableError):
    """Entries that this server has folded are gone from the journal."""


def follow(
    handlers: Sequence[RequestHandler],
    journal: Journal,
    ledger: Ledger | None = None,
    *,
    is_live: bool = True,
    deleted: set[int] | None = None,
) -> int:
    """Fold the journal to its end, and give the number of entries. Users whom it deletes are added to `deleted`."""
    # The ledger comes first, and sees each page as it was journalled.
    followers: list[tuple[Any, Callable[[list[Entry]], None]]] = [(ledger, ledger.fold)] if ledger else []
    followers += [(handler.online_model, handler.fold) for handler in handlers]
    position, count = min(follower.position for follower, _ in followers), 0
    for positions, entries in journal.batches(position):
        if journal.is_shared:
            notes = journal.notes()
            if position < max(notes.get("trimmed", 0), notes.get("scrubbed", 0) * is_live):
                raise BehindError(f"The journal in {journal.name} was trimmed past this replica. Try again.")
        for follower, fold in followers:
            if unseen := entries[bisect_right(positions, follower.position) :]:
                fold(unseen)
                follower.position = positions[-1]
        if deleted is not None:
            deleted.update(entry.user for entry in entries if type(entry) is Forget)
        position, count = positions[-1], count + len(entries)
    return count


def describe_to(journal: Journal, handler: RequestHandler) -> None:
    """Note what `export` and later models need to know."""
    model, fields = handler.model, journal.notes().get("fields", {}) | dict(handler.parser.kinds)
    # A model without time counts its window in pages, but an export waits for clicks in seconds.
    window = model.layout.label_window if model.layout.timed else LABEL_WINDOW
    notes = {
        "format": FORMAT_VERSION,
        "fields": fields,
        "label_window": window,
        "time_zone": model.config.log.time_zone,
    }
    if CONVERSIONS in model.state:  # Then an export has their columns even before the first sale.
        notes[CONVERSIONS] = True
    if handler.vector_sizes:
        notes["vector_sizes"] = dict(handler.vector_sizes)
    # Such a model would read a column named `dwell` in its own unit.
    journal.note(**notes, **({} if model.config.log.dwell_unit == "s" else {"dwell_column": "dwell_s"}))


def recover(
    model: Model, journal: Journal, auction_settings: AuctionSettings, ledger: Ledger, catch_up: Any = None
) -> tuple[RequestHandler, bool]:
    """A warm handler that has folded the whole journal, and whether it folded rows of the log `catch_up` too."""
    notes = journal.notes()
    kinds, online_model = _accepted_fields(model, journal, notes), _from_snapshot(model, journal, notes)
    sizes = notes.get("vector_sizes", {}) | model.layout.vector_sizes
    is_restored, has_caught_up = online_model is not None, False
    if online_model is None:
        online_model = OnlineModel(model)
        has_caught_up = catch_up is not None and _catch_up(model, online_model, catch_up)
        online_model.position = _first_needed(model, online_model, journal, notes)
        _recall_vectors(online_model, journal)
        online_model.forget(
            [user for user, position in journal.tombstones().items() if position <= online_model.position]
        )
    handler = RequestHandler(model, online_model, kinds, auction_settings, ledger, sizes)
    if count := follow([handler], journal, is_live=False):
        logger.info("Folded %s events from the journal.", f"{count:,}")
    if is_restored and catch_up is not None:
        if journal.is_shared or not model.layout.timed:  # Replicas would differ, or rows would count twice.
            logger.info("The model has a snapshot, so the log to catch up on is not read.")
        elif has_caught_up := _catch_up(model, online_model, catch_up):
            online_model.forget(list(journal.tombstones()))
    handler.warm()
    if model.cut_off is not None and model.cut_off > now() + MAX_FUTURE:
        logger.warning(
            "The model's cut-off, %s, is in the future, so `update` will refuse it. Train it anew.",
            iso_time(model.cut_off),
        )
    return handler, has_caught_up


def _accepted_fields(model: Model, journal: Journal, notes: dict[str, Any]) -> dict[str, Kind]:
    """The model's fields, and those of earlier models, which clients may still be sending."""
    kinds = field_kinds(model.config.log)
    earlier = notes.get("fields", {})
    for field in (*model.layout.fields, *model.layout.vectors):
        if earlier.get(field, kinds[field]) != kinds[field] and journal.read(0, 1):
            raise UserError(
                f"The model does not fit the journal in {journal.name}: '{field}' is {KIND_NAMES[kinds[field]]} in "
                f"the model and {KIND_NAMES[earlier[field]]} there. Rename the feature, or start a new journal."
            )
    for field, size in model.layout.vector_sizes.items():
        if (old := notes.get("vector_sizes", {}).get(field, size)) != size and journal.read(0, 1):
            raise UserError(
                f"The model does not fit the journal in {journal.name}: '{field}' has {size:,} numbers in the model "
                f"and {old:,} there. Rename the feature, or start a new journal."
            )
    return kinds | earlier | {field: kinds[field] for field in (*model.layout.fields, *model.config.log.listed)}


def _from_snapshot(model: Model, journal: Journal, notes: dict[str, Any]) -> OnlineModel | None:
    if journal.snapshots().get(model.id, -1) < notes.get("trimmed", 0):
        return None
    try:
        return OnlineModel(model, migrate_snapshot(journal.read_snapshot(model.id), model.layout))
    except UnavailableError:
        raise
    except UserError as error:
        logger.warning("%s Starting from the model's own state.", error)
        return None


def _recall_vectors(online_model: OnlineModel, journal: Journal) -> None:
    """An ad's vector may have come before the first entry that is folded."""
    for positions, entries in journal.batches() if online_model.vectors.known else ():
        earlier = compress(entries, (position <= online_model.position for position in positions))
        online_model.vectors.fold([entry for entry in earlier if type(entry) is AdVector])
        if positions[-1] >= online_model.position:
            return


def _catch_up(model: Model, online_model: OnlineModel, log: Any) -> bool:
    with online_model.passes:
        rows = model.catch_up(online_model.stream, log)
    if rows:
        online_model.adopt_rows()
    logger.info("Caught up on %s rows.", f"{rows:,}")
    return rows > 0


def _first_needed(model: Model, online_model: OnlineModel, journal: Journal, notes: dict[str, Any]) -> int:
    """A position before which the journal has nothing that an online model fresh from its model lacks."""
    start, fold = notes.get("trimmed", 0), online_model.stream.fold
    cut_off = CutOff(fold.timeline)
    if not model.layout.timed:  # With no time to go by, it holds all up to the last page that it knows by id.
        for positions, entries in journal.batches(start) if len(cut_off.pages) else ():
            is_held = cut_off.holds(hash_ids([entry.page if isinstance(entry, Page) else "" for entry in entries]))
            start = max(compress(positions, is_held), default=start)
        return start
    if notes.get("reach", cut_off.time) > cut_off.time:
        raise UserError(
            f"The model is older than the journal in {journal.name} reaches: its cut-off is "
            f"{iso_time(cut_off.time)}, and pages up to {iso_time(notes['reach'])} have been trimmed. "
            "Update it, or start with --catch-up."
        )
    # No event's time is far ahead of its arrival. The margin is for a journal whose clock is not the server's.
    return max(start, position_at(min(cut_off.time, now()) - 2 * MAX_FUTURE))
