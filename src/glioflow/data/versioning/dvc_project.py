"""The files that make a workspace a DVC project, and their synchronisation with the state."""

from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from glioflow.data.versioning.object_store import DvcObjectStore, compute_md5
from glioflow.data.versioning.pointer import (
    ASSIGNMENTS_DIRECTORY,
    CHECKOUT_DIRECTORY,
    EMPTY_TREE_HASH,
    POINTER_FILENAME,
    DataPointer,
    format_pointer,
)
from glioflow.errors import GlioflowError, InputError
from glioflow.progress import log_message
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.atomic import remove_path, write_bytes
from glioflow.storage.keys import (
    ASSIGNMENT_LOGS,
    ASSIGNMENT_TREES,
    CURRENT_POINTER,
    VERSIONS,
)

_PLOTS = (("patients", "ml", "dice_wt", "scatter"), ("learning", "step", "loss", "simple"))
_LAST_SYNCED_PATH = ".dvc/tmp/glioflow-version"
_OUTPUT_PATTERNS = (
    *(f"/{CHECKOUT_DIRECTORY}", "/state/", "/runs/", "/stages/", "/dvc_plots/"),
    *("/mlartifacts/", "/mlflow.db*", "/.mlflow.db.lock"),
)
_PROJECT_FILE_PATTERNS = (
    "/.dvc*",
    "/.gitignore",
    "/data.dvc",
    "/dvc.lock",
    "/dvc.yaml",
    "/params.yaml",
)


def render_project_files(models: list[str], is_git_repository: bool) -> dict[str, str]:
    """Return the content of each DVC project file by relative path."""
    stages = files(__package__).joinpath("templates/stages.yaml").read_text(encoding="utf-8")
    metrics = "".join(f"  - stages/{name}/evaluation/metrics.json\n" for name in models)
    plots = "".join(
        f"  - {plot}:\n      x: {x}\n      template: {template}\n      y:\n"
        + "".join(f"        stages/{name}/evaluation/plots/{plot}.json: {y}\n" for name in models)
        for plot, x, y, template in _PLOTS
    )
    return {
        "params.yaml": (
            "# Settings on top of the preset. `glioflow settings` lists them all.\n"
            f"preset: auto\nseed: 0\nmodels: [{', '.join(models)}]\ndata:\n  skip_invalid: false\n"
        ),
        "data.dvc": format_pointer(EMPTY_TREE_HASH, 0, 0),
        ".dvc/config": (
            "[core]\n    analytics = false\n    check_update = false\n"
            + "    no_scm = true\n" * (not is_git_repository)
            + "[cache]\n    dir = ../state/dvc\n"
        ),
        ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
        ".dvcignore": "/state\n/runs\n/mlartifacts\n.venv\n/.tools\n",
        "dvc.yaml": f"{stages}\nmetrics:\n{metrics}\nplots:\n{plots}",
    }


def create_project(directory: Path, models: list[str]) -> None:
    """Write the missing project files, and ignore them in any enclosing git repository."""
    is_git_repository = (directory / ".git").exists()
    gitignore = "\n".join(_OUTPUT_PATTERNS) + "\n"
    if not is_git_repository:
        patterns = _PROJECT_FILE_PATTERNS if any(directory.iterdir()) else ("*",)
        gitignore += (
            "# To keep the DVC project in git, delete the rest.\n" + "\n".join(patterns) + "\n"
        )
    if (gitignore_path := directory / ".gitignore").exists():
        # Otherwise `git add .` would stage the artifact store, which contains the scans.
        lines = gitignore_path.read_bytes().splitlines()
        if missing := [name for name in _OUTPUT_PATTERNS if name.encode() not in lines]:
            with gitignore_path.open("a", encoding="utf-8") as file:
                file.write("\n".join(["", *missing, ""]))
    for name, text in {
        ".gitignore": gitignore,
        **render_project_files(models, is_git_repository),
    }.items():
        if not (directory / name).exists():
            write_bytes(directory / name, text.encode())


def get_current_version(state: ArtifactStore) -> str | None:
    pointer = _read_current_pointer(state)
    return pointer.version_hash if pointer else None


def apply_pointer(directory: Path, state: ArtifactStore, name: str) -> bool:
    """Make the version in `data.dvc` current if `name` is its hash, and return whether it is.

    DVC's first stage passes that hash, and `data.dvc` must stay unmodified while it runs.
    """
    pointer = DataPointer.from_workspace(directory)
    if name != f"{pointer.version_hash if pointer else EMPTY_TREE_HASH}.dir":
        return False
    if pointer:
        _require_assignments(pointer, directory, state)
        state.write_bytes(CURRENT_POINTER, pointer.without_assignments().to_bytes())
        _retain_versions(state)
    else:
        # DVC requires the tree object of even an empty directory in its cache.
        DvcObjectStore(state).write_object(b"[]", ".dir")
    return True


def read_last_synced_hash(directory: Path) -> str | None:
    """Return the version that `data.dvc` named when `sync_pointer` last ran."""
    path = directory / _LAST_SYNCED_PATH
    return path.read_text() if path.exists() else None


