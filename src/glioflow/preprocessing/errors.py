"""The failure of a case in preprocessing."""

from typing import TYPE_CHECKING

from glioflow.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image


class PreprocessingError(InputError):
    """A failed registration or an implausible brain mask. `qc_image` shows the failure."""

    def __init__(self, message: str, qc_image: Image | None = None) -> None:
        super().__init__(message)
        self.qc_image = qc_image
