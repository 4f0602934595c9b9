"""A case that was preprocessed from raw scans, and its outputs in their native space."""

import io
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from glioflow.data.discovery.case_files import CaseFiles
from glioflow.errors import InputError
from glioflow.imaging.case import Case
from glioflow.imaging.labels import REGIONS
from glioflow.imaging.mask import Mask
from glioflow.imaging.volume import Volume

if TYPE_CHECKING:
    from PIL.Image import Image
    from pydicom import Dataset

    from glioflow.imaging.dicom.selection import SeriesSelection
    from glioflow.preprocessing.aligned_case import AlignedCase

_CHECKSUM_KEY = "glioflow crc32"


@dataclass(frozen=True, eq=False, kw_only=True)
class RawCase(Case):
    """Registered, skull-stripped scans. Outputs are on the input grid of `native_modality`."""

    alignment: AlignedCase = field(repr=False)
    selection: SeriesSelection | None = field(default=None, repr=False)
    """The choice of series, if the case is a DICOM study."""
    source_headers: Sequence[Dataset] = field(default=(), repr=False)
    """The DICOM headers of `native_modality`, so that outputs do not need its files."""
    warnings: tuple[str, ...] = ()
    """Warnings about the input, which `to_native_mask` adds to the model's."""

    @classmethod
    def from_alignment(
        cls, alignment: AlignedCase, selection: SeriesSelection | None = None
    ) -> RawCase:
        headers = []
        if selection:
            from glioflow.imaging.dicom.derivation import read_headers

            headers = read_headers(selection.scans[alignment.reference_modality].paths)
        case = alignment.case
        return cls(
            case.id,
            case.scans,
            case.scheme,
            case.truth,
            alignment=alignment,
            selection=selection,
            source_headers=headers,
        )

    @property
    def native_modality(self) -> str:
        """The scan that the others were registered to."""
        return self.alignment.reference_modality

    def to_native_mask(self, mask: Mask) -> Mask:
        """Return `mask`, which is on this case's grid, on the input's grid."""
        native_mask = self.alignment.to_native_mask(mask, self.native_modality)
        return replace(native_mask, warnings=(*self.warnings, *mask.warnings))

    def to_native_volume(self, heatmap: Volume) -> Volume:
        return self.alignment.to_native_volume(heatmap, self.native_modality)

    def encode_qc_image(self) -> bytes:
        """Return a PNG file that shows the registration and the brain mask."""
        return encode_png(self.alignment.render_qc_image())

    def encode_segmentation(
        self, native_mask: Mask, model: str, regions: Collection[str] = REGIONS
    ) -> bytes:
        """Return a DICOM SEG file in the source study. `model` predicts `regions`."""
        from glioflow.imaging.dicom.segmentation import encode_segmentation

        return encode_segmentation(native_mask, self._require_headers(), model, regions)

    def encode_structure_set(
        self, native_mask: Mask, model: str, regions: Collection[str] = REGIONS
    ) -> bytes:
        """Return a DICOM RTSTRUCT file in the source study. `model` predicts `regions`."""
        from glioflow.imaging.dicom.structure_set import encode_structure_set

        return encode_structure_set(native_mask, self._require_headers(), model, regions)

    def _require_headers(self) -> Sequence[Dataset]:
        if not self.source_headers:
            raise InputError(f"{self.id}: a SEG or an RTSTRUCT needs a DICOM study as its input.")
        return self.source_headers


def load_input_case(files: CaseFiles, labelled: bool) -> Case:
    """Load the case of `files`: a `RawCase` if it needs preprocessing."""
    if files.raw:
        return RawCase.from_alignment(files.load_aligned_case(labelled), files.study)
    return files.load_case(labelled)


def encode_png(image: Image) -> bytes:
    """Encode `image` with a checksum of its pixels, for `is_unedited_png`."""
    from PIL.PngImagePlugin import PngInfo

    metadata = PngInfo()
    metadata.add_text(_CHECKSUM_KEY, str(zlib.crc32(image.tobytes())))
    image.save(file := io.BytesIO(), "PNG", pnginfo=metadata, compress_level=1)
    return file.getvalue()


def is_unedited_png(content: bytes) -> bool:
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(content), formats=["PNG"])
        return image.info[_CHECKSUM_KEY] == str(zlib.crc32(image.tobytes()))
    except OSError, KeyError, SyntaxError, Image.DecompressionBombError:
        return False
