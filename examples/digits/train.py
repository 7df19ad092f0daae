"""Trains the digits model, and writes `digits_int8.tflite` and `held_out.npz` beside this file.

It needs TensorFlow and scikit-learn, which nothing else here does: pip install tensorflow scikit-learn
"""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

HERE = Path(__file__).parent
SEED = 7
DARKEST = 16


def network() -> Any:
    """A convolution, an inverted-residual block and a classifier."""
    layers = keras.layers
    image = keras.Input((8, 8, 1), name="image")
    stem = layers.Conv2D(16, 3, padding="same", activation="relu")(image)
    x = layers.Conv2D(48, 1, activation="relu6")(stem)
    x = layers.DepthwiseConv2D(3, padding="same", activation="relu6")(x)
    x = layers.Add()([stem, layers.Conv2D(16, 1)(x)])
    x = layers.AveragePooling2D(2)(x)
    x = layers.Conv2D(64, 3, padding="same", activation="relu")(x)
    x = layers.GlobalAveragePooling2D()(x)
    return keras.Model(image, {"scores": layers.Dense(10, activation="softmax")(x)})


def quantized(model: Any, calibration: NDArray[np.float32]) -> bytes:
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None]] for image in calibration)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return bytes(converter.convert())


def main() -> None:
    keras.utils.set_random_seed(SEED)
    tf.config.experimental.enable_op_determinism()
    digits = load_digits()
    images = (digits.images[..., None] / DARKEST).astype(np.float32)
    train, held_out, train_labels, held_out_labels = train_test_split(
        images, digits.target.astype(np.uint8), test_size=0.2, stratify=digits.target, random_state=SEED
    )

    model = network()
    epochs, batch = 60, 32
    rate = keras.optimizers.schedules.CosineDecay(0.01, epochs * len(train) // batch)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    model.fit(train, {"scores": train_labels}, batch_size=batch, epochs=epochs, verbose=0)

    (HERE / "digits_int8.tflite").write_bytes(quantized(model, train))
    np.savez_compressed(HERE / "held_out.npz", images=held_out, labels=held_out_labels)
    answers = model.predict(held_out, verbose=0)["scores"].argmax(axis=1)
    print(f"Held-out accuracy before quantization: {np.mean(answers == held_out_labels):.1%}")


if __name__ == "__main__":
    main()
