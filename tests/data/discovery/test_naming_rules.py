"""The layouts of public datasets and preprocessing tools. Discovery reads only the names."""

import pytest

from glioflow.data.discovery.search import search_source

LUMIERE = "Patient-001/week-000-1"
UPENN = "UPENN-GBM-00001_11"
UCSF = "UCSF-PDGM-0004_nifti/UCSF-PDGM-0004"
TCGA = "TCGA-02-0006/TCGA-02-0006_1996.08.23"
BIDS = "sub-01/ses-01/anat/sub-01_ses-01"


def expand_names(template, suffixes="t1 t1ce t2 flair"):
    return [template.format(suffix) for suffix in suffixes.split()]


def create_files(root, names):
    paths = [
        root / (name if name.endswith((".gz", ".nrrd")) else f"{name}.nii.gz") for name in names
    ]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(path.name)
    return paths


# The case ID, its files in the order T1, T1ce, T2, FLAIR and mask, and the unused files.
LAYOUTS = {
    "bids": (
        "sub-01_ses-01",
        expand_names(BIDS + "_{}", "acq-mprage_T1w ce-gadolinium_T1w T2w FLAIR"),
        ["sub-01/ses-01/dwi/sub-01_ses-01_dwi", f"derivatives/fmriprep/{BIDS}_dseg"],
    ),
    "bids_derivatives": (
        "sub-01_ses-01",
        [
            *expand_names(
                f"derivatives/prep/{BIDS}_{{}}",
                "space-SRI_desc-brain_T1w ce-gd_space-SRI_desc-brain_T1w "
                "space-SRI_desc-brain_T2w space-SRI_desc-brain_FLAIR",
            ),
            f"derivatives/manual_masks/{BIDS}_space-SRI_label-tumor_dseg",
        ],
        [
            *expand_names(BIDS + "_{}", "T1w ce-gd_T1w T2w FLAIR"),
            f"derivatives/manual_masks/{BIDS}_space-SRI_desc-brain_mask",
        ],
    ),
    "upenn": (
        UPENN,
        [
            *expand_names(f"images_structural/{UPENN}/{UPENN}_{{}}", "T1 T1GD T2 FLAIR"),
            f"images_segm/{UPENN}_segm",
        ],
        [
            *expand_names(
                f"images_structural_unstripped/{UPENN}/{UPENN}_{{}}_unstripped", "T1 T1GD T2 FLAIR"
            ),
            f"automated_segm/{UPENN}_automated_approx_segm",
            f"images_DTI/{UPENN}/{UPENN}_DTI_FA",
        ],
    ),
    "ucsf": (
        "UCSF-PDGM-0004",
        expand_names(UCSF + "_{}", "T1 T1c T2 FLAIR tumor_segmentation"),
        expand_names(
            UCSF + "_{}",
            "T1_bias T1c_bias T2_bias FLAIR_bias ADC brain_segmentation "
            "brain_parenchyma_segmentation",
        ),
    ),
    "tcga": (
        "TCGA-02-0006_1996.08.23",
        expand_names(TCGA + "_{}", "t1 t1Gd t2 flair GlistrBoost_ManuallyCorrected"),
        [f"{TCGA}_GlistrBoost"],
    ),
    "lumiere": (
        "week-000-1",
        expand_names(
            LUMIERE + "/DeepBraTumIA-segmentation/atlas/skull_strip/{}_skull_strip",
            "t1 ct1 t2 flair",
        ),
        [
            *expand_names(LUMIERE + "/{}", "T1 CT1 T2 FLAIR"),
            *expand_names(
                LUMIERE + "/DeepBraTumIA-segmentation/{}",
                "atlas/segmentation/seg_mask atlas/skull_strip/brain_mask "
                "native/segmentation/ct1_seg_mask native/skull_strip/ct1_skull_strip",
            ),
            *expand_names(
                LUMIERE + "/HD-GLIO-AUTO-segmentation/registered/{}",
                "T1_r2s_bet_reg CT1_r2s_bet_reg T2_r2s_bet_reg FLAIR_r2s_bet_reg segmentation",
            ),
        ],
    ),
    "captk": (
        "P1",
        expand_names("P1/{}", "T1_to_SRI_brain brain_T1CE T2_to_SRI_brain FL_to_SRI_brain"),
        [
            *expand_names("P1/{}_to_SRI", "T1 T1CE T2 FL"),
            *expand_names("P1/{}", "T1_raw T1_rai_n4 brainMask_SRI brainTumorMask_SRI"),
        ],
    ),
    "fets": (
        "P1",
        expand_names("P1/P1_{}", "brain_t1 brain_t1ce brain_t2 brain_t2flair final_seg"),
        [],
    ),
    "brats_toolkit": (
        "P1",
        expand_names("P1/hdbet_brats-space/P1_hdbet_brats_{}", "t1 t1c t2 fla"),
        expand_names("P1/hdbet_original-space/P1_hdbet_original_{}", "t1 t1c t2 fla"),
    ),
    "brainles": (
        "P1",
        expand_names("P1/P1_brainles/raw_bet/P1_{}_bet_raw", "t1 t1c t2 fla"),
        [
            *expand_names("P1/P1_brainles/normalized_bet/P1_{}_bet_normalized", "t1 t1c t2 fla"),
            *expand_names("P1/P1_brainles/raw_skull/P1_{}_skull_raw", "t1 t1c t2 fla"),
            "P1/P1_brainles/masks/P1_t1c_bet_mask",
        ],
    ),
    "metastasis": (
        "BraTS-MET-00001-000",
        expand_names("BraTS-MET-00001-000-{}", "t1n t1c t2w t2f seg"),
        [],
    ),
    "brain_suffix": ("P1", [*expand_names("P1_{}_brain"), "P1_seg"], ["P1_brain_mask"]),
    "brain_prefix": ("P1", expand_names("P1_brain_{}", "t1 t1ce t2 flair seg"), []),
    "tumor_in_name": ("a_tumor", expand_names("a_tumor_{}", "t1 t1ce t2 flair seg"), []),
    "two_word_modalities": ("P1", expand_names("P1_{}", "T1_pre T1_post T2 T2_FLAIR"), []),
    "unprefixed_t2_flair": ("P1", expand_names("P1/{}", "T1 T1_gd T2 T2_FLAIR"), []),
    "visit_after_modality": ("P1_week4", expand_names("P1_{}_week4", "t1 t1ce t2 flair seg"), []),
    "mask_in_derivatives": ("P1", expand_names("derivatives/a/P1_{}", "t1 t1ce t2 flair seg"), []),
    "time_point_t2": ("P1_t2", expand_names("P1_t2_{}"), []),
    "download_number": ("P1", ["P1_t1", "P1_t1ce (1)", "P1_t2.nii (2).gz", "P1_flair"], []),
    "slicer": ("P1", [*expand_names("P1_{}.nrrd"), "P1.seg.nrrd"], []),
    "sibling_labels": ("P1", [*expand_names("images/P1_{}"), "labels/P1"], ["labels/P2"]),
    "sibling_masks": ("P1", [*expand_names("mr/P1/P1_{}"), "masks/P1_mask"], []),
    "nested_sibling": ("P1", [*expand_names("images/a/P1/{}"), "labels/a/P1/seg"], []),
    "subdirectories": ("P1", [*expand_names("P1/images/{}"), "P1/masks/seg"], []),
    "predictions": (
        "P1",
        expand_names("P1/P1_{}"),
        ["P1/P1_pred", "P1/P1_pred_seg", "labels/P1_pred", "masks/P1", "predictions/P1_seg"],
    ),
}


