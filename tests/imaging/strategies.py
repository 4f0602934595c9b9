"""Hypothesis strategies that the geometry tests share."""

from itertools import permutations, product

from hypothesis import strategies as st

ORIENTATIONS = [
    "".join(order) for axes in product("LR", "PA", "IS") for order in permutations(axes)
]
orientations = st.sampled_from(ORIENTATIONS)
