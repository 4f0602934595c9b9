"""The coded segments of a mask in DICOM, and the tissues that another tool's segments denote."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from pydicom import Dataset
from pydicom.sr.coding import Code

from glioflow.imaging.dicom.datasets import get_text
from glioflow.imaging.labels import REGIONS, LabelScheme, Tissue, parse_tissue_name

_NEOPLASM = Code("108369006", "SCT", "Neoplasm")
_REGION_PATTERNS = {"wt": r"wholetumou?r|wt", "tc": r"tumou?rcore|tc"}


@dataclass(frozen=True)
class Segment:
    label: str
    code: Code
    colour: tuple[int, int, int]
    tissues: tuple[Tissue, ...]


_TISSUE_SEGMENTS = {
    tissue: Segment(label, code, colour, (tissue,))
    for tissue, label, code, colour in (
        (Tissue.NECROSIS, "Necrosis", Code("6574001", "SCT", "Necrosis"), (213, 94, 0)),
        (Tissue.OEDEMA, "Oedema", Code("79654002", "SCT", "Edema"), (0, 158, 115)),
        (Tissue.NON_ENHANCING, "Non-enhancing tumour", _NEOPLASM, (86, 180, 233)),
        (
            Tissue.ENHANCING,
            "Enhancing tumour",
            Code("C113842", "NCIt", "Enhancing Lesion"),
            (240, 228, 66),
        ),
        (Tissue.CAVITY, "Resection cavity", Code("2483006", "SCT", "Cavity"), (204, 121, 167)),
        (Tissue.CYST, "Cyst", Code("367643001", "SCT", "Cyst"), (0, 114, 178)),
    )
}
_WHOLE_TUMOUR = Segment("Whole tumour", _NEOPLASM, (0, 158, 115), REGIONS["wt"])
_TUMOUR_CORE = Segment("Tumour core", _NEOPLASM, (213, 94, 0), REGIONS["tc"])


def list_segments(scheme: LabelScheme, regions: Collection[str]) -> list[Segment]:
    """Return disjoint segments that distinguish only the assessed `regions`."""
    if "tc" not in regions:
        return [_WHOLE_TUMOUR]
    if "et" not in regions:
        return [_TUMOUR_CORE, _TISSUE_SEGMENTS[Tissue.OEDEMA]]
    return [_TISSUE_SEGMENTS[tissue] for tissue in dict.fromkeys(dict(scheme.label_pairs).values())]


def parse_segment(item: Dataset) -> Tissue | str | None:
    """Return the tissue, or the region wt or tc, of a SegmentSequence item. None if unknown."""
    label = get_text(item, "SegmentLabel")
    for region, pattern in _REGION_PATTERNS.items():
        if re.fullmatch(pattern, re.sub(r"[^a-z]", "", label.lower())):
            return region
    if tissue := parse_tissue_name(label):
        return tissue
    for code in item.get("SegmentedPropertyTypeCodeSequence", ()):
        for tissue, segment in _TISSUE_SEGMENTS.items():
            if segment.code is not _NEOPLASM and get_text(code, "CodeValue") == segment.code.value:
                return tissue
    return None
