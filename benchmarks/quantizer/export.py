"""Downloads the float models from Hugging Face, and exports them to ONNX. Files that exist are kept.

usage: python benchmarks/quantizer/export.py FOLDER

It needs torch, transformers 4, timm, onnxscript and optimum-onnx.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from optimum.exporters.onnx import main_export

_IMAGE = {"pixel_values": torch.zeros(2, 3, 224, 224)}
_TEXT = {name: torch.ones(2, 16, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
# The class, the repository, example inputs and the output.
_FROM_TORCH = {
    "resnet50": ("AutoModelForImageClassification", "microsoft/resnet-50", _IMAGE, "logits"),
    "dinov2": ("AutoModel", "facebook/dinov2-small", _IMAGE, "last_hidden_state"),
    "distilbert": (
        *("AutoModelForSequenceClassification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
        *(_TEXT, "logits"),
    ),
    "efficientnet": ("AutoModelForImageClassification", "timm/efficientnet_b0.ra_in1k", _IMAGE, "logits"),
    "t5_encoder": ("T5EncoderModel", "google-t5/t5-small", _TEXT, "last_hidden_state"),
}


class OneOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, inputs: list[str], output: str) -> None:
        super().__init__()
        self.model, self.inputs, self.output = model, inputs, output

    def forward(self, *arrays: Any) -> Any:
        return self.model(**dict(zip(self.inputs, arrays, strict=True)))[self.output]


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, (kind, repository, inputs, output) in _FROM_TORCH.items():
        if not (path := folder / f"{name}.fp32.onnx").exists():
            model = OneOutput(getattr(transformers, kind).from_pretrained(repository), list(inputs), output).eval()
            free = {0: "batch", 1: "length"} if inputs is _TEXT else {0: "batch"}
            options = {"input_names": list(inputs), "output_names": [output], "external_data": False}
            torch.onnx.export(model, tuple(inputs.values()), path, dynamic_shapes=((free,) * len(inputs),), **options)
    if not (path := folder / "minilm.fp32.onnx").exists():
        shutil.copyfile(huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    if not (path := folder / "smollm2.fp32.onnx").exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            main_export(
                "HuggingFaceTB/SmolLM2-135M-Instruct", scratch, "text-generation-with-past", do_validation=False
            )
            shutil.move(Path(scratch, "model.onnx"), path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
