"""Cache invalidation: every cached result's key includes a hash of the code that computes it.

The hash covers each module's syntax tree without comments, docstrings, imports, the annotations of
functions and the messages of exceptions, so only an edit that can change a result invalidates it.
"""

import ast
import hashlib
from enum import Enum
from functools import cache
from importlib import metadata
from pathlib import Path

from glioflow import __version__

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_LIBRARIES = ("keras", "tensorflow", "jax", "onnxruntime", "numpy", "scipy", "scikit-image")
_CASE_PATTERNS = (
    "imaging/io/*.py",
    *(
        f"imaging/{name}.py"
        for name in ("background", "case", "grid", "labels", "mask", "normalization", "volume")
    ),
    "imaging/label_evidence.py",
    "data/discovery/masks.py",
    "data/discovery/case_files.py",
    *(
        f"data/versioning/{name}.py"
        for name in ("aligned_cases", "dataset_version", "series_archive")
    ),
    *(
        f"imaging/dicom/{name}.py"
        for name in ("datasets", "geometry", "pixels", "reader", "segmentation", "segments")
    ),
    "preprocessing/**/*.py",
)
_MODEL_PATTERNS = (*_CASE_PATTERNS, "models/**/*.py", "training/*.py", "inference/*.py")


class CodeScope(Enum):
    """A kind of cached result, and the glob patterns of the source files that determine it."""

    DISCOVERY = (
        "imaging/phantoms.py",
        "data/discovery/**/*.py",
        "data/versioning/*source*.py",
        "data/versioning/series_archive.py",
        "imaging/dicom/*.py",
    )
    ALIGNMENT = _CASE_PATTERNS
    CASE = (
        *_CASE_PATTERNS,
        *(f"data/quality/{name}.py" for name in ("alignment", "measurements", "deduplication")),
    )
    MODEL = (*_MODEL_PATTERNS, "steps/augment.py", "steps/train.py")
    EVALUATION = (*_MODEL_PATTERNS, "evaluation/**/*.py", "reporting/*.py", "reporting/*/*.html")


@cache
def get_code_version(scope: CodeScope) -> str:
    """Return the release and the hash of the source files of `scope`, as `0.1.0-HASH`."""
    digest = hashlib.sha256()
    for pattern in scope.value:
        if not (paths := sorted(_PACKAGE_DIRECTORY.glob(pattern))):
            raise FileNotFoundError(f"{scope}: {pattern} matches nothing in {_PACKAGE_DIRECTORY}.")
        for path in paths:
            digest.update(_read_normalized_source(path))
    return f"{__version__}-{digest.hexdigest()[:12]}"


def get_library_versions() -> dict[str, str]:
    return {name: item.version for name in _LIBRARIES for item in metadata.distributions(name=name)}


@cache
def _read_normalized_source(path: Path) -> bytes:
    if path.suffix != ".py":
        return path.read_bytes()
    nodes = list(ast.walk(tree := ast.parse(path.read_bytes())))
    for node in nodes:
        match node:
            case ast.Raise(exc=ast.Call() as call):
                call.args = []
            case ast.arg():
                node.annotation = None
            case ast.FunctionDef():
                node.returns = None
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = filter(_is_behavioral, body)
    return ast.dump(tree).encode()


def _is_behavioral(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(value=ast.Constant()) | ast.Import() | ast.ImportFrom():
            return False
    return True
