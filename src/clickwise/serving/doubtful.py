"""The strings of a JSON body that the rules for values may change or refuse. Most bodies have none."""

from collections.abc import Iterable

import msgspec
import numpy as np

from clickwise.kernels.jit import fixed_kernel, inlined, routine
from clickwise.kernels.scalar import u64
from clickwise.schema.values import BLANKS, RESPELT, SHORT_TEXT

QUOTE, BACKSLASH, SPACE, POINT, ZERO, U = b'"\\ .0u'
SURROGATES = 0xD800  # From here on, a character's escape may differ from its code.
_IS_BLANK = np.isin(np.arange(ord(max(BLANKS)) + 1), list(map(ord, BLANKS)))
_decode = msgspec.json.Decoder(frozenset[str]).decode
NONE = frozenset[str]()


def _digest(text: str) -> int:
    return sum(code**3 for code in map(ord, text) if code < SURROGATES) % 2**64


@inlined
def _character(body: bytes, at: int) -> tuple[int, int]:
    """Its code, and where the next starts. A short escape counts as a NUL."""
    code, at = u64(body[at]), at + u64(1)
    if code == BACKSLASH:
        code, digits = u64(0), u64(4 if body[at] == U else 0)
        for place in range(at + u64(1), at + u64(1) + digits):
            code = code << u64(4) | u64((body[place] & 15) + 9 * (body[place] >> 6))
        return code, at + u64(1) + digits
    if code >= 0xC0:
        code &= u64(0x1F if code < 0xE0 else 0x0F)
        while body[at] >> 6 == 2:
            code, at = code << u64(6) | u64(body[at] & 0x3F), at + u64(1)
    return code, at


@inlined
def _is_blank(code: int) -> bool:
    return code < len(_IS_BLANK) and _IS_BLANK[code]


@routine
def _is_doubtful(body: bytes, start: int, stop: int, specials: np.ndarray) -> bool:
    at, digest, before, last = start, u64(0), u64(0), u64(0)
    is_doubtful = _is_blank(_character(body, at)[0]) | (stop - start > SHORT_TEXT)
    while at < stop:
        before, (last, at) = last, _character(body, at)
        digest += last * last * last if last < SURROGATES else u64(0)
        is_doubtful |= last == 0
    for special in specials:
        is_doubtful |= special == digest
    return is_doubtful | _is_blank(last) | ((before == POINT) & (last == ZERO))


@fixed_kernel
def _keep_doubtful(
    body: bytes, has_escapes: bool, specials: np.ndarray, is_opening: np.ndarray, quotes: np.ndarray
) -> int:
    """Leave the places of their quotes at the start of `quotes`, and give how many those are."""
    count, kept, is_escaped = u64(0), 0, False
    for at in range(u64(len(body))):  # Without a branch, which would be mispredicted at every quote.
        quotes[count], count = at, count + u64((body[at] == QUOTE) & (not is_escaped))
        is_escaped = has_escapes and (body[at] == BACKSLASH) & (not is_escaped)
    for at in range(0, np.int64(count), 2):
        start, stop = u64(quotes[at] + 1), u64(quotes[at + 1])
        last, before = body[stop - u64(1)], body[stop - u64(2)]
        may_be = is_opening[body[start]] | (last <= SPACE) | (last >= 0x80) | (before == POINT)
        if (may_be | has_escapes | (stop - start > SHORT_TEXT)) and _is_doubtful(body, start, stop, specials):
            quotes[kept], quotes[kept + 1], kept = quotes[at], stop, kept + 2
    return kept


class DoubtfulStrings:
    """`unknown` are the values that mean unknown in any field. `field_text` leaves all other strings as they are."""

    def __init__(self, unknown: Iterable[str]) -> None:
        specials = {*unknown, *RESPELT}
        self._specials = np.array(list(map(_digest, specials)), u64)
        self._is_opening = np.isin(np.arange(256), [text.encode()[0] for text in (*specials, *BLANKS)])

    def of(self, body: bytes) -> frozenset[str]:
        """The body is a JSON object that has been decoded without a fault."""
        quotes = np.empty(len(body), np.int32)
        if not (kept := _keep_doubtful(body, BACKSLASH in body, self._specials, self._is_opening, quotes)):
            return NONE
        found = [body[start : stop + 1] for start, stop in quotes[:kept].reshape(-1, 2).tolist()]
        return _decode(b"[%b]" % b",".join(found))
