"""Reading and writing DICOM Segmentation (SEG) objects."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code

from glioflow import __version__
from glioflow.errors import InputError, LimitError
from glioflow.imaging.dicom.datasets import (
    DicomSource,
    get_frame_count,
    get_functional_group,
    is_enhanced,
    read_dataset,
    translate_dicom_errors,
)
from glioflow.imaging.dicom.derivation import (
    INITIAL_CHARACTER_SET,
    MANUFACTURER,
    SOURCE_NAME,
    Derivation,
    SourceSeries,
)
from glioflow.imaging.dicom.geometry import LPS_TO_RAS, Frame, list_frames
from glioflow.imaging.dicom.pixels import decode_pixels
from glioflow.imaging.dicom.segments import parse_segment
from glioflow.imaging.grid import Grid
from glioflow.imaging.io.decoding import MAX_VOXELS
from glioflow.imaging.labels import REGIONS, SCHEMES, LabelScheme, Tissue
from glioflow.imaging.mask import Mask
from glioflow.imaging.volume import Volume

_SERIES_NUMBER = 9001
_MAX_PIXELS = 4 * MAX_VOXELS
_TOLERANCE_VOXELS = 0.2
_ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically Abnormal Structure")
_BRAIN = Code("12738006", "SCT", "Brain")
_ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
_REGION_TISSUES = {"wt": Tissue.OEDEMA, "tc": Tissue.NECROSIS}
"""The tissue of the part of a region that no other segment covers, outermost first."""


def encode_segmentation(
    mask: Mask, sources: SourceSeries, model: str, regions: Collection[str] = REGIONS
) -> bytes:
    """Return a binary SEG file of `mask`, in the study of the series `sources` and on its slices.

    `model` is recorded as the algorithm's version. `regions` are those that it predicts.
    """
    with translate_dicom_errors(SOURCE_NAME):
        derivation = Derivation.from_mask(mask, sources, model, regions)
        return derivation.encode_dataset(_build_dataset(derivation))


def read_segmentation(
    source: DicomSource, name: str, scans: Mapping[str, Volume]
) -> tuple[str, Mask]:
    """Return the first modality of `scans` whose voxels the SEG coincides with, and its mask."""
    with translate_dicom_errors(name):
        dataset = read_dataset(source, name, has_pixels=True)
        if get_frame_count(dataset) * dataset.Rows * dataset.Columns > _MAX_PIXELS:
            raise LimitError(f"{name} has over {_MAX_PIXELS:,} pixels. Omit its empty frames.")
        meanings = _parse_segments(dataset, name)
        frames = list_frames(dataset, 0)
        for modality, scan in scans.items():
            if (transforms := _map_frames(frames, scan.grid)) is not None:
                label_map = _decode_labels(dataset, meanings, transforms, scan.grid, name)
                volume = Volume(label_map, scan.grid, name, scan.header, scan.synthetic)
                return modality, Mask(volume, _choose_scheme(meanings.values()), True)
    raise InputError(
        f"{name} is not on the voxel grid of a selected scan. Export it on the grid of the series "
        "that it was drawn on, and choose that series with --series."
    )


def _build_dataset(derivation: Derivation) -> Dataset:
    import highdicom

    algorithm = highdicom.AlgorithmIdentificationSequence(
        MANUFACTURER, _ARTIFICIAL_INTELLIGENCE, derivation.model
    )
    descriptions = [
        highdicom.seg.SegmentDescription(
            number,
            segment.label,
            _ABNORMAL_STRUCTURE,
            segment.code,
            "AUTOMATIC",
            algorithm,
            anatomic_regions=[_BRAIN],
            display_color=highdicom.color.CIELabColor.from_rgb(*segment.colour),
        )
        for number, segment in enumerate(derivation.segments, 1)
    ]
    headers, frames = derivation.headers, derivation.stack.frames
    # highdicom pairs the planes with the source's frames in file order.
    order = sorted(range(len(frames)), key=lambda k: (frames[k].file_index, frames[k].frame_index))
    # It accepts one multi-frame source. Further ones are referenced without per-frame links.
    source_count = 1 if is_enhanced(headers[0]) else len(headers)
    positions = (highdicom.PlanePositionSequence("PATIENT", frames[k].position) for k in order)
    return highdicom.seg.Segmentation(
        headers[:source_count],
        derivation.segment_numbers[order],
        "BINARY",
        descriptions,
        series_instance_uid=derivation.create_uid("SEG series"),
        series_number=_SERIES_NUMBER,
        sop_instance_uid=derivation.create_uid("SEG instance"),
        instance_number=1,
        manufacturer=MANUFACTURER,
        manufacturer_model_name=derivation.model,
        software_versions=__version__,
        device_serial_number="0",
        series_description=f"{MANUFACTURER} {derivation.model}",
        specific_character_set=INITIAL_CHARACTER_SET,
        content_label="GLIOMA",
        content_description="For research, not for diagnosis",
        plane_positions=list(positions) if source_count < len(headers) else None,
        further_source_images=headers[source_count:] or None,
        # With every frame present, readers reconstruct the grid of the source series.
        omit_empty_frames=False,
    )


def _parse_segments(dataset: Dataset, name: str) -> dict[int, Tissue | str]:
    """Return the tissue or region of each segment number."""
    meanings = {}
    for item in dataset.SegmentSequence:
        if not (number := int(item.SegmentNumber)):
            continue
        if (meaning := parse_segment(item)) is None:
            raise InputError(
                f"{name}: neither the label nor the code of segment {number} names a tumour "
                "tissue. Label each segment necrosis, oedema, non-enhancing, enhancing, cavity or "
                "cyst, or label three segments whole tumour, tumour core and enhancing."
            )
        meanings[number] = meaning
    present = set(meanings.values())
    has_outer_region = present & {"wt", Tissue.OEDEMA}
    if present & set(_REGION_TISSUES) and not (
        has_outer_region and {"tc", Tissue.ENHANCING} <= present
    ):
        raise InputError(
            f"{name} has a whole tumour or tumour core segment, but not the other regions, so its "
            "tissues are unknown. Provide whole tumour, tumour core and enhancing segments."
        )
    return meanings


def _map_frames(frames: Sequence[Frame], grid: Grid) -> list[np.ndarray] | None:
    """Return each frame's integer matrix from (column, row, 1) to an index of `grid`, if exact."""
    to_index = np.linalg.inv(LPS_TO_RAS @ grid.affine)[:3]
    transforms = []
    for frame in frames:
        if not frame.has_geometry:
            return None
        exact = to_index @ np.vstack(
            [np.column_stack([frame.pixel_steps, frame.position]), [0, 0, 1]]
        )
        transform = np.rint(exact)
        is_unit_step = (np.abs(transform[:, :2]).sum(axis=0) == 1).all()
        if (
            not is_unit_step
            or (np.abs(exact - transform) @ (*frame.shape, 1)).max() > _TOLERANCE_VOXELS
        ):
            return None
        transforms.append(transform.astype(int))
    return transforms


