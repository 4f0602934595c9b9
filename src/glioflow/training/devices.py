"""Selection of the training devices and precision."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from glioflow.errors import GlioflowError
from glioflow.progress import log_message
from glioflow.training.settings import TrainingSettings


def has_gpu() -> bool:
    """Return True if an NVIDIA GPU is visible, usable or not. Does not import TensorFlow."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return any(Path("/dev").glob("nvidia[0-9]*")) or Path("/usr/lib/wsl/lib/libcuda.so").exists()


@contextmanager
def enter_device_scope(settings: TrainingSettings, batch_size: int) -> Iterator[str]:
    """Distribute the networks built in this scope over as many devices as divide `batch_size`.

    Yield a description of the devices and the precision.
    """
    from glioflow.models.backend import keras

    device_type = (
        "gpu" if settings.device == "gpu" or (settings.device == "auto" and has_gpu()) else "cpu"
    )
    try:
        available = keras.distribution.list_devices(device_type)
    except RuntimeError:  # JAX raises where TensorFlow lists nothing.
        available = []
    if not available:
        raise GlioflowError(_GPU_UNUSABLE_MESSAGE if has_gpu() else _GPU_ABSENT_MESSAGE)
    devices = available[: max(n for n in range(1, len(available) + 1) if batch_size % n == 0)]
    if len(devices) < len(available):
        log_message(
            f"Using {len(devices)} of {len(available)} devices to divide batch_size={batch_size}."
        )
    precision = _choose_mixed_precision(device_type) if settings.mixed_precision else "float32"
    keras.config.set_dtype_policy(precision)
    _disable_heap_trimming()
    try:
        with _create_distribution_scope(devices):
            yield f"{len(devices)} × {device_type.upper()}, {precision}"
    finally:
        keras.config.set_dtype_policy("float32")


_GPU_ABSENT_MESSAGE = (
    "training.device is gpu, but no GPU is visible. Check `nvidia-smi` and, on a cluster, the "
    "task's GPU limit; or train on the CPU with --set training.device=cpu."
)
_GPU_UNUSABLE_MESSAGE = (
    "This machine has a GPU that Keras cannot use. Install the CUDA libraries with `uv sync "
    "--extra gpu`, or train on the CPU with --set training.device=cpu."
)


def _choose_mixed_precision(device_type: str) -> str:
    if device_type == "gpu":
        # Not every GPU has bfloat16; Keras scales the loss for float16 by itself.
        return "mixed_float16"
    cpuinfo = Path("/proc/cpuinfo")
    has_bfloat16 = cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
    return "mixed_bfloat16" if has_bfloat16 else "float32"


def _create_distribution_scope(devices: list[str]) -> AbstractContextManager[Any]:
    from glioflow.models.backend import keras

    if len(devices) == 1:
        return keras.device(devices[0]) if has_gpu() else nullcontext()
    if keras.backend.backend() == "jax":
        return keras.distribution.DataParallel(devices=devices).scope()
    import tensorflow as tf

    return tf.distribute.MirroredStrategy(devices).scope()


def _disable_heap_trimming() -> None:
    """Stop glibc from returning each step's tensors to the kernel, which causes page faults."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for parameter, mib in ((trim_threshold, 1024), (top_pad, 256), (mmap_threshold, 32)):
            mallopt(parameter, mib << 20)
