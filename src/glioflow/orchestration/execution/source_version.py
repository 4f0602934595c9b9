"""Identifies the installed source. Run as a module, it prints the version of an image."""

import hashlib
from pathlib import Path

import glioflow


def compute_source_version() -> str:
    """Return `RELEASE+HASH`, where the hash covers every module of the package."""
    digest = hashlib.sha256()
    for path in sorted(Path(glioflow.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return f"{glioflow.__version__}+{digest.hexdigest()[:12]}"


if __name__ == "__main__":
    print(compute_source_version())
