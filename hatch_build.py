"""Puts the hook, built for both processors, into the wheel; an editable install uses it in place."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class HookLibraries(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root).resolve()
        libraries = runpy.run_path(str(root / "cudahook" / "build.py"))["build_all"]()
        build_data["artifacts"] += [f"/{library.relative_to(root)}" for library in libraries]
