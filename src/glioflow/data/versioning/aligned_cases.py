"""The cache of raw cases after registration and brain extraction, with their QC images."""

import io
import re
from collections.abc import Callable
from compression import zstd
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from glioflow.imaging.case import MODALITIES, Case
from glioflow.imaging.grid import Grid
from glioflow.imaging.labels import LabelScheme
from glioflow.imaging.mask import Mask
from glioflow.imaging.volume import Volume
from glioflow.preprocessing.errors import PreprocessingError
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.code_version import CodeScope, get_code_version
from glioflow.storage.keys import ALIGNED_CASES

if TYPE_CHECKING:
    from PIL.Image import Image

    from glioflow.preprocessing.raw_case import AlignedCase


@dataclass(frozen=True)
class AlignedCaseCache:
    """The entries of one case. They are keyed by its content, so none contains its ID."""

    state: ArtifactStore
    case_key: str

    def load_case(self, case_id: str, align_case: Callable[[], AlignedCase]) -> Case:
        """Return the cached case, or raise its cached failure. Call `align_case` on a miss."""
        if content := self.state.read_bytes(self._get_key("case")):
            return _decode_case(content, case_id)
        if message := self.state.read_bytes(self._get_key("error")):
            lines = message.decode().splitlines()
            raise PreprocessingError("\n".join(f"{case_id}: {line}" for line in lines))
        try:
            aligned = align_case()
        except PreprocessingError as error:
            self._write_qc_image(error.qc_image)
            cause = re.sub(rf"(?m)^{re.escape(case_id)}: ", "", str(error))
            self.state.write_bytes(self._get_key("error"), cause.encode())
            raise
        self._write_qc_image(aligned.render_qc_image())
        self.state.write_bytes(self._get_key("case"), content := _encode_case(aligned.case))
        return _decode_case(content, case_id)

    def read_qc_image(self) -> bytes | None:
        """Return the PNG, or None if the case failed before it had a brain mask."""
        return self.state.read_bytes(self._get_key("png"))

    def _write_qc_image(self, image: Image | None) -> None:
        if image is not None:
            image.save(file := io.BytesIO(), "PNG")
            self.state.write_bytes(self._get_key("png"), file.getvalue())

    def _get_key(self, suffix: str) -> str:
        return f"{ALIGNED_CASES}/{self.case_key}-{get_code_version(CodeScope.ALIGNMENT)}.{suffix}"


def _encode_case(case: Case) -> bytes:
    arrays = {name: scan.voxels for name, scan in case.scans.items()}
    arrays |= {"truth": case.truth.label_map} if case.truth else {}
    np.savez(
        file := io.BytesIO(),
        allow_pickle=False,
        affine=case.grid.affine,
        scheme=case.scheme.name,
        synthetic=case.synthetic,
        **arrays,
    )
    return zstd.compress(file.getbuffer(), level=1)


def _decode_case(content: bytes, case_id: str) -> Case:
    arrays = np.load(io.BytesIO(zstd.decompress(content)))
    scheme = LabelScheme.from_text(arrays["scheme"].item())

    def decode_volume(name: str) -> Volume:
        voxels, synthetic = arrays[name], arrays["synthetic"].item()
        grid = Grid(voxels.shape, arrays["affine"])
        return Volume(voxels, grid, f"{case_id}/{name}", synthetic=synthetic)

    scans = {name: decode_volume(name) for name in MODALITIES if name in arrays}
    truth = Mask(decode_volume("truth"), scheme) if "truth" in arrays else None
    return Case(case_id, scans, scheme, truth)
