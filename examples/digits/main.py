"""Compiles a small int8 network, and reads handwritten digits that it was not trained on."""

import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import qfuse

HERE = Path(__file__).parent
SHADES = " .:+#"


def draw(images: NDArray[np.float32]) -> str:
    """The images side by side, as text."""
    shades = np.rint(images[..., 0] * (len(SHADES) - 1)).astype(int)
    rows = shades.transpose(1, 0, 2)
    return "\n".join("  ".join("".join(SHADES[shade] for shade in line) for line in row) for row in rows)


def main() -> None:
    start = time.perf_counter()
    model = qfuse.compile(HERE / "digits_int8.tflite", cache=False)
    print(f"Compiled {model} in {time.perf_counter() - start:.2f} s.\n")

    with np.load(HERE / "held_out.npz") as held_out:
        images, labels = held_out["images"], held_out["labels"]
    # The model takes int8: each pixel, from 0 to 1, in steps of the input's scale.
    (image,) = model.inputs
    batches_of_one = list(image.quantize(images)[:, None])

    start = time.perf_counter()
    scores = [model(batch) for batch in batches_of_one]
    seconds = time.perf_counter() - start

    answers = np.concatenate(scores).argmax(axis=1)
    _, first_of_each = np.unique(labels, return_index=True)
    print(draw(images[first_of_each]))
    print("".join(f"reads {answer}".ljust(10) for answer in answers[first_of_each]))
    print("".join(f"is    {label}".ljust(10) for label in labels[first_of_each]))
    right = np.count_nonzero(answers == labels)
    print(f"\nAccuracy: {right} of {len(labels)} held-out images ({right / len(labels):.1%}).")
    print(f"Time: {seconds / len(labels) * 1e6:.1f} microseconds an image, in an arena of {model.arena_bytes:,} bytes.")


if __name__ == "__main__":
    main()
