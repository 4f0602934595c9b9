"""Builds the project's images with Podman, in a store that all checkouts share.

Base images are local substitutes under the official names, so that no registry is needed. With
GLIOFLOW_TEST_PULL=1 the official ones are pulled, into a separate store.
"""

import os
import re
import resource
import shutil
import ssl
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import FileLock

from glioflow import __version__
from tests.support.programs import find_program, run_in_background

ROOT = Path(__file__).parents[2]
POSTGRES_IMAGE = "docker.io/library/postgres:15"
PAUSE_IMAGE = "registry.k8s.io/pause:3.10"

_PULL = bool(os.environ.get("GLIOFLOW_TEST_PULL"))
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "glioflow-images"
_STORE = _CACHE / ("pulled" if _PULL else "local")
_BASE_DOCKERFILES = Path(__file__).with_name("base_images")
_DOCKERFILES = {"mlflow": "mlflow/Dockerfile", "s3": "mlflow/s3.Dockerfile"}
_DEBIAN_IMAGE = "localhost/debian:bookworm"
# The runtime packages of the official Python image, which debootstrap's minbase lacks.
_DEBIAN_PACKAGES = (
    "ca-certificates,libssl3,libsqlite3-0,libffi8,libbz2-1.0,liblzma5,libreadline8,libncursesw6,"
    "libexpat1,libgdbm6,netbase,tzdata"
)
# Podman's default ulimits exceed the hard limits of some machines, where runc then fails.
_ULIMITS = [
    "{0}={1}:{1}".format(name, min(resource.getrlimit(limit)[1], 16384))
    for name, limit in (("nofile", resource.RLIMIT_NOFILE), ("nproc", resource.RLIMIT_NPROC))
]
_BUILD_OPTIONS = [
    "--network=host",
    f"--pull={'missing' if _PULL else 'never'}",
    *(f"--ulimit={ulimit}" for ulimit in _ULIMITS),
]


@cache
def build_image(kind):
    """Build one kind of components/build.sh, once per process. Returns the tag that k8s/ uses."""
    dockerfile = ROOT / _DOCKERFILES.get(kind, "components/Dockerfile")
    for base_image in re.findall(r"^FROM (\S+:\S+)", dockerfile.read_text(), re.MULTILINE):
        ensure_base_image(base_image)
    options = {"CONTAINER_ENGINE": "podman", "BUILD_OPTIONS": " ".join(_BUILD_OPTIONS)}
    with FileLock(_STORE / f"{kind}.lock"):
        _run([ROOT / "components/build.sh", "--no-push", _qualify("glioflow"), kind], options)
    return f"glioflow:{__version__}" + ("" if kind == "pipeline" else f"-{kind}")


def ensure_base_image(tag):
    """Put a third-party image, such as POSTGRES_IMAGE or PAUSE_IMAGE, in the store."""
    tag = _qualify(tag)
    get_podman_environment()
    with FileLock(_STORE / f"{re.sub(r'\W', '-', tag)}.lock"):
        if run_podman("images", "--quiet", "--filter", f"reference={tag}").strip():
            return tag
        if tag == _DEBIAN_IMAGE:
            _import_debian()
        elif _PULL:
            run_podman("pull", tag)
        else:
            _build_substitute(tag)
    return tag


def build_dockerfile(dockerfile, context, tag):
    run_podman("build", *_BUILD_OPTIONS, "--file", dockerfile, "--tag", tag, context)


def save_image(tag, path):
    """Write an archive for `ctr images import`, with the image named as a kubelet resolves it."""
    if not _qualify(tag).startswith(_qualify("glioflow:")):
        ensure_base_image(tag)
    Path(path).unlink(missing_ok=True)
    run_podman("save", "--quiet", "--output", path, _qualify(tag))


def run_podman(*arguments):
    """Run Podman on the tests' store and return its standard output."""
    return _run([find_program("podman"), *arguments])


