"""Pure Flax layers with no I/O.

Axes throughout: B rows, N samples, T positions, F frames, C channels, H heads, D the width of
a head or a codebook row, K codebooks.
"""
