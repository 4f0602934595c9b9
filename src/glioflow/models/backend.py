"""Import Keras without TensorFlow's start-up logs. Other modules import it from here."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

__all__ = ["keras", "layers", "ops"]

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# oneDNN is on by default only on Intel, and makes convolutions faster on AMD and Arm too.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


@contextmanager
def _suppress_stderr() -> Iterator[None]:
    """Discard stderr: TensorFlow's native code logs before it reads its log level."""
    sys.stderr.flush()
    with os.fdopen(os.dup(2), "wb") as original_stderr, Path(os.devnull).open("wb") as null_device:
        os.dup2(null_device.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original_stderr.fileno(), 2)


with _suppress_stderr():
    import keras
    from keras import layers, ops
