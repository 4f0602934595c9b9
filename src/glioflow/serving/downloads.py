"""The files in which the endpoint and the console return a mask."""

import io
import zipfile
from dataclasses import dataclass

from starlette.responses import Response

from glioflow.errors import InputError
from glioflow.imaging.case import Case
from glioflow.imaging.io.nifti import encode_nifti
from glioflow.imaging.mask import Mask
from glioflow.inference.raw_case import RawCase
from glioflow.serving.memory_estimates import reserve_native_output_memory

FILENAMES = {
    "nifti": "mask.nii.gz",
    "qc": "qc.png",
    "seg": "mask.seg.dcm",
    "rtstruct": "mask.rtstruct.dcm",
    "zip": "mask.zip",
}
"""By format."""
MEDIA_TYPES = {
    "gz": "application/gzip",
    "png": "image/png",
    "dcm": "application/dicom",
    "zip": "application/zip",
}


@dataclass(frozen=True)
class Download:
    filename: str
    content: bytes

    def to_response(self, headers: dict[str, str] | None = None) -> Response:
        disposition = {"Content-Disposition": f'attachment; filename="{self.filename}"'}
        media_type = MEDIA_TYPES[self.filename.rpartition(".")[2]]
        return Response(self.content, 200, disposition | (headers or {}), media_type)


@dataclass(frozen=True)
class DownloadEncoder:
    case: Case
    mask: Mask
    """On the input's grid."""
    model_label: str
    regions: tuple[str, ...]

    def list_formats(self) -> list[str]:
        """Return the formats of single files that this case has."""
        is_raw = isinstance(self.case, RawCase)
        is_study = isinstance(self.case, RawCase) and self.case.selection is not None
        return _list_formats(is_raw, is_study)

    def encode_download(self, format_name: str) -> Download:
        return Download(FILENAMES[format_name], self._encode_content(format_name))

    def _encode_content(self, format_name: str) -> bytes:
        if format_name == "zip":
            with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
                for name in self.list_formats():
                    archive.writestr(FILENAMES[name], self._encode_content(name))
            return file.getvalue()
        if format_name == "nifti" or not isinstance(self.case, RawCase):
            return encode_nifti(self.mask.to_volume())
        if format_name == "qc":
            return self.case.encode_qc_image()
        if format_name == "seg":
            return self.case.encode_segmentation(self.mask, self.model_label, self.regions)
        return self.case.encode_structure_set(self.mask, self.model_label, self.regions)


def parse_format(text: str | None, is_raw: bool, is_study: bool) -> str:
    """Return the requested format: by default SEG for a DICOM study, and otherwise NIfTI."""
    formats = [*_list_formats(is_raw, is_study), "zip"]
    if text and text not in formats:
        raise InputError(
            f"The field format is {text[:20]!r}. For this input, expected {' or '.join(formats)}."
        )
    return text or ("seg" if is_study else "nifti")


def restore_input_grid(case: Case, mask: Mask) -> Mask:
    """Return `mask` on the grid of the upload, and reserve the memory to encode it there."""
    if not isinstance(case, RawCase):
        return mask
    reserve_native_output_memory(case.alignment.native_scans[case.native_modality].grid)
    return case.to_native_mask(mask)


def _list_formats(is_raw: bool, is_study: bool) -> list[str]:
    if is_study:
        return ["nifti", "qc", "seg", "rtstruct"]
    return ["nifti", "qc"] if is_raw else ["nifti"]
