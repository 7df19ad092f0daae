"""Prints, as JSON, the `data` and `deps` of a py_library for each distribution that pip installed in `site`."""

import json
import re
from importlib import metadata


def target_name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def attributes(distribution: metadata.Distribution, installed: set[str]) -> dict[str, list[str]]:
    # Whole directories, not files: a sandbox then needs a few links, and Python finds the bytecode that pip compiled.
    # The name of the .dist-info directory holds the version, so an upgrade still changes every action's key.
    roots = {file.parts[0] for file in distribution.files or []} - {"..", "__pycache__"}
    required = {target_name(line) for line in distribution.requires or [] if "extra ==" not in line}
    return {"data": sorted(f"site/{root}" for root in roots), "deps": sorted(required & installed)}


if __name__ == "__main__":
    found = {target_name(distribution.name): distribution for distribution in metadata.distributions(path=["site"])}
    print(json.dumps({name: attributes(found[name], set(found)) for name in sorted(found)}))
