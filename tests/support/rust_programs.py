"""Builds small Rust programs that depend on a library's crate."""

import os
import subprocess

from support import run


def write_program(folder, crate, source, features=()):
    """Writes a Cargo package whose program is `source`. `crate` is the folder of a NAME-sys."""
    (folder / "src").mkdir(parents=True, exist_ok=True)
    (folder / "src" / "main.rs").write_text(source)
    (folder / "Cargo.toml").write_text(
        '[package]\nname = "program"\nversion = "0.1.0"\nedition = "2021"\n[dependencies]\n'
        f'{crate.name} = {{ path = "{crate}", features = {list(features)} }}\n'
    )


def cargo_build(folder, **environment):
    """Runs Cargo without the network, and returns its process. A warning makes it fail."""
    settings = {"RUSTFLAGS": "-D warnings -C debuginfo=0", "CARGO_TARGET_DIR": folder / "target"}
    return subprocess.run(
        ["cargo", "build", "--offline"],
        cwd=folder,
        env=os.environ | settings | environment,
        capture_output=True,
        text=True,
    )


def build_program(folder, name="program", **environment):
    """Returns the path of the package's program."""
    cargo = cargo_build(folder, **environment)
    assert cargo.returncode == 0, cargo.stderr
    assert "warning" not in cargo.stderr
    return folder / "target" / "debug" / name


def is_linked_dynamically(program, library_name):
    return f"lib{library_name}.so" in run("readelf", "-d", program).stdout
