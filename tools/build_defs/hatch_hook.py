"""Does for `pip install` what `gentbl_py` does for Bazel: makes `X_gen.py` from each `X_spec.py`."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class GenerateHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        command = [sys.executable, "tools/build_defs/run_tblgen.py", "."]
        for file in self.build_config.builder.recurse_selected_project_files():
            if not file.path.endswith("_spec.py"):
                continue
            module = file.distribution_path.removesuffix("_spec.py") + "_gen.py"
            if version == "editable":
                out = Path(file.path).with_name(Path(module).name)
            else:
                out = Path(self._scratch.name, module)
                out.parent.mkdir(parents=True, exist_ok=True)
                build_data["force_include"][str(out)] = module
            subprocess.run([*command, f"--out={out}", file.relative_path], cwd=self.root, check=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
