import numpy as np
import pytest

from glioflow.training.sampler import (
    Sampler,
    collect_sample_locations,
    memory_map_cases,
)
from tests.support.small_models import (
    SMALL_OPTIONS,
    create_small_model,
    preprocess_phantom,
)


@pytest.mark.parametrize("name", SMALL_OPTIONS)
def test_create_batch_is_deterministic_per_step(name, tmp_path):
    model, cases = create_small_model(name), [preprocess_phantom(0), preprocess_phantom(1)]
    locations, training_cases = (
        collect_sample_locations(model, cases, 0),
        [model.make_training_labels(case) for case in cases],
    )
    expected = Sampler(model, training_cases, locations, 0).create_batch(7)
    with memory_map_cases(training_cases, tmp_path) as mapped:
        sampler = Sampler(model, mapped, locations, 0)
        assert not np.array_equal(sampler.create_batch(6)[0], expected[0])
        assert all(map(np.array_equal, sampler.create_batch(7), expected, strict=True))
    assert not list(tmp_path.iterdir())
