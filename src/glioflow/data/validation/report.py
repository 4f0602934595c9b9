"""The validation report, as one self-contained HTML file."""

import base64
import io
from pathlib import Path

import numpy as np

from glioflow.concurrency import map_in_threads
from glioflow.data.validation.case_table import CaseTable
from glioflow.data.validation.validator import ValidationResult
from glioflow.data.versioning.aligned_cases import AlignedCaseCache
from glioflow.data.versioning.dataset_version import StoredCase
from glioflow.data.versioning.object_store import DvcObjectStore
from glioflow.errors import InputError
from glioflow.imaging.grid import reorient_array
from glioflow.storage.atomic import write_bytes
from glioflow.template_environment import create_environment

MAX_THUMBNAILS = 200
_THUMBNAIL_SIZE = 128
_QC_IMAGE_SIZE = 900


def write_validation_report(
    validation: ValidationResult,
    table: CaseTable,
    store: DvcObjectStore,
    has_failed: bool,
    path: Path,
) -> None:
    failed_cases = [row.case for row in table.rows if row.case.id in validation.manifest.excluded]
    thumbnails = map_in_threads(
        lambda case: (case.id, _render_thumbnails(case, store)), failed_cases[:MAX_THUMBNAILS]
    )
    template = create_environment("glioflow.data.validation").get_template("validation.html")
    html = template.render(
        manifest=validation.manifest,
        expectations=validation.cohort_suite.expectations + validation.case_suite.expectations,
        thumbnails=dict(thumbnails),
        has_failed=has_failed,
        max_thumbnails=MAX_THUMBNAILS,
    )
    write_bytes(path, html.encode())


def _render_thumbnails(case: StoredCase, store: DvcObjectStore) -> list[tuple[str, str | None]]:
    """Return each file's name and base64 PNG, or None if it is unreadable.

    The files are read separately because they may not share a grid. A raw case has one JPEG.
    """
    if case.files.raw:  # Its scans show the face, and the QC image does not.
        image = AlignedCaseCache(store.state, case.key).read_qc_image()
        return [("preprocessing", _encode_reduced_jpeg(image))] if image else []
    unreadable: list[tuple[str, str | None]] = []
    volumes = []
    for path in case.blobs:
        name = Path(path).name.partition(".")[0]
        try:
            volumes += [
                (name, reorient_array(volume.voxels, volume.grid.orientation, "LPS"))
                for volume in case.read_channels(store, path)
            ]
        except InputError:
            unreadable.append((name, None))
    slice_position = 0.5
    for name, voxels in volumes:
        if name == "seg" and (areas := np.count_nonzero(voxels, axis=(0, 1))).any():
            slice_position = (int(areas.argmax()) + 0.5) / len(areas)
    return [
        (name, _encode_png(voxels[:, :, int(slice_position * voxels.shape[2])].T))
        for name, voxels in volumes
    ] + unreadable


def _encode_reduced_jpeg(png: bytes) -> str:
    from PIL import Image

    image = Image.open(io.BytesIO(png)).convert("RGB")
    image.thumbnail((_QC_IMAGE_SIZE, _QC_IMAGE_SIZE))
    image.save(buffer := io.BytesIO(), "JPEG")
    return base64.b64encode(buffer.getvalue()).decode()


def _encode_png(plane: np.ndarray) -> str:
    from PIL import Image, ImageOps

    plane = np.nan_to_num(plane.astype(np.float64), nan=0, posinf=0, neginf=0)
    plane -= plane.min()
    white_level = np.quantile(plane, 0.998) or plane.max() or 1
    image = Image.fromarray((plane / white_level * 255).clip(0, 255).astype(np.uint8))
    buffer = io.BytesIO()
    ImageOps.pad(image, (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE)).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()