def sync_pointer(directory: Path, state: ArtifactStore, is_strict: bool = True) -> None:
    """Synchronise `data.dvc` with the current version and the split assignment log.

    `data.dvc` wins if git or DVC changed its version. If `is_strict`, raise `InputError` if
    that version was fetched without its split assignments.
    """
    last_synced_hash = read_last_synced_hash(directory)
    pointer = DataPointer.from_workspace(directory)
    if pointer and is_strict:
        _require_assignments(pointer, directory, state)
    if pointer and pointer.version_hash != last_synced_hash:
        state.write_bytes(CURRENT_POINTER, pointer.without_assignments().to_bytes())
    elif current := _read_current_pointer(state):
        if not pointer or current.version_hash != pointer.version_hash:
            _remove_checkout(directory / CHECKOUT_DIRECTORY, DvcObjectStore(state))
            if pointer:
                _import_assignments(pointer, state)
            write_bytes(directory / POINTER_FILENAME, current.to_bytes())
        pointer = current
    if pointer and pointer.version_hash != last_synced_hash:
        write_bytes(directory / _LAST_SYNCED_PATH, pointer.version_hash.encode())
    _retain_versions(state)
    sync_assignments(directory, state)


def sync_assignments(directory: Path, state: ArtifactStore) -> None:
    """Merge the split assignments in `data.dvc` into the log, and make it name the whole log."""
    pointer = DataPointer.from_workspace(directory)
    if not pointer or not _import_assignments(pointer, state):
        return
    store, oids, size = DvcObjectStore(state), {}, 0
    for prefix in ASSIGNMENT_LOGS.values():
        for key in (f"{prefix}/{name}" for name in state.list_names(prefix)):
            content = state.read_bytes(key) or b""
            oids[key], size = store.write_object(content), size + len(content)
    if oids and (tree_hash := store.write_tree(oids)) != pointer.assignments_hash:
        state.write_bytes(f"{ASSIGNMENT_TREES}/{tree_hash}", b"")
        _remove_checkout(directory / ASSIGNMENTS_DIRECTORY, store)
        content = pointer.with_assignments(tree_hash, size, len(oids)).to_bytes()
        write_bytes(directory / POINTER_FILENAME, content)


def upgrade_project(directory: Path) -> None:
    """Make plain DVC commands safe in a workspace whose versions predate `RETAINED_OBJECTS`."""
    state = ArtifactStore(directory / "state")
    # A read-only workspace must still open, and the data commands report any other error.
    with suppress(GlioflowError, OSError):
        _retain_versions(state)
        sync_assignments(directory, state)


def _read_current_pointer(state: ArtifactStore) -> DataPointer | None:
    content = state.read_bytes(CURRENT_POINTER)
    return DataPointer.from_bytes(content, f"{state.uri}/{CURRENT_POINTER}") if content else None


def _retain_versions(state: ArtifactStore) -> None:
    """Protect every version from `dvc gc`, and restore whatever it removed from DVC's cache."""
    if not state.is_remote:
        version_hashes = [name.removesuffix(".json") for name in state.list_names(VERSIONS)]
        DvcObjectStore(state).has_trees(
            *filter(None, [get_current_version(state), *version_hashes])
        )


def _import_assignments(pointer: DataPointer, state: ArtifactStore) -> bool:
    """Add the split assignments of `pointer` to the log. Return False if they were not fetched."""
    store, tree_hash = DvcObjectStore(state), pointer.assignments_hash
    if not tree_hash or state.has_key(f"{ASSIGNMENT_TREES}/{tree_hash}"):
        return True
    if not store.has_trees(tree_hash):
        return False
    for key, oid in store.read_tree(tree_hash).items():
        if key.rpartition("/")[0] in ASSIGNMENT_LOGS.values() and not state.has_key(key):
            state.write_bytes(key, store.read_object(oid, key))
    state.write_bytes(f"{ASSIGNMENT_TREES}/{tree_hash}", b"")
    return True


def _require_assignments(pointer: DataPointer, directory: Path, state: ArtifactStore) -> None:
    """Import the split assignments of `pointer`. Raise if only its version is stored."""
    store = DvcObjectStore(state)
    if not _import_assignments(pointer, state) and store.has_trees(pointer.version_hash):
        raise InputError(
            f"{directory / POINTER_FILENAME} names split assignments that were not fetched, and a "
            "new split could test on patients that a model was trained on. Run `dvc pull data.dvc` "
            f"or `glioflow data pull`. If they are lost, delete the {ASSIGNMENTS_DIRECTORY} output "
            "from that file."
        )


def _remove_checkout(checkout: Path, store: DvcObjectStore) -> None:
    """Delete a stale `checkout`, which `dvc exp run` would treat as an edit and revert to."""
    if all(
        store.has_object(compute_md5(file.read_bytes()))
        for file in checkout.rglob("*")
        if file.is_file()
    ):
        remove_path(checkout)
    else:
        log_message(f"{checkout} contains unversioned files. Move them before running DVC.")
