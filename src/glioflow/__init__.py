"""From a directory of brain MRI scans to a monitored tumour-segmentation endpoint.

For research, not for diagnosis.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from glioflow.api import load_case, segment
    from glioflow.evaluation.mask_scoring import score_masks as score
    from glioflow.inference.segmenter import Segmenter
    from glioflow.orchestration.execution.launcher import run

__version__ = "0.1.0"
__all__ = ["GlioflowError", "Segmenter", "load_case", "run", "score", "segment"]

from glioflow.cpu_limit import limit_native_threads
from glioflow.errors import GlioflowError

limit_native_threads()

# These libraries send telemetry by default, and read these variables when first imported.
for _name, _value in {
    "DO_NOT_TRACK": "true",
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "ORT_DISABLE_TELEMETRY": "1",
}.items():
    os.environ.setdefault(_name, _value)

# Imported on first use, so that the command line starts at once.
_EXPORTS = {
    "Segmenter": ("inference.segmenter", "Segmenter"),
    "load_case": ("api", "load_case"),
    "run": ("orchestration.execution.launcher", "run"),
    "score": ("evaluation.mask_scoring", "score_masks"),
    "segment": ("api", "segment"),
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'glioflow' has no attribute {name!r}")
    module, attribute = _EXPORTS[name]
    return getattr(import_module(f"glioflow.{module}"), attribute)
