"""Print pip constraints that hold each of the project's dependencies at its floor."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirement in project["dependencies"]:
    if ">=" not in requirement:
        raise SystemExit(f"{requirement} has no floor in pyproject.toml.")
    print(requirement.replace(">=", "=="))
