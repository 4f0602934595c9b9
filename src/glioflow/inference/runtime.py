"""Inference with ONNX Runtime, on a GPU if both the build and the machine support one."""

from functools import cache

import onnxruntime

from glioflow.concurrency import get_cpu_count
from glioflow.errors import GlioflowError
from glioflow.memory_limit import is_memory_constrained
from glioflow.models.base import InferenceFunction
from glioflow.progress import log_message
from glioflow.training.devices import has_gpu

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# TF32 rounds differently from a CPU, and kernel benchmarking would repeat for each input shape.
_CUDA_OPTIONS = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}


def load_network(graph: bytes, origin: object) -> InferenceFunction:
    """Return the inference function of the ONNX model `graph`. `origin` names it in messages."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = get_cpu_count()
    # Spinning threads would compete for CPU with the preprocessing of the next case.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # A memory pattern is cached per input shape, and the shape differs between cases.
    options.enable_mem_pattern = False
    # The arena is faster, but overallocates and never releases its memory.
    options.enable_cpu_mem_arena = not is_memory_constrained()
    providers = [(_CUDA, _CUDA_OPTIONS), _CPU] if _is_cuda_available() else [_CPU]
    try:
        session = onnxruntime.InferenceSession(graph, options, providers)
        input_name = session.get_inputs()[0].name
    except Exception as error:  # ONNX Runtime's errors have no narrower base class.
        raise GlioflowError(f"{origin} is damaged ({error}). Export the model again.") from error
    if len(session.get_providers()) < len(providers):
        log_message(
            f"ONNX Runtime cannot use the GPU, so {origin} runs on the CPU. Check `nvidia-smi`."
        )
    return lambda batch: session.run(None, {input_name: batch})


@cache
def _is_cuda_available() -> bool:
    if is_available := _CUDA in onnxruntime.get_available_providers() and has_gpu():
        onnxruntime.preload_dlls()  # CUDA's wheels install outside the linker's search path.
    return is_available
