"""Layers and losses shared by the networks."""

from typing import Any

from glioflow.models.backend import keras, ops


@keras.saving.register_keras_serializable("glioflow")
class Norm(keras.layers.BatchNormalization):
    """Batch normalization that trains with TensorFlow's fused kernel, which Keras does not use.

    On a CPU this cuts the step time by a third. Other backends fuse the operations themselves.
    """

    @classmethod
    def create_default(cls) -> Norm:
        return cls(momentum=0.95, synchronized=_is_replicated())

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if not training or self.synchronized or keras.backend.backend() != "tensorflow":
            return super().call(inputs, training, mask)
        import tensorflow as tf

        shape = ops.shape(inputs)
        images = ops.reshape(inputs, (-1, *shape[-3:]))
        scale, offset = ops.convert_to_tensor(self.gamma), ops.convert_to_tensor(self.beta)
        outputs, *moments = tf.compat.v1.nn.fused_batch_norm(
            images, scale, offset, epsilon=self.epsilon
        )
        for moving_statistic, batch_statistic in zip(
            (self.moving_mean, self.moving_variance), moments, strict=True
        ):
            moving_statistic.assign(
                moving_statistic * self.momentum + batch_statistic * (1 - self.momentum)
            )
        return ops.reshape(outputs, shape)


def apply_norm_relu(x: Any, name: str | None = None) -> Any:
    """Apply batch normalization, then a ReLU layer called `name`."""
    return keras.layers.ReLU(name=name)(Norm.create_default()(x))


def compute_dice_ce_loss(truth: Any, logits: Any) -> Any:
    """Return the batch-wide soft Dice loss, averaged over channels, plus binary cross-entropy."""
    axes = tuple(range(len(logits.shape) - 1))
    predicted = ops.sigmoid(logits)
    sums = ops.stack([ops.sum(predicted * truth, axes), ops.sum(predicted + truth, axes)])
    if _is_replicated():
        import tensorflow as tf

        # There is no replica context while Keras infers the loss's shape.
        if replica := tf.distribute.get_replica_context():
            sums = replica.all_reduce("sum", sums)
    dice = (2 * sums[0] + 1) / (sums[1] + 1)
    loss = 1 - ops.mean(dice) + ops.mean(ops.softplus(logits) - logits * truth)
    # Keras averages a loss over devices only if it has an axis.
    return loss[None]


def _is_replicated() -> bool:
    """Return True if the code runs once per batch shard. Under JAX, it gets the global batch."""
    if keras.backend.backend() != "tensorflow":
        return False
    import tensorflow as tf

    return tf.distribute.get_strategy().num_replicas_in_sync > 1
