"""The `tosa.target_env` attribute of a module: the version, level, profiles and extensions that it may use."""

from __future__ import annotations

import re
from typing import NamedTuple

from qfuse import ir
from qfuse.dialects.tosa.profiles import DRAFT_EXTENSIONS, EXTENSIONS, PROFILES

_ATTRIBUTE = "tosa.target_env"
_TEXT = re.compile(
    r'#tosa\.target_env<specification_version="?([^",]*)"?,level="?(\w*)"?,profiles=\[(.*?)\],extensions=\[(.*?)\]>'
)


class TargetEnv(NamedTuple):
    version: str = "1.0"
    level: str = "8k"
    profiles: tuple[str, ...] = PROFILES
    extensions: tuple[str, ...] = ()

    @staticmethod
    def of(module: ir.Operation) -> TargetEnv:
        if _ATTRIBUTE not in module.attributes:
            return TargetEnv()
        found = _TEXT.fullmatch("".join(str(module.attributes[_ATTRIBUTE]).split()))
        if not found:
            raise module.error(f"has a malformed '{_ATTRIBUTE}'")
        profiles, extensions = (tuple(filter(None, names.split(","))) for names in found.group(3, 4))
        return TargetEnv(found[1], found[2], profiles, extensions).checked(module)

    def checked(self, module: ir.Operation) -> TargetEnv:
        for kind, names, known in (
            ("specification version", [self.version], ("1.0", "1.1.draft")),
            ("level", [self.level], ("8k", "none")),
            ("profile", self.profiles, PROFILES),
            ("extension", self.extensions, EXTENSIONS),
        ):
            for name in names:
                if name not in known:
                    message = f"Unknown TOSA {kind} name passed in '{name}', supported are: {', '.join(known)}"
                    raise ir.Error(message, module.location)
        for name in self.extensions:
            if name in DRAFT_EXTENSIONS and self.version == "1.0":
                message = f"extension '{name}' is not compatible with the target version 1.0, minimum required is 1.1"
                raise ir.Error(message, module.location)
        return self

    def enables(self, requirement: str) -> bool:
        enabled = {*self.profiles, *self.extensions}
        return any(enabled.issuperset(choice.split("+")) for choice in requirement.split("|"))


def attach_target(
    module: ir.Operation, specification_version: str, level: str, profiles: tuple[str, ...], extensions: tuple[str, ...]
) -> None:
    TargetEnv(specification_version, level, profiles, extensions).checked(module)
    spelled_level = '"8k"' if level == "8k" else level
    module.attributes[_ATTRIBUTE] = ir.OpaqueAttr(
        f'#{_ATTRIBUTE}<specification_version = "{specification_version}", level = {spelled_level},'
        f" profiles = [{', '.join(profiles)}], extensions = [{', '.join(extensions)}]>"
    )
