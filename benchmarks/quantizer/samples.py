"""Real photographs and text from packages. No photograph or topic is both calibrated on and judged on."""

import importlib.resources
import pydoc_data.topics

import huggingface_hub
import numpy as np
import tokenizers
from PIL import Image

from qfuse import ir

Sample = dict[str, ir.Array]

_PHOTOGRAPHS = {
    "skimage.data": (
        *("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "camera.png", "rocket.jpg"),
        *("hubble_deep_field.jpg", "ihc.png", "retina.jpg", "coins.png", "grass.png", "brick.png"),
    ),
    "sklearn.datasets.images": ("china.jpg", "flower.jpg"),
}
_SIDE = 224
# Those of ImageNet.
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def crops(half: int, count: int) -> list[Sample]:
    """Random squares from one half of the photographs."""
    paths = [importlib.resources.files(package) / name for package, names in _PHOTOGRAPHS.items() for name in names]
    photographs = [Image.open(str(path)).convert("RGB") for path in paths[half::2]]
    generator, samples = np.random.default_rng(half), []
    for index in range(count):
        photograph = photographs[index % len(photographs)]
        side = int(min(photograph.size) * generator.uniform(0.5, 1))
        left, top = (int(generator.integers(size - side + 1)) for size in photograph.size)
        pixels = np.asarray(photograph.resize((_SIDE, _SIDE), box=(left, top, left + side, top + side))) / 255
        normal = ((pixels - _MEAN) / _DEVIATION).transpose(2, 0, 1)
        samples.append({"pixel_values": np.ascontiguousarray(normal[None], np.float32)})
    return samples


def _topics(half: int) -> list[str]:
    """The paragraphs of one half of Python's reference manual. Those that both halves have are left out."""
    texts = [text for _, text in sorted(pydoc_data.topics.topics.items())]
    own, other = ([" ".join(p.split()) for text in texts[h::2] for p in text.split("\n\n")] for h in (half, 1 - half))
    shared = set(other)
    return [paragraph for paragraph in dict.fromkeys(own) if paragraph not in shared]


def _encoded(repository: str, texts: list[str]) -> list[list[int]]:
    tokenizer = tokenizers.Tokenizer.from_file(huggingface_hub.hf_hub_download(repository, "tokenizer.json")).compile()
    return [list(tokenizer.encode(text, padding=None, truncation=None).ids) for text in texts]


def _tokens(ids: list[int]) -> Sample:
    row = np.array([ids], np.int64)
    return {
        "input_ids": row,
        "attention_mask": np.ones_like(row),
        "token_type_ids": np.zeros_like(row),
        "position_ids": np.arange(row.size)[None],
    }


def paragraphs(repository: str, half: int, count: int) -> list[Sample]:
    """Each has from 32 to 128 tokens."""
    fitting = [ids for ids in _encoded(repository, _topics(half)) if 32 <= len(ids) <= 128]
    return [_tokens(fitting[index]) for index in np.random.default_rng(half).permutation(len(fitting))[:count]]


def passages(repository: str, half: int, count: int, length: int = 256) -> list[Sample]:
    """Runs of tokens, for a language model."""
    (ids,) = _encoded(repository, ["\n\n".join(_topics(half))])
    starts = np.random.default_rng(half).permutation(len(ids) // length)[:count] * length
    return [_tokens(ids[start : start + length]) for start in starts]
