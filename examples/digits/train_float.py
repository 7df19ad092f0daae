"""Trains a float model on the same digits with PyTorch, and writes `digits_float.onnx` beside this file.

It needs packages that nothing else here does: pip install torch onnxscript scikit-learn
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

HERE = Path(__file__).parent
SEED = 7
DARKEST = 16


class Network(nn.Module):  # type: ignore[misc]
    """A convolution, a residual one and a classifier."""

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.inner = nn.Conv2d(1, 32, 3, padding=1), nn.Conv2d(32, 32, 3, padding=1)
        self.classifier = nn.Sequential(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(32 * 4 * 4, 10))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        x = self.stem(images.permute(0, 3, 1, 2)).relu()
        return self.classifier((x + self.inner(x)).relu())


def main() -> None:
    torch.manual_seed(SEED)
    digits = load_digits()
    pixels = (digits.images[..., None] / DARKEST).astype(np.float32)
    parts = train_test_split(pixels, digits.target, test_size=0.2, stratify=digits.target, random_state=SEED)
    images, held_out, labels, held_out_labels = map(torch.from_numpy, parts)

    model = Network()
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(20):
        for batch in torch.randperm(len(images)).split(32):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()

    names = {"input_names": ["images"], "output_names": ["scores"]}
    exported = torch.onnx.export(model.eval(), (images[:2],), dynamic_shapes=({0: "batch"},), **names).model_proto
    # PyTorch notes the path and the line that each node comes from.
    for node in exported.graph.node:
        node.ClearField("metadata_props")
    onnx.save(exported, HERE / "digits_float.onnx")
    print(f"Held-out accuracy: {(model(held_out).argmax(1) == held_out_labels).float().mean():.1%}")


if __name__ == "__main__":
    main()
