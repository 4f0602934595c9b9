"""The optimizer of every network except those with the `printed` setting."""

import math
from typing import Any

from glioflow.models.backend import keras, ops

OUTPUT_LAYER_NAME = "output"
"""Part of the name of each layer that outputs logits. AdamW updates these layers."""


@keras.saving.register_keras_serializable("glioflow")
class ConvolutionMuon(keras.optimizers.Muon):
    """Muon (Jordan et al. 2024) for convolution kernels, which Keras's Muon updates with AdamW.

    It orthogonalizes each kernel's update, so that rare features train as fast as common ones. A
    kernel is reshaped to a matrix with one column per output channel.
    """

    def _should_use_adamw(self, variable: Any) -> bool:
        return len(variable.shape) < 2 or OUTPUT_LAYER_NAME in variable.path

    def zeropower_via_newtonschulz5(self, x: Any, steps: int) -> Any:
        matrix = ops.reshape(x, (-1, x.shape[-1]))
        return ops.reshape(super().zeropower_via_newtonschulz5(matrix, steps), x.shape)

    def lr_adjust(self, x: Any) -> Any:
        return x * (self.rms_rate * math.sqrt(max(math.prod(x.shape[:-1]), x.shape[-1])))


def create_muon_optimizer(learning_rate: float, steps: int) -> keras.optimizers.Optimizer:
    """Return Muon with a linear warm-up to `learning_rate`, then cosine decay over `steps`."""
    warmup = steps // 20
    schedule = keras.optimizers.schedules.CosineDecay(
        learning_rate / 10, steps - warmup, 0.01, warmup_target=learning_rate, warmup_steps=warmup
    )
    return ConvolutionMuon(
        schedule, adam_beta_2=0.99, adam_weight_decay=0, weight_decay=0.05, momentum=0.9, ns_steps=4
    )