@contextmanager
def serve_podman():
    """Yield the DOCKER_HOST of a Podman service on the tests' store."""
    run_podman("images")  # Blocks while a concurrent build holds the store's lock.
    # The path of a socket in pytest's directories can exceed the limit of 108 bytes.
    with tempfile.TemporaryDirectory() as directory:
        socket_path = Path(directory, "podman.sock")
        command = [find_program("podman"), "system", "service", "--time=0", f"unix://{socket_path}"]
        environment = os.environ | get_podman_environment()
        with run_in_background(command, socket_path.exists, env=environment, cwd=directory):
            yield f"unix://{socket_path}"


@cache
def get_podman_environment():
    """The environment variables that point Podman to the tests' store and configuration."""
    _STORE.mkdir(parents=True, exist_ok=True)
    files = {
        "CONTAINERS_CONF": (
            f"[containers]\ndefault_ulimits = {_ULIMITS}\n"
            '[engine]\ncgroup_manager = "cgroupfs"\nruntime = "runc"\nevents_logger = "file"\n'
            f'tmp_dir = "{_STORE}/tmp"\n'
        ),
        "CONTAINERS_STORAGE_CONF": (
            f'[storage]\ndriver = "overlay"\ngraphroot = "{_STORE}/root"\n'
            f'runroot = "/run/glioflow-images/{_STORE.name}"\n'
        ),
    }
    with FileLock(_STORE / "configuration.lock"):
        for variable, content in files.items():
            if not (path := _STORE / variable.lower()).exists() or path.read_text() != content:
                path.write_text(content)
    return {variable: str(_STORE / variable.lower()) for variable in files}


def _run(command, extra_environment=None):
    environment = os.environ | get_podman_environment() | (extra_environment or {})
    result = subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, (
        f"{command} failed:\n{result.stdout[-3000:]}{result.stderr[-6000:]}"
    )
    return result.stdout


def _qualify(tag):
    """Add the registry and namespace that Docker and containerd assume."""
    registry, separator, _ = tag.partition("/")
    if not separator:
        return f"docker.io/library/{tag}"
    return tag if "." in registry or registry == "localhost" else f"docker.io/{tag}"


def _build_substitute(tag):
    name = tag.rpartition("/")[2].partition(":")[0]
    dockerfile = _BASE_DOCKERFILES / f"{name}.Dockerfile"
    assert dockerfile.exists(), f"{tag} has no local substitute: add {dockerfile}"
    if _DEBIAN_IMAGE in dockerfile.read_text():
        ensure_base_image(_DEBIAN_IMAGE)
    match name:
        case "python":
            context = Path(sys.base_prefix).resolve()
        case "uv" | "micromamba":
            context = Path(find_program(name)).resolve().parent
        case "pause":
            context = Path(find_program("catatonit")).resolve().parent
        case _:
            context = _BASE_DOCKERFILES
    build_dockerfile(dockerfile, context, tag)


def _import_debian():
    with tempfile.TemporaryDirectory(dir=_STORE) as directory:
        root, archive = Path(directory, "root"), Path(directory, "root.tar")
        debootstrap = find_program("debootstrap", "/usr/sbin")
        _run([debootstrap, "--variant=minbase", f"--include={_DEBIAN_PACKAGES}", "bookworm", root])
        # The package index may be behind a proxy whose certificate authority only the host trusts.
        certificates = "/etc/ssl/certs/ca-certificates.crt"
        shutil.copy(ssl.get_default_verify_paths().cafile or certificates, f"{root}{certificates}")
        _run(["tar", "-cf", archive, "-C", root, "--exclude=./var/cache/apt/archives/*.deb", "."])
        variables = {
            "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "SSL_CERT_FILE": certificates,
            "PIP_CERT": certificates,
        }
        changes = [f"--change=ENV {name}={value}" for name, value in variables.items()]
        run_podman("import", *changes, archive, _DEBIAN_IMAGE)
