"""Scores a large array on a Dask cluster of two local processes, kills one of them midway, and checks the result.

Needs `pip install 'dask[array,distributed]'`. For a real cluster, give `Client` its scheduler's address.
"""

import functools
import os
import pickle
import signal
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, as_completed, futures_of
from numpy.typing import NDArray

import qfuse

MODEL = Path(__file__).parent.parent / "digits/digits_int8.tflite"
IMAGES, CHUNK = 400_000, 5_000


@functools.cache
def unpickled(model: bytes) -> qfuse.Model:
    """Unpickling compiles the model for this worker's CPU, so each worker does it once, not once for each chunk."""
    loaded: qfuse.Model = pickle.loads(model)
    return loaded


def score_chunk(images: NDArray[np.int8], model: bytes) -> Any:
    return unpickled(model)(images)


def score(model: qfuse.Model, images: Any) -> Any:
    """A lazy array of each image's scores."""
    (output,) = model.outputs
    chunks, meta = (images.chunks[0], output.shape[1]), np.empty((0, 0), output.dtype)
    return images.map_blocks(score_chunk, model=pickle.dumps(model), drop_axis=(2, 3), chunks=chunks, meta=meta)


def main() -> None:
    model = qfuse.compile(MODEL)
    images = da.random.default_rng(0).integers(-128, 128, (IMAGES, 8, 8, 1), np.int8, chunks=(CHUNK, -1, -1, -1))
    expected = model(images.compute(scheduler="synchronous"))

    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client:
        victim = next(iter(client.run(os.getpid).values()))
        scores = score(model, images).persist()
        chunks = futures_of(scores)
        for finished, _ in enumerate(as_completed(chunks), 1):
            if finished == len(chunks) // 4:
                os.kill(victim, signal.SIGKILL)
                print(f"Killed a worker after {finished} of {len(chunks)} chunks.")
                break
        np.testing.assert_array_equal(scores.compute(), expected)
    print(f"The scores of all {IMAGES:,} images equal those of the plain call.")


if __name__ == "__main__":
    main()
