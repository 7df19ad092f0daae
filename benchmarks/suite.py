"""The models that the benchmarks run, and the form of their tables."""

from collections.abc import Sequence
from pathlib import Path

from absl import app

from tests.support.shared import SHARED

TINY = ("tiny_ad01_int8", "tiny_sww_int8", "tiny_kws_int8", "tiny_resnet_int8", "tiny_vww_int8")
SPEED_SUITE = (
    *TINY,
    "keras_encoder_int8",
    "keras_mobilenet_v3_small_int8",
    "keras_mobilenet_v2_int8",
    "coral_mobilenet_v1_075_uint8",
    "coral_movenet_lightning",
    "keras_efficientnet_b0_int8",
    "keras_resnet50_int8",
)


def find_models(names: Sequence[str]) -> list[Path]:
    """Each name is the path of a .tflite file, or the stem of one in the model zoo."""
    zoo = SHARED / "models" / "tflite"
    paths = [Path(name) if Path(name).is_file() else zoo / f"{name}.tflite" for name in names]
    if missing := [name for name, path in zip(names, paths, strict=True) if not path.is_file()]:
        raise app.UsageError(f"neither files nor models in {zoo} (see $QFUSE_SHARED): {', '.join(missing)}")
    return paths


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row("---", *["---:"] * (len(titles) - 1))


def print_row(*cells: str) -> None:
    print("|", " | ".join(cell.replace("|", r"\|") for cell in cells), "|", flush=True)
