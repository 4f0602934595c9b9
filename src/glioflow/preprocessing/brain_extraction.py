"""Brain extraction with deepbet's first-stage network.

deepbet refines this mask with a second network at 256³ voxels. That changes the mask by 2% in
Dice, and takes eight times the CPU time and four times the memory, so it is not run.
"""

from dataclasses import replace

import cc3d
import numpy as np

from glioflow.concurrency import get_cpu_count
from glioflow.imaging.volume import Volume
from glioflow.preprocessing.deepbet_weights import read_tensors
from glioflow.preprocessing.resampling import resample_volume, resize_grid

# The input size and intensity statistics that deepbet was trained with.
_INPUT_SHAPE = (128, 128, 128)
_WINDOW_PERCENTILES = (0.5, 99.5)
_INPUT_MEAN, _INPUT_STD = 0.449, 0.226


def extract_brain(scan: Volume) -> Volume:
    """Return the largest brain region, without holes, on a RAS grid over the field of view."""
    image = resample_volume(scan, resize_grid(scan.grid.to_orientation("RAS"), _INPUT_SHAPE))
    window = np.percentile(image.voxels[::2, ::2, ::2], _WINDOW_PERCENTILES).tolist()
    voxels = image.voxels.clip(*window)
    voxels -= voxels.mean()
    voxels *= _INPUT_STD / (voxels.std() or 1)
    voxels += _INPUT_MEAN
    mask = predict_logits(voxels) > 0
    if mask.any():
        regions = cc3d.connected_components(mask)
        mask = fill_holes(regions == np.bincount(regions[mask]).argmax())
    return replace(image, voxels=mask)


def fill_holes(mask: np.ndarray) -> np.ndarray:
    """Return `mask` with every background region that does not reach the array's border set."""
    regions = cc3d.connected_components(np.pad(~mask, 1, constant_values=True), connectivity=6)
    return regions[1:-1, 1:-1, 1:-1] != regions[0, 0, 0]


def predict_logits(voxels: np.ndarray) -> np.ndarray:
    """Return the logits of the brain. The session is not cached, so that it frees its memory."""
    import onnxruntime

    from glioflow.preprocessing.deepbet_graph import INPUT_NAME, build_graph

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = get_cpu_count()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    graph = build_graph(read_tensors())
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    # The output is a view of the session's arena, and would keep it allocated.
    return np.array(session.run(None, {INPUT_NAME: voxels.T[None, None]})[0][0, 0]).T
