"""Small labelled DICOM studies, in directories named after the patient as a PACS names them."""

from glioflow.imaging.phantoms import make_phantom
from tests.support.dicom import (
    BIRTH_DATE,
    PATIENT_ID,
    PATIENT_NAME,
    write_manual_segmentation,
    write_study,
)

EXPORT_NAME = f"{PATIENT_NAME}_{BIRTH_DATE}"


def make_small_phantom(index):
    return make_phantom(index, seed=7, shape=(32, 40, 28))


def write_export(parent, index, *, labelled=True, scans=None, **options):
    """Write the phantom `index` as a study, with a SEG if `labelled`. Return its directory."""
    case, directory = make_small_phantom(index), parent / f"{EXPORT_NAME}_{index}"
    defaults = {"patient_id": f"{PATIENT_ID}{index}", "distractors": False, "enhanced": True}
    paths = write_study(directory, scans or case.scans, **defaults | options)
    if labelled:
        write_manual_segmentation(directory / f"{EXPORT_NAME}.dcm", case.truth, paths["flair"])
    return directory
