"""The weights of deepbet (Fisch et al. 2024, MIT licence), read from its authors' wheel."""

import hashlib
import io
import os
import re
import zipfile
from importlib import metadata
from pathlib import Path

import numpy as np

from glioflow.errors import GlioflowError

WEIGHTS_DIRECTORY_VARIABLE = "GLIOFLOW_DEEPBET_DIRECTORY"
WEIGHTS_FILENAME = "bbox_model.pt"

_REQUIREMENT = "deepbet==1.0.2"
_SHA256 = "39a7b2b5f799faa1391ea97bfcdc0b9299f20d84f2316a4ff8918dc4685e40aa"
_FIX = (
    f"Run `uv sync`, or `pip install --no-deps {_REQUIREMENT}`, or set "
    f"{WEIGHTS_DIRECTORY_VARIABLE} to a directory with that wheel's {WEIGHTS_FILENAME}."
)


def read_tensors() -> list[np.ndarray]:
    """Return the flat tensors of the TorchScript archive, in order of definition.

    The checksum fixes their order and shapes, so the archive's pickle is never loaded.
    """
    path = _find_weights_directory() / WEIGHTS_FILENAME
    try:
        content = path.read_bytes()
    except OSError as error:
        raise GlioflowError(
            f"Cannot read the brain extraction weights {path}: {error.strerror}. {_FIX}"
        ) from error
    if hashlib.sha256(content).hexdigest() != _SHA256:
        raise GlioflowError(f"{path} does not have the SHA-256 of {_REQUIREMENT}'s file. {_FIX}")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        matches = filter(
            None, (re.fullmatch(r".*/data/(\d+)", name) for name in archive.namelist())
        )
        return [
            np.frombuffer(archive.read(match[0]), "<f4")
            for match in sorted(matches, key=lambda match: int(match[1]))
        ]


def _find_weights_directory() -> Path:
    if directory := os.environ.get(WEIGHTS_DIRECTORY_VARIABLE):
        return Path(directory)
    try:
        return Path(str(metadata.distribution("deepbet").locate_file("data/models")))
    except metadata.PackageNotFoundError as error:
        raise GlioflowError(f"The brain extraction weights are not installed. {_FIX}") from error
