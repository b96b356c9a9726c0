"""Builds the benchmarks' libraries. This needs the compilers and git, and no GPU."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

import aotgemm
from benchmarks.suite import ROOT
from benchmarks.suite.catalog import Library
from benchmarks.suite.measuring import COMMIT_FILE


def current_commit() -> str:
    """Returns the commit, with `-dirty` after it if a tracked file has changed since."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


def _spec_from_init() -> str:
    models = sorted(ROOT.glob("benchmarks/any_models/*.json"))
    command = [sys.executable, "-m", "aotgemm", "init", *models, "--name=init", "--arch=sm_90"]
    return subprocess.check_output(command, cwd=ROOT, text=True)


def spec_file(library: Library, changed_spec: Path) -> Path:
    """Returns the spec to build. If it is not a shipped one, it is written to `changed_spec`."""
    if library.spec and not library.without and not library.changes:
        return ROOT / library.spec
    text = (ROOT / library.spec).read_text() if library.spec else _spec_from_init()
    spec = YAML(typ="safe").load(text)
    kept = {key: value for key, value in spec.items() if key not in library.without}
    changed_spec.parent.mkdir(parents=True, exist_ok=True)
    changed_spec.write_text(json.dumps(kept | dict(library.changes), indent=1))
    return changed_spec


def build(name: str, library: Library, folder: Path) -> None:
    """Leaves in `folder / name` only what measuring needs, so that it is small to copy.

    The whole build stays in a folder beside `folder`, so that the next one has less to do.
    """
    work = folder.with_name(f"{folder.name}_work")
    built = aotgemm.build(spec_file(library, work / f"{name}.yaml"), work / name)
    target = folder / name
    if target.exists():
        shutil.rmtree(target)
    shutil.copytree(built, target, symlinks=True, ignore=shutil.ignore_patterns("obj", "*.a"))
    if library.program:
        source = ROOT / library.program
        subprocess.check_call(
            ["cc", "-O2", f"-I{built}/include", source, "-o", target / source.stem]
        )
    # This comes last, because `measure` takes it as the sign of a finished library.
    (target / COMMIT_FILE).write_text(current_commit() + "\n")
