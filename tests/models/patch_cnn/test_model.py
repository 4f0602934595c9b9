import numpy as np

from glioflow.imaging.labels import SCHEMES, Tissue
from glioflow.imaging.normalization import QUANTIZED_MEAN, PreprocessedCase, dequantize_z_scores
from glioflow.inference.runtime import load_network
from glioflow.models.patch_cnn import patches
from glioflow.models.transforms.spatial import PatchExtractor
from glioflow.training.sampler import (
    collect_sample_locations,
    count_locations_by_class,
)
from tests.support.small_models import (
    build_perturbed_network,
    create_paper_model,
    create_small_model,
    preprocess_phantom,
)


def test_dense_inference_matches_patchwise_inference():
    model, case = create_small_model("patch-cnn"), preprocess_phantom(0)
    network = build_perturbed_network(model)
    z = case.shape[0] // 2
    infer = load_network(model.export_onnx(network), "the export")
    dense = infer(dequantize_z_scores(patches.pad_patch_margin(case.quantized)[z : z + 1]))[0][0]

    y, x = np.indices(case.shape[1:]).reshape(2, -1)
    patchwise = np.asarray(network(dequantize_z_scores(patches.extract_patches(case, z, y, x))))
    assert dense.shape[:2] == case.shape[1:]
    np.testing.assert_allclose(dense[y, x], patchwise[:, 0, 0], atol=1e-4)


def test_paper_sampling_returns_pure_patches_and_skips_empty_classes():
    label_map = np.zeros((2, 80, 80), np.uint8)
    label_map[:, 10:45, 10:45] = Tissue.OEDEMA
    label_map[:, 60:62, 10:70] = Tissue.ENHANCING
    case = PreprocessedCase(np.full((2, 80, 80, 4), QUANTIZED_MEAN, np.uint8), label_map)
    model = create_paper_model("patch-cnn", samples=200).adapt_to_label_schemes(
        [SCHEMES["brats2021"]]
    )
    locations = collect_sample_locations(model, [case], seed=0)
    assert count_locations_by_class(model, locations) == {
        "normal": 100,
        "necrosis": 0,
        "oedema": 100,
        "enhancing": 0,
    }
    for _, sample_class, *centre in locations:
        assert (
            PatchExtractor(case, centre, (1, 31, 31)).extract_label_map()
            == model.classes[sample_class]
        ).mean() >= 0.5


def test_patch_cnn_has_five_classes_only_if_all_schemes_do():
    model, five_class_scheme, four_class_scheme = (
        create_small_model("patch-cnn"),
        SCHEMES["brats2015"],
        SCHEMES["brats2021"],
    )
    assert len(model.adapt_to_label_schemes([five_class_scheme]).classes) == 5
    assert len(model.adapt_to_label_schemes([five_class_scheme, four_class_scheme]).classes) == 4


def test_denoise_case_reduces_noise_and_preserves_brain_mask():
    case = preprocess_phantom(0)
    noise = np.random.default_rng(0).normal(0, 2, case.quantized.shape)
    noiseless = np.where(case.label_map[..., None] > 0, 130, 80)
    noisy = PreprocessedCase(
        np.rint(noiseless + noise).astype(np.uint8) * case.brain_mask[..., None]
    )
    clean = patches.denoise_case(noisy)
    assert np.array_equal(clean.brain_mask, case.brain_mask)
    assert (clean.quantized - noiseless)[case.brain_mask].std() < 0.7 * noise.std()