@pytest.mark.parametrize(("case_id", "used", "unused"), LAYOUTS.values(), ids=LAYOUTS)
def test_search_source_reads_layout_and_names_other_files(tmp_path, case_id, used, unused):
    used_paths, unused_paths = create_files(tmp_path, used), create_files(tmp_path, unused)
    result = search_source(tmp_path)
    (case,) = result.cases
    assert (case.id, case.list_paths()) == (case_id, used_paths)
    assert (case.problems, case.mask_problem) == ((), None)
    assert {file.path for file in result.unused_files} == set(map(str, unused_paths))


@pytest.mark.parametrize("dataset", ["upenn", "ucsf", "tcga"])
def test_published_mask_name_gives_label_scheme(tmp_path, dataset):
    create_files(tmp_path, LAYOUTS[dataset][1])
    assert search_source(tmp_path).cases[0].known_scheme == "brats2021"


def test_repeated_download_must_equal_original(tmp_path):
    original, *_, copy = create_files(tmp_path, [*expand_names("P1_{}"), "P1_t1 (1)"])
    assert "2 T1 scans" in search_source(tmp_path).cases[0].problems[0]
    copy.write_bytes(original.read_bytes())
    (case,) = search_source(tmp_path).cases
    assert (case.scans["t1"], case.problems) == (original, ())


def test_sibling_masks_are_matched_within_each_site(tmp_path):
    for site in ("siteA", "siteB"):
        create_files(tmp_path / site, [*expand_names("mr/001/001_{}"), "labels/001_seg"])
    masks = {case.id: case.mask for case in search_source(tmp_path).cases}
    assert masks == {f"{s}_001": tmp_path / s / "labels/001_seg.nii.gz" for s in ("siteA", "siteB")}
