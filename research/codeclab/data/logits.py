"""Keeping transformers' `generate` to a vocabulary's layout.

This calls only methods of the tensors that it is given, so that codeclab never imports torch.
"""

import math
from typing import Any

import numpy as np

from codeclab.data.id_layout import IdLayout

Tensor = Any  # torch's


class LogitsProcessor:
    """Forbids the ids that cannot come next. Made by `Vocabulary.logits_processor`.

    Only a row's last id decides what may follow. So nothing is remembered between calls, and
    padding, the prompt's length and the reordering of beams do not matter.
    """

    def __init__(self, layout: IdLayout) -> None:
        self._layout = layout
        self._tables: dict[tuple[int, object], tuple[Tensor, Tensor]] = {}  # by width and device

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """The ids so far [B, T] and the next id's scores [B, V] -> those, -inf where forbidden."""
        key = scores.shape[-1], scores.device
        if key not in self._tables:
            bounds = input_ids.new_tensor(self._layout.bounds, device=scores.device)
            self._tables[key] = bounds, bounds.new_tensor(self._forbidden(key[0])).bool()
        bounds, forbidden = self._tables[key]
        if input_ids.shape[-1] == 0:  # the prompt was given as embeddings
            return scores.masked_fill(forbidden[0], -math.inf)

        last = input_ids[:, -1].to(scores.device)
        is_code = (bounds[0] <= last) & (last < bounds[-1])
        # A code of codebook k has passed k + 1 bounds, which is the step of the next id.
        state = (last[:, None] >= bounds).sum(1).masked_fill(~is_code, 0)
        if self._layout.start is not None:
            is_text = ~is_code & (last != self._layout.start)
            state = state.masked_fill(is_text, len(forbidden) - 1)
        return scores.masked_fill(forbidden[state], -math.inf)

    def _forbidden(self, width: int) -> np.ndarray:
        """A row for each step from 0 to a whole frame, and a last row for text outside speech."""
        layout = self._layout
        in_speech = ~layout.allowed(np.arange(layout.num_codebooks + 1), width)
        in_text = np.zeros((1, width), bool)
        in_text[:, layout.bounds[0] : layout.bounds[-1]] = True
        return np.concatenate([in_speech, in_text])
