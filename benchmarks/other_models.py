"""Writes int8 models whose shapes the speed suite lacks, for `speed` to race. It needs TensorFlow.

usage: python benchmarks/other_models.py FOLDER
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

layers = tf.keras.layers


def conv(x: Any, channels: int, size: Any = 1, stride: int = 1, groups: int = 1) -> Any:
    return layers.Conv2D(channels, size, stride, "same", groups=groups, activation="relu")(x)


def dense_batch5(x: Any) -> Any:
    for units in (300, 200, 100):
        x = layers.Dense(units, "relu")(x)
    return layers.Dense(11)(x)


def dilated_1d(x: Any) -> Any:
    x = layers.Conv1D(48, 1)(x)
    for dilation in (1, 2, 4, 8, 16):
        x = layers.Add()([x, layers.Conv1D(48, 3, padding="causal", dilation_rate=dilation, activation="relu")(x)])
    return layers.Conv1D(5, 1)(x)


def inception(x: Any) -> Any:
    x = conv(conv(x, 27, 3, 2), 50, 3, 2)
    for _ in range(3):
        factored = conv(conv(conv(x, 28), 28, (1, 7)), 44, (7, 1))
        pooled = conv(layers.AveragePooling2D(3, 1, "same")(x), 24)
        x = layers.Concatenate()([conv(x, 40), factored, conv(conv(x, 32), 48, 3), pooled])
    return layers.Dense(37)(layers.GlobalAveragePooling2D()(x))


def resnext(x: Any) -> Any:
    x = conv(x, 64, 3, 2)
    for groups in (16, 8, 4):
        x = layers.Add()([x, conv(conv(conv(x, 64), 64, 3, groups=groups), 64)])
    return layers.GlobalAveragePooling2D()(x)


def unet(x: Any) -> Any:
    fine = conv(x, 20, 3)
    middle = conv(layers.MaxPool2D()(fine), 36, 3)
    coarse = conv(layers.MaxPool2D()(middle), 72, 3)
    middle = conv(layers.Concatenate()([layers.Conv2DTranspose(36, 2, 2)(coarse), middle]), 36, 3)
    fine = conv(layers.Concatenate()([layers.Conv2DTranspose(20, 3, 2, "same")(middle), fine]), 20, 3)
    return layers.Conv2D(3, 1)(fine)


def wide_depthwise(x: Any) -> Any:
    x = conv(x, 45, 4, 4)
    for size in (7, 5, 7):
        x = layers.Add()([x, layers.Conv2D(45, 1)(conv(layers.DepthwiseConv2D(size, padding="same")(x), 135))])
    return x


INPUT_SHAPES: dict[Callable[[Any], Any], tuple[int, ...]] = {
    dense_batch5: (5, 257),
    dilated_1d: (1, 400, 13),
    inception: (1, 147, 131, 3),
    resnext: (1, 64, 64, 3),
    unet: (1, 64, 72, 3),
    wide_depthwise: (1, 124, 116, 3),
}


def convert(network: Callable[[Any], Any], shape: tuple[int, ...]) -> bytes:
    tf.keras.utils.set_random_seed(0)
    x = tf.keras.Input(batch_shape=shape)
    converter = tf.lite.TFLiteConverter.from_keras_model(tf.keras.Model(x, network(x)))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: (
        [np.random.default_rng(seed).normal(size=shape).astype("f")] for seed in (0, 1)
    )
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return bytes(converter.convert())


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for network, shape in INPUT_SHAPES.items():
        (folder / f"{network.__name__}.tflite").write_bytes(convert(network, shape))
