"""The page of `qfuse inspect --html`, as Chromium reads it."""

import os
import re
import shutil
import subprocess

import pytest

from qfuse.tools.cli.main import main
from tests.support.reported_models import MARKUP, residual_block

CHROMIUM = shutil.which("chromium")
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
def test_markup_in_names_does_nothing(tmp_path):
    model, page = tmp_path / "<i>.tflite", tmp_path / "page.html"
    model.write_bytes(residual_block(MARKUP, input_name=MARKUP[1]))
    assert main(["inspect", str(model), f"--html={page}"]) == 0
    command = [CHROMIUM, *FLAGS, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    assert re.search(r"<title>qfuse: [^<]*&lt;i&gt;.tflite</title>", dom)
    tags = re.findall(r"<(\w+)", dom)
    assert not {"script", "img", "i"} & set(tags) and tags.count("h1") == 1
    assert re.search(r"<svg [^>]*>(<rect.*?</rect>){3,}", dom) and "<code>-assign-arena</code></summary>" in dom
    assert "&lt;script&gt;document.title" in dom
