"""The segmentation models. To add one, add a subpackage here and its class to `MODELS`."""

from typing import Any

from glioflow.models.base import Model
from glioflow.models.patch_cnn.model import PatchCNN
from glioflow.models.slice_cnn.model import SliceCNN
from glioflow.models.unet.model import UNet

MODELS: dict[str, type[Model[Any]]] = {model.name: model for model in (UNet, SliceCNN, PatchCNN)}
