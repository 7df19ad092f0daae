"""Writes int8 models whose shapes the speed suite lacks, for `speed` to race. It needs TensorFlow.

usage: python benchmarks/other_models.py FOLDER

Small networks, each with one kind of awkward layer, go to FOLDER/small, and some of Keras's own to FOLDER/keras.
All weights are random.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

applications, layers = tf.keras.applications, tf.keras.layers
Network = Callable[[Any], Any]


def conv(x: Any, channels: int, size: Any = 1, stride: int = 1, groups: int = 1) -> Any:
    return layers.Conv2D(channels, size, stride, "same", groups=groups, activation="relu")(x)


def depthwise(x: Any, size: int = 3, stride: int = 1, dilation: int = 1) -> Any:
    return layers.DepthwiseConv2D(size, stride, "same", dilation_rate=dilation, activation="relu")(x)


def join(*parts: Any) -> Any:
    return layers.Concatenate()(list(parts))


def classify(x: Any, classes: int) -> Any:
    return layers.Dense(classes)(layers.GlobalAveragePooling2D()(x))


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
        x = join(conv(x, 40), factored, conv(conv(x, 32), 48, 3), pooled)
    return classify(x, 37)


def resnext(x: Any) -> Any:
    x = conv(x, 64, 3, 2)
    for groups in (16, 8, 4):
        x = layers.Add()([x, conv(conv(conv(x, 64), 64, 3, groups=groups), 64)])
    return layers.GlobalAveragePooling2D()(x)


def unet(x: Any) -> Any:
    fine = conv(x, 20, 3)
    middle = conv(layers.MaxPool2D()(fine), 36, 3)
    coarse = conv(layers.MaxPool2D()(middle), 72, 3)
    middle = conv(join(layers.Conv2DTranspose(36, 2, 2)(coarse), middle), 36, 3)
    fine = conv(join(layers.Conv2DTranspose(20, 3, 2, "same")(middle), fine), 20, 3)
    return layers.Conv2D(3, 1)(fine)


def wide_depthwise(x: Any) -> Any:
    x = conv(x, 45, 4, 4)
    for size in (7, 5, 7):
        x = layers.Add()([x, layers.Conv2D(45, 1)(conv(layers.DepthwiseConv2D(size, padding="same")(x), 135))])
    return x


def decoder(x: Any) -> Any:
    x = layers.Reshape((7, 7, 64))(layers.Dense(7 * 7 * 64, "relu")(x))
    for channels, size in ((48, 4), (24, 3), (12, 4)):
        x = layers.Conv2DTranspose(channels, size, 2, "same", activation="relu")(x)
    return layers.Conv2D(3, 3, padding="same", activation="tanh")(x)


def deeplab(x: Any) -> Any:
    fine = conv(depthwise(conv(conv(x, 16, 3, 2), 48), 3, 2), 24)
    x = conv(depthwise(conv(fine, 72), 5, 2), 40)
    x = conv(join(*(conv(depthwise(x, dilation=dilation), 40) for dilation in (1, 2, 4, 6))), 40)
    x = conv(depthwise(join(layers.UpSampling2D(interpolation="bilinear")(x), fine)), 32)
    return layers.UpSampling2D(4, interpolation="bilinear")(layers.Conv2D(7, 1)(x))


def regnet(x: Any) -> Any:
    def branch(x: Any, channels: int, stride: int) -> Any:
        return layers.Conv2D(channels, 1)(conv(conv(x, channels), channels, 3, stride, channels // 8))

    x = conv(x, 32, 3, 2)
    for channels in (24, 56, 152):
        x = layers.ReLU()(layers.Conv2D(channels, 1, 2)(x) + branch(x, channels, 2))
        x = layers.ReLU()(x + branch(x, channels, 1))
    return classify(x, 10)


def shufflenet(x: Any) -> Any:
    def shuffle(*halves: Any) -> Any:
        _, height, width, channels = halves[0].shape
        pairs = layers.Permute((1, 2, 4, 3))(layers.Reshape((height, width, 2, channels))(join(*halves)))
        return layers.Reshape((height, width, 2 * channels))(pairs)

    x = layers.MaxPool2D(3, 2, "same")(conv(x, 24, 3, 2))
    for channels, count in ((58, 3), (116, 4), (232, 2)):
        x = shuffle(conv(depthwise(x, 3, 2), channels), conv(depthwise(conv(x, channels), 3, 2), channels))
        for _ in range(count):
            kept, changed = tf.keras.ops.split(x, 2, -1)
            x = shuffle(kept, conv(depthwise(conv(changed, channels)), channels))
    return classify(conv(x, 512), 100)


def squeezenet(x: Any) -> Any:
    x = layers.Conv2D(64, 3, 2, activation="relu")(x)
    for widths in ((16, 16), (32, 32), (48, 48, 64, 64)):
        x = layers.MaxPool2D(3, 2)(x)
        for width in widths:
            squeezed = conv(x, width)
            x = join(conv(squeezed, 4 * width), conv(squeezed, 4 * width, 3))
    return layers.GlobalAveragePooling2D()(conv(x, 100))


def wavenet(x: Any) -> Any:
    x = layers.Conv1D(24, 1)(x)
    for dilation in (1, 2, 4, 8, 16, 32):
        value, gate = (
            layers.Conv1D(24, 2, padding="causal", dilation_rate=dilation, activation=activation)(x)
            for activation in ("tanh", "sigmoid")
        )
        x = x + layers.Conv1D(24, 1)(value * gate)
    return layers.Dense(4)(layers.GlobalAveragePooling1D()(x))


def yolo(x: Any) -> Any:
    """As YOLOv8n, whose head turns 16 bins for each side of a box into a distance."""
    ops = tf.keras.ops

    def unit(x: Any, channels: int, size: int = 1, stride: int = 1) -> Any:
        padded = layers.ZeroPadding2D(size // 2)(x) if size > 1 else x
        return layers.Conv2D(channels, size, stride, activation="silu", kernel_initializer="he_normal")(padded)

    def stage(x: Any, channels: int, count: int = 1, adds: bool = False) -> Any:
        x, half = unit(x, channels), channels // 2
        parts = [x[..., :half], x[..., half:]]
        for _ in range(count):
            branch = unit(unit(parts[-1], half, 3), half, 3)
            parts.append(parts[-1] + branch if adds else branch)
        return unit(join(*parts), channels)

    def head(x: Any) -> Any:
        parts = join(*(layers.Conv2D(width, 1)(unit(unit(x, width, 3), width, 3)) for width in (64, 80)))
        return ops.reshape(ops.transpose(parts, (0, 3, 1, 2)), (1, 144, -1))

    levels = [unit(x, 16, 3, 2)]
    for channels, count in ((32, 1), (64, 2), (128, 2), (256, 1)):
        levels.append(stage(unit(levels[-1], channels, 3, 2), channels, count, adds=True))
    pools = [unit(levels[4], 128)]
    for _ in range(3):
        pools.append(layers.MaxPool2D(5, 1, "same")(pools[-1]))
    top = unit(join(*pools), 256)
    middle = stage(join(layers.UpSampling2D()(top), levels[3]), 128)
    fine = stage(join(layers.UpSampling2D()(middle), levels[2]), 64)
    middle = stage(join(unit(fine, 64, 3, 2), middle), 128)
    cells = join(head(fine), head(middle), head(stage(join(unit(middle, 128, 3, 2), top), 256)))
    bins = ops.softmax(ops.transpose(ops.reshape(cells[:, :64], (1, 4, 16, -1)), (0, 1, 3, 2)))
    sides = ops.reshape(layers.Conv2D(1, 1, use_bias=False)(bins), (1, 4, -1))
    return ops.concatenate([sides[:, 2:] - sides[:, :2], sides[:, 2:] + sides[:, :2], ops.sigmoid(cells[:, 64:])], 1)


def application(make: Callable[..., Any], **options: Any) -> Network:
    def network(x: Any) -> Any:
        model = make(weights=None, input_shape=x.shape[1:], classes=100, classifier_activation=None, **options)
        # With the statistics of one batch, activations neither vanish nor blow up.
        for layer in model.layers:
            if isinstance(layer, layers.BatchNormalization):
                layer.momentum = 0.0
        model(np.random.default_rng(0).normal(size=(2, *x.shape[1:])).astype("f"), training=True)
        return model(x)

    return network


APPLICATIONS = {
    "convnext_tiny": (application(applications.ConvNeXtTiny, include_preprocessing=False), (1, 96, 96, 3)),
    "densenet121": (application(applications.DenseNet121), (1, 128, 128, 3)),
    "efficientnet_v2_b0": (application(applications.EfficientNetV2B0, include_preprocessing=False), (1, 160, 160, 3)),
    "inception_v3": (application(applications.InceptionV3), (1, 171, 171, 3)),
    "mobilenet_v2_035": (application(applications.MobileNetV2, alpha=0.35), (1, 150, 110, 3)),
    "nasnet_mobile": (application(applications.NASNetMobile), (1, 128, 128, 3)),
    "resnet50_v2": (application(applications.ResNet50V2), (1, 128, 128, 3)),
    "xception": (application(applications.Xception), (1, 131, 131, 3)),
}
INPUT_SHAPES: dict[Network, tuple[int, ...]] = {
    decoder: (1, 32),
    deeplab: (1, 136, 152, 3),
    regnet: (1, 130, 130, 3),
    shufflenet: (1, 160, 160, 3),
    squeezenet: (1, 161, 161, 3),
    wavenet: (1, 777, 2),
    dense_batch5: (5, 257),
    dilated_1d: (1, 400, 13),
    inception: (1, 147, 131, 3),
    resnext: (1, 64, 64, 3),
    unet: (1, 64, 72, 3),
    wide_depthwise: (1, 124, 116, 3),
    yolo: (1, 320, 320, 3),
}


def convert(network: Network, shape: tuple[int, ...]) -> bytes:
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
    small = {network.__name__: (network, shape) for network, shape in INPUT_SHAPES.items()}
    for kind, models in (("small", small), ("keras", APPLICATIONS)):
        folder = Path(sys.argv[1], kind)
        folder.mkdir(parents=True, exist_ok=True)
        for name, (network, shape) in models.items():
            (folder / f"{name}.tflite").write_bytes(convert(network, shape))
