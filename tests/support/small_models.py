"""Models small enough to train in seconds, and phantom cases for them."""

from functools import cache

import numpy as np
from hypothesis import strategies as st

from glioflow.imaging.normalization import preprocess_case
from glioflow.imaging.phantoms import make_phantom
from glioflow.models import MODELS

PHANTOM_SHAPE = (40, 48, 36)
SMALL_OPTIONS = {
    "unet": {"widths": (8, 16), "box": 16, "batch_size": 4, "steps": 120, "learning_rate": 0.03},
    "slice-cnn": {"widths": (8,) * 5, "frame": 48, "steps": 150, "learning_rate": 0.03},
    "patch-cnn": {"widths": (8, 8, 16), "batch_size": 8, "steps": 120, "learning_rate": 0.03},
}
random_generators = st.integers(0, 10**6).map(np.random.default_rng)


def create_small_model(name, **overrides):
    return MODELS[name].from_options(SMALL_OPTIONS[name] | overrides)


def create_paper_model(name, **overrides):
    return MODELS[name].from_options({**MODELS[name].presets["paper"], **overrides})


@cache
def preprocess_phantom(index):
    return preprocess_case(make_phantom(index, shape=PHANTOM_SHAPE))[0]


def build_perturbed_network(model):
    """Return the network with every weight perturbed, so that any export error is visible."""
    from glioflow.models.backend import keras

    keras.utils.set_random_seed(0)
    network, rng = model.build_network(), np.random.default_rng(0)
    network.set_weights([w + rng.uniform(-0.05, 0.05, w.shape) for w in network.get_weights()])
    return network