def _decode_labels(
    dataset: Dataset,
    meanings: Mapping[int, Tissue | str],
    transforms: Sequence[np.ndarray],
    grid: Grid,
    name: str,
) -> np.ndarray:
    masks = {meaning: np.zeros(grid.shape, bool, order="F") for meaning in set(meanings.values())}
    for index, pixels in enumerate(decode_pixels(dataset, name)):
        rows, columns = np.nonzero(pixels)
        values = pixels[rows, columns]
        voxels = transforms[index] @ np.stack([columns, rows, np.ones_like(rows)])
        if (voxels < 0).any() or (grid.shape <= voxels.T).any():
            raise InputError(f"{name} extends beyond its scan. Export the whole scan again.")
        if dataset.SegmentationType != "LABELMAP":
            if (values != dataset.get("MaximumFractionalValue", 1)).any():
                raise InputError(f"{name} contains probabilities. Export it as a binary SEG.")
            item = get_functional_group(dataset, "SegmentIdentificationSequence", index)
            values = np.full(len(values), int(item.ReferencedSegmentNumber))
        for number in np.unique(values):
            masks[meanings[int(number)]][tuple(voxels[:, values == number])] = True
    label_map = np.zeros(grid.shape, np.uint8, order="F")
    for meaning, mask in masks.items():
        if isinstance(meaning, Tissue):
            if label_map[mask].any():
                raise InputError(
                    f"{name}: its {meaning.label} segment overlaps another tissue. Assign each "
                    "voxel to one tissue."
                )
            label_map[mask] = meaning
    for region, tissue in reversed(_REGION_TISSUES.items()):
        if region in masks:
            label_map[masks[region] & (label_map == 0)] = tissue
    return label_map


def _choose_scheme(meanings: Collection[Tissue | str]) -> LabelScheme:
    """Return BraTS 2021's scheme or, if it lacks one of the tissues, an extension of it."""
    tissues = {meaning for meaning in meanings if isinstance(meaning, Tissue)}
    mapping = dict(SCHEMES["brats2021"].label_pairs) | {int(tissue): tissue for tissue in tissues}
    return LabelScheme.from_mapping(mapping)
