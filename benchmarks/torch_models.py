"""Writes a YOLO-style detector, a U-Net and an OCR network as PyTorch exports them, for `benchmarks/run networks`.

usage: python benchmarks/torch_models.py FOLDER

It needs torch, onnxscript and onnxruntime. Each is exported with and without `dynamo`, and quantized to QDQ on noise.
The weights are random: the files are for timing and agreement.
"""

import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from onnxruntime import quantization
from torch import nn


class Wired(nn.Module):  # type: ignore[misc]
    """Layers, and a function of the input and those layers."""

    def __init__(self, wiring: Callable[..., Any], *layers: Any) -> None:
        super().__init__()
        self.wiring, self.layers = wiring, nn.ModuleList(layers)

    def forward(self, x: Any) -> Any:
        return self.wiring(x, *self.layers)


def conv(inputs: int, outputs: int, size: int = 3, stride: Any = 1, groups: int = 1, activation: Any = nn.SiLU) -> Any:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), activation())


def cross_stage(inputs: int, outputs: int) -> Any:
    def wiring(x: Any, first: Any, inner: Any, last: Any) -> Any:
        kept, worked = first(x).chunk(2, 1)
        return last(torch.cat([kept, worked, worked + inner(worked)], 1))

    half = outputs // 2
    inner = nn.Sequential(conv(half, half), conv(half, half))
    return Wired(wiring, conv(inputs, outputs, 1), inner, conv(3 * half, outputs, 1))


def detector() -> Any:
    def pyramid(x: Any, first: Any, pool: Any, last: Any) -> Any:
        levels = [first(x)]
        for _ in range(3):
            levels.append(pool(levels[-1]))
        return last(torch.cat(levels, 1))

    def wiring(x: Any, stem: Any, middle: Any, deep: Any, up: Any, joined: Any, fine: Any, *heads: Any) -> Any:
        large = stem(x)
        medium = middle(large)
        small = deep(medium)
        medium = joined(torch.cat([up(small), medium], 1))
        large = fine(torch.cat([up(medium), large], 1))
        columns = torch.cat(
            [head(each).flatten(2) for head, each in zip(heads, (large, medium, small), strict=True)], 2
        )
        sides, scores = columns.split([64, 80], 1)
        distances = (sides.unflatten(1, (4, 16)).softmax(2) * torch.arange(16.0)[:, None]).sum(2)
        return torch.cat([distances, scores.sigmoid()], 1)

    def stage(inputs: int) -> list[Any]:
        return [conv(inputs, 2 * inputs, 3, 2), cross_stage(2 * inputs, 2 * inputs)]

    deep = nn.Sequential(*stage(128), Wired(pyramid, conv(256, 128, 1), nn.MaxPool2d(5, 1, 2), conv(512, 256, 1)))
    heads = (nn.Sequential(conv(width, 80), conv(80, 80), nn.Conv2d(80, 144, 1)) for width in (64, 128, 256))
    backbone = nn.Sequential(conv(3, 16, 3, 2), *stage(16), *stage(32)), nn.Sequential(*stage(64)), deep
    return Wired(wiring, *backbone, nn.Upsample(scale_factor=2), cross_stage(384, 128), cross_stage(192, 64), *heads)


def u_net() -> Any:
    def twice(inputs: int, outputs: int) -> Any:
        return nn.Sequential(conv(inputs, outputs, activation=nn.ReLU), conv(outputs, outputs, activation=nn.ReLU))

    def level(width: int) -> Any:
        below = [level(2 * width)] if width < 64 else []
        up = nn.ConvTranspose2d(2 * width, width, 2, 2)
        inner = nn.Sequential(nn.MaxPool2d(2), twice(width, 2 * width), *below, up)
        return Wired(lambda x, inner, last: last(torch.cat([x, inner(x)], 1)), inner, twice(2 * width, width))

    return nn.Sequential(twice(3, 16), level(16), nn.Conv2d(16, 2, 1))


def reader() -> Any:
    layers, widths = [conv(3, 16, 3, 2, activation=nn.Hardswish)], (16, 32, 64, 64, 128, 128, 240)
    for place, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        layers.append(conv(inputs, inputs, 3 if place < 3 else 5, (1 + place % 2, 1), inputs, nn.Hardswish))
        layers.append(conv(inputs, outputs, 1, activation=nn.Hardswish))
    steps = Wired(lambda x, dense: dense(x.mean(2).transpose(1, 2)).softmax(2), nn.Linear(240, 97))
    return nn.Sequential(*layers, steps)


class Noise(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, shape: tuple[int, ...]) -> None:
        self._samples = ({"image": torch.randn(shape).numpy()} for _ in range(2))

    def get_next(self) -> Any:
        return next(self._samples, None)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for make, shape in ((detector, (1, 3, 320, 320)), (u_net, (1, 3, 128, 128)), (reader, (1, 3, 48, 320))):
        torch.manual_seed(0)
        network = make().eval()
        for exporter in ("dynamo", "script"):
            path = folder / f"{make.__name__}_{exporter}.onnx"
            options = dict(input_names=["image"], dynamo=exporter == "dynamo", external_data=False)
            torch.onnx.export(network, (torch.randn(shape),), path, **options)
            quantization.quantize_static(path, path, Noise(shape), per_channel=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
