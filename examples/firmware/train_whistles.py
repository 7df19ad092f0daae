"""Trains a small streaming network to tell rising whistles from falling ones, and writes whistles_int8.tflite.

usage: python examples/firmware/train_whistles.py        It needs TensorFlow.

The sounds are synthetic. One frame is too short to show a direction, so the model keeps a history in a variable.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

RATE, FRAME, HISTORY, BANDS = 8000, 128, 8, 16
OTHER, RISING, FALLING = range(3)

random = np.random.default_rng(0)


def sounds(count: int) -> tuple[Any, Any]:
    """Clips of `HISTORY` frames, and their classes. Steady tones, noise and a tone's start or end are `OTHER`."""
    classes, seconds = random.integers(0, 3, count), np.arange(FRAME * HISTORY) / RATE

    def each(low: float, high: float) -> Any:
        return random.uniform(low, high, (count, 1))

    sweep = np.array([0, 1, -1])[classes, None] * each(2500, 6000)
    pitch = each(700, 2300) + sweep * (seconds - seconds.mean())
    wave = np.sin(2 * np.pi * (np.cumsum(pitch, 1) / RATE + each(0, 1))) * each(0.2, 0.8)
    is_cut = (seconds / seconds[-1] < each(-0.5, 1.5)) == (each(0, 1) < 0.5)
    wave *= ~(is_cut & (classes == OTHER)[:, None])
    noisy = wave + random.uniform(-1, 1, wave.shape) * each(0, 0.2)
    return noisy.reshape(count, HISTORY, FRAME).astype(np.float32), classes


def frozen(network: Any, x: Any) -> Any:
    """Applies the dense layers with their weights as constants, so that the history is the model's only variable."""
    for layer in filter(lambda layer: layer.weights, network.layers):
        with tf.init_scope():
            weights, bias = layer.get_weights()
        x = layer.activation(x @ weights + bias)
    return x


def main() -> None:
    tf.keras.utils.set_random_seed(0)
    dense = tf.keras.layers.Dense
    listen = tf.keras.Sequential([dense(64, "relu"), dense(BANDS, "relu")])
    decide = tf.keras.Sequential([tf.keras.layers.Flatten(), dense(32, "relu"), dense(3, "softmax")])
    whole = tf.keras.Sequential([tf.keras.Input((HISTORY, FRAME)), listen, decide])
    whole.compile(tf.keras.optimizers.Adam(0.003), "sparse_categorical_crossentropy", metrics=["accuracy"])
    whole.fit(*sounds(40_000), batch_size=128, epochs=12, validation_data=sounds(2000), verbose=2)

    stream = tf.Module()
    stream.history = tf.Variable(tf.zeros((1, HISTORY - 1, BANDS)))

    def step(frame: Any) -> dict[str, Any]:
        recent = tf.concat([stream.history, frozen(listen, frame)[:, None]], 1)
        stream.history.assign(recent[:, 1:])
        return {"scores": frozen(decide, tf.reshape(recent, (1, -1)))}

    function = tf.function(step).get_concrete_function(tf.TensorSpec((1, FRAME), name="frame"))
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(stream, folder, function)
        Path(__file__).with_name("whistles_int8.tflite").write_bytes(quantized(folder))


def quantized(saved_model: str) -> bytes:
    converter = tf.lite.TFLiteConverter.from_saved_model(saved_model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([frame[None]] for frame in sounds(200)[0].reshape(-1, FRAME))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    # Otherwise the history would be in floats.
    converter._experimental_variable_quantization = True
    return bytes(converter.convert())


if __name__ == "__main__":
    main()
