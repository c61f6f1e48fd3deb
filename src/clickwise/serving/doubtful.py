"""The strings of a JSON body that the rules for values may change or refuse. Most bodies have none."""

from collections.abc import Iterable

import msgspec
import numpy as np

from clickwise.kernels.jit import fixed_kernel, inlined, routine
from clickwise.kernels.scalar import trailing_zeros, u64
from clickwise.schema.values import BLANKS, RESPELT, SHORT_TEXT

QUOTE, BACKSLASH, SPACE, POINT, ZERO, U = b'"\\ .0u'
SURROGATES = 0xD800  # From here on, a character's escape may differ from its code.
_IS_BLANK = np.isin(np.arange(ord(max(BLANKS)) + 1), list(map(ord, BLANKS)))
_decode = msgspec.json.Decoder(frozenset[str]).decode
NONE = frozenset[str]()
_NO_ROOM = np.empty((0, 2), np.int64)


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


@inlined
def _quotes_from(body: bytes, first: int) -> int:
    """A bit for each of the next 64 bytes that is a quote. The loop is vectorised."""
    found = u64(0)
    for at in range(u64(min(len(body) - first, 64))):
        found |= u64(body[u64(first) + at] == QUOTE) << at
    return found


@inlined
def _is_escaped(body: bytes, at: int) -> bool:
    first = at
    while body[first - u64(1)] == BACKSLASH:
        first -= u64(1)
    return (at - first) % 2 == 1


@fixed_kernel
def _find_doubtful(
    body: bytes, has_escapes: bool, specials: np.ndarray, is_opening: np.ndarray, spans: np.ndarray
) -> int:
    """Gives their number, and notes where they start and stop as far as `spans` has room."""
    count, start = 0, u64(0)  # Of the string that is open, or 0.
    for first in range(0, len(body), 64):
        quotes = _quotes_from(body, first)
        while quotes:
            stop, quotes = u64(first) + trailing_zeros(quotes), quotes & (quotes - u64(1))
            if not start:
                start = stop + u64(1)
            elif not (has_escapes and _is_escaped(body, stop)):
                last, before = body[stop - u64(1)], body[stop - u64(2)]
                may_be = is_opening[body[start]] | (last <= SPACE) | (last >= 0x80) | (before == POINT)
                if (may_be | has_escapes | (stop - start > SHORT_TEXT)) and _is_doubtful(body, start, stop, specials):
                    if count < len(spans):
                        spans[count, 0], spans[count, 1] = start, stop
                    count += 1
                start = u64(0)
    return count


class DoubtfulStrings:
    """`unknown` are the values that mean unknown in any field. `field_text` leaves all other strings as they are."""

    def __init__(self, unknown: Iterable[str]) -> None:
        specials = {*unknown, *RESPELT}
        self._specials = np.array(list(map(_digest, specials)), u64)
        self._is_opening = np.isin(np.arange(256), [text.encode()[0] for text in (*specials, *BLANKS)])

    def of(self, body: bytes) -> frozenset[str]:
        """The body is a JSON object that has been decoded without a fault."""
        # Even to allocate room would take longer than the search.
        search = body, BACKSLASH in body, self._specials, self._is_opening
        if not (count := _find_doubtful(*search, _NO_ROOM)):
            return NONE
        _find_doubtful(*search, spans := np.empty((count, 2), np.int64))
        return _decode(b'["%b"]' % b'","'.join([body[start:stop] for start, stop in spans.tolist()]))
