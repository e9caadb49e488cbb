"""The best path through a CTC model's states, where text may be skipped. T is frames, S states."""

from typing import NamedTuple

import numpy as np

_SKIPPED = 3  # beside the moves of 0, 1 and 2 states


class Trellis(NamedTuple):
    """Even states are blanks, and odd states are letters."""

    columns: np.ndarray  # [S]: where each state's scores are in the table
    repeats: (
        np.ndarray
    )  # [S]: whether a letter equals the one before, so that a blank must part them
    boundaries: np.ndarray  # the states before, between and after the words
    skip_costs: np.ndarray  # of starting or ending a skip at each boundary


def best_path(table: np.ndarray, trellis: Trellis) -> np.ndarray:
    """Each frame's state [T], from the frames' log probabilities `table` [T, columns].

    The path goes from the first state to the last, and may jump from a boundary to any later one.
    """
    columns, repeats, boundaries, skip_costs = trellis
    states = len(columns)
    over_blank = np.where((np.arange(states) % 2 == 1) & ~repeats, 0, -np.inf)
    # One more frame with no scores lets the path finish in the last state.
    moves = np.zeros((len(table) + 1, states), np.int8)
    leaving = np.empty((len(table) + 1, len(boundaries)), np.float32)
    padded = np.full(states + 2, -np.inf)
    scores, one_back, two_back = padded[2:], padded[1:-1], padded[:-2]
    scores[0] = 0
    for frame, move in enumerate(moves):
        best, jump = np.maximum(scores, one_back), two_back + over_blank
        np.greater(one_back, scores, out=move.view(bool))
        move[jump > best] = 2
        np.maximum(best, jump, out=best)

        at_boundaries = best[boundaries]
        leaving[frame] = from_each = at_boundaries - skip_costs
        skipping = np.maximum.accumulate(from_each) - skip_costs
        better = skipping > at_boundaries
        best[boundaries[better]] = skipping[better]
        move[boundaries[better]] = _SKIPPED

        if frame < len(table):
            np.add(best, table[frame].take(columns), out=scores)

    path, state = np.empty(len(moves), int), states - 1
    for frame in reversed(range(len(moves))):
        path[frame] = state
        if moves[frame, state] == _SKIPPED:
            state = boundaries[leaving[frame, : np.searchsorted(boundaries, state)].argmax()]
        state -= int(moves[frame, state])
    return path[:-1]
