"""The parts that two long strings share, in order, in time proportional to their length."""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein, Postfix, Prefix

_WINDOW = 2000  # characters; edit distance is quadratic, so it never sees more at once
_ANCHOR = 12  # characters; so many are seldom shared by chance
_SHORTEST_BLOCK = 3


class Block(NamedTuple):
    """`a[block.a:][:size] == b[block.b:][:size]`."""

    a: int
    b: int
    size: int


def shared_blocks(a: str, b: str) -> list[Block]:
    """Blocks that rise in both strings, and do not overlap."""
    if a == b:
        return [Block(0, 0, len(a))] if a else []
    blocks: list[Block] = []
    i = j = 0
    is_long = max(len(a), len(b)) > _WINDOW
    for anchor in [*(_anchors(a, b) if is_long else ()), Block(len(a), len(b), 0)]:
        if anchor.a >= i and anchor.b >= j:
            blocks += [*_in_windows(a, b, range(i, anchor.a), range(j, anchor.b)), anchor]
            i, j = anchor.a + anchor.size, anchor.b + anchor.size
    return _merged(blocks)


def _anchors(a: str, b: str) -> list[Block]:
    """The longest rising chain of substrings that occur exactly once in each string."""
    in_a, in_b = _single_places(a), _single_places(b)
    found = [Block(i, in_b[key], _ANCHOR) for key, i in in_a.items() if key in in_b]
    # Patience sorting: `tails[n]` ends the best chain of n + 1 anchors.
    tails: list[Block] = []
    before: dict[Block, Block | None] = {}
    for block in found:
        length = bisect.bisect_left(tails, block.b, key=lambda tail: tail.b)
        before[block] = tails[length - 1] if length else None
        tails[length : length + 1] = [block]
    chain, last = [], tails[-1] if tails else None
    while last:
        chain.append(last)
        last = before[last]
    return chain[::-1]


def _single_places(text: str) -> dict[str, int]:
    places: dict[str, int] = {}
    for place in range(len(text) - _ANCHOR + 1):
        key = text[place : place + _ANCHOR]
        places[key] = -1 if key in places else place
    return {key: place for key, place in places.items() if place >= 0}


def _in_windows(a: str, b: str, in_a: range, in_b: range) -> Iterator[Block]:
    """Text that repeats has no anchors, and is compared a window at a time."""
    half = _WINDOW // 2
    while in_a and in_b and max(len(in_a), len(in_b)) > _WINDOW:
        # The two windows end at unrelated places, so only their first halves are trusted.
        blocks = _compared(a, b, in_a[:_WINDOW], in_b[:_WINDOW])
        trusted = [block for block in blocks if block.a < in_a.start + half]
        yield from trusted
        last = trusted[-1] if trusted else Block(in_a.start, in_b.start, 0)
        done_a, done_b = last.a + last.size - in_a.start, last.b + last.size - in_b.start
        skipped = max(half // 2 - done_a, 0)  # so that unlike texts make progress too
        in_a, in_b = in_a[done_a + skipped :], in_b[done_b + skipped :]
    if in_a and in_b:
        yield from _compared(a, b, in_a, in_b)


def _compared(a: str, b: str, in_a: range, in_b: range) -> list[Block]:
    """Takes the longest block of the best alignment, then aligns each side of it again.

    One alignment alone would scatter a word's letters over a passage that only one string has.
    """
    blocks, waiting = [], [(in_a, in_b)]
    while waiting:
        in_a, in_b = waiting.pop()
        x, y = a[in_a.start : in_a.stop], b[in_b.start : in_b.stop]
        head = Prefix.similarity(x, y)
        tail = Postfix.similarity(x[head:], y[head:])
        blocks += [
            Block(in_a.start, in_b.start, head),
            Block(in_a.stop - tail, in_b.stop - tail, tail),
        ]
        edits = Levenshtein.editops(x[head : len(x) - tail], y[head : len(y) - tail])
        best = max(edits.as_matching_blocks(), key=lambda block: block.size)
        if best.size >= _SHORTEST_BLOCK:
            i, j = in_a.start + head + best.a, in_b.start + head + best.b
            blocks.append(Block(i, j, best.size))
            waiting.append((range(in_a.start + head, i), range(in_b.start + head, j)))
            waiting.append(
                (range(i + best.size, in_a.stop - tail), range(j + best.size, in_b.stop - tail))
            )
    return sorted(block for block in blocks if block.size)


def _merged(blocks: list[Block]) -> list[Block]:
    merged: list[Block] = []
    for block in filter(lambda block: block.size, blocks):
        last = merged[-1] if merged else None
        if last and (last.a + last.size, last.b + last.size) == (block.a, block.b):
            merged[-1] = last._replace(size=last.size + block.size)
        else:
            merged.append(block)
    return merged
