import pytest
from hypothesis import given
from hypothesis import strategies as st

from glioflow.imaging.case import MODALITIES
from glioflow.imaging.dicom.classification import Acquisition, classify_acquisition
from glioflow.imaging.dicom.datasets import create_item

MPRAGE, SPIN_ECHO = ("GR\\IR", 1900, 3, 900), ("SE", 550, 12, None)
T2, FLAIR = ("SE", 5000, 100, None), ("SE\\IR", 9000, 120, 2500)
NO_TIMING = (None,) * 4


def classify_header(description, timing=NO_TIMING, **attributes):
    keywords = ("ScanningSequence", "RepetitionTime", "EchoTime", "InversionTime")
    attributes |= dict(zip(keywords, timing, strict=True), SeriesDescription=description)
    return classify_acquisition(Acquisition.from_dataset(create_item(**attributes)))


DESCRIPTIONS = {
    "t1": [
        *("t1_mpr_tra_iso", "Ax T1 FLAIR", "sT1W_3D_TFE", "MPRAGE", "Sag 3D BRAVO", "T1SE"),
        *("AX T1 PRE", "T1 w/o contrast", "t1_se_tra nativ", "T1 PRE-GAD", "T1 non-contrast"),
        *("T1 precontrast", "3D T1 SPACE", "T1 SENSE"),
    ],
    "t1ce": [
        *("Ax T1 +C", "T1W_3D_TFE Gd", "t1_mprage_tra_KM", "AX T1 POST", "T1 C+", "T1ce", "T1c"),
        *("Ax FSPGR BRAVO+C", "T1 with contrast", "T1POST", "3DT1 gado", "T1Gd", "CE-T1WI"),
        *("MPRAGE postcontrast", "T1 W/ CONTRAST", "T1 MDC", "t1_vibe_Gadovist"),
    ],
    "t2": ["t2_tse_tra", "T2W_TSE", "Ax T2 PROPELLER", "AXT2", "t2_spc_sag", "T2 FRFSE post"],
    "flair": [
        *("t2_tirm_tra_dark-fluid", "Ax T2 FLAIR", "3D_Brain_VIEW_FLAIR", "t2_space_da-fl_sag"),
        *("Sag CUBE FLAIR", "AXFLAIR", "T2FLAIR"),
    ],
    None: [
        *("localizer", "3-Plane Loc", "Survey", "AAHead_Scout", "Ax DWI b1000", "dADC", "DTI_30"),
        *("T1 DCE dynamic", "ep2d_perf", "3D pCASL", "t2_swi_tra", "Ax T2* GRE", "T2W_FFE"),
        *("t1_mprage_SUB", "TOF_3D", "t2_ciss3d", "T1 map", "Ax T2 STIR", "ASSET cal", ""),
    ],
}


@pytest.mark.parametrize("modality", DESCRIPTIONS)
def test_vendor_descriptions_are_classified(modality):
    actual = {text: classify_header(text).modality for text in DESCRIPTIONS[modality]}
    assert actual == dict.fromkeys(actual, modality)


@pytest.mark.parametrize(
    ("description", "timing", "attributes", "modality", "reason"),
    [
        ("", MPRAGE, {}, "t1", "no contrast agent recorded"),
        ("AXIAL", SPIN_ECHO, {"ContrastBolusAgent": "Dotarem"}, "t1ce", "agent recorded"),
        ("AXIAL", SPIN_ECHO, {"ContrastBolusAgent": "NONE"}, "t1", "no contrast"),
        ("T1 PRE", SPIN_ECHO, {"ContrastBolusAgent": "Dotarem"}, "t1", "without contrast"),
        ("AXIAL", T2, {"ProtocolName": "BRAIN PERFUSION W/WO"}, "t2", "TE 100 ms"),
        ("t2_tirm_tra", FLAIR, {}, "flair", "TI 2500 ms"),
        ("FLAIR", T2, {}, "flair", "by its description"),
        ("Ax FLAIR", ("SE\\IR", 2000, 20, 850), {}, "t1", "TI 850 ms"),
        ("T1", T2, {}, None, "described as T1, but timed as T2"),
        ("pd+t2_tse", ("SE", 3000, 12, None), {}, None, "proton density"),
        ("t2_tirm", ("SE\\IR", 5000, 70, 180), {}, None, "another inversion recovery"),
        ("T2", ("GR", 700, 20, None), {}, None, "T2*-weighted"),
        ("T2", ("SE\\EP", 5000, 90, None), {}, None, "echo-planar"),
        ("T2", T2, {"DiffusionBValue": 1000}, None, "diffusion"),
        ("T1", MPRAGE, {"ImageType": ["DERIVED", "SECONDARY"]}, None, "derived"),
        ("T1", MPRAGE, {"ImageType": ["ORIGINAL", "PRIMARY", "P"]}, None, "phase"),
    ],
)
def test_parameters_decide_and_contradictions_are_reported(
    description, timing, attributes, modality, reason
):
    classification = classify_header(description, timing, **attributes)
    assert classification.modality == modality
    assert reason in classification.reason


@given(st.text("tT12cCflair +*_-é\n", max_size=64), *[st.none() | st.floats(-1, 2e4)] * 3)
def test_any_header_gets_a_reason(description, repetition_time, echo_time, inversion_time):
    timing = (repetition_time, echo_time, inversion_time)
    classification = classify_acquisition(
        Acquisition(description, frozenset(), frozenset(), *timing)
    )
    assert classification.modality in (None, *MODALITIES)
    assert classification.reason
