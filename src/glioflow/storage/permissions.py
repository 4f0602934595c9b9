"""File modes that keep patient data from other accounts, except a group that it is shared with."""

import os
import pwd
import stat
from contextlib import suppress
from pathlib import Path

_GROUP, _OTHERS = stat.S_IRWXG, stat.S_IRWXO


def get_forbidden_mode(path: Path) -> int:
    """Return the permission bits that patient data at `path`, existing or not, must not have."""
    parent = path.absolute().parent
    if not parent.exists():
        return get_forbidden_mode(parent)
    parent_mode = parent.stat().st_mode
    if _is_shared(parent) and not parent_mode & _OTHERS and not _is_home(parent):
        # `parent` admits only its group, whose members may need the bits for others inside it.
        return 0
    is_shared = parent_mode & stat.S_ISGID or (path.exists() and _is_shared(path))
    return _OTHERS if is_shared else _GROUP | _OTHERS


def restrict_path(path: Path) -> bool:
    """Clear the forbidden bits of `path` if it exists, and return True if its mode changed."""
    with suppress(OSError):
        return _clear_mode_bits(path.resolve(), get_forbidden_mode(path.resolve()))
    return False


def create_restricted_directory(path: Path) -> bool:
    """Create `path` if it is missing. Return True if an existing directory's mode changed."""
    path.mkdir(0o777 & ~get_forbidden_mode(path), parents=True, exist_ok=True)
    return restrict_path(path)


def restrict_tree(root: Path, forbidden_mode: int) -> None:
    """Clear `forbidden_mode` on `root` and on everything under it."""
    for path in (root, *root.rglob("*")):
        _clear_mode_bits(path, forbidden_mode)


def is_world_readable(path: Path) -> bool:
    """Return True if every account can open the existing file `path`."""
    path = path.resolve()
    return bool(path.stat().st_mode & stat.S_IROTH) and all(
        parent.stat().st_mode & stat.S_IXOTH for parent in path.parents
    )


def _clear_mode_bits(path: Path, forbidden_mode: int) -> bool:
    # A read-only mount, or a file system without modes, must still open.
    with suppress(OSError):
        status = path.lstat()
        # A sticky directory, such as /tmp, exists for all accounts.
        is_exempt = stat.S_ISLNK(status.st_mode) or status.st_mode & stat.S_ISVTX or _is_home(path)
        if status.st_uid == os.geteuid() and status.st_mode & forbidden_mode and not is_exempt:
            path.chmod(stat.S_IMODE(status.st_mode) & ~forbidden_mode)
            return path.stat().st_mode != status.st_mode
    return False


def _is_home(path: Path) -> bool:
    return path.is_dir() and path.resolve() == Path("~").expanduser().resolve()


def _read_umask() -> int:
    """Read the umask without `os.umask`, which would briefly change it for every thread."""
    with suppress(OSError):
        return int(Path("/proc/self/status").read_bytes().partition(b"Umask:")[2].split()[0], 8)
    return 0


def _is_shared(path: Path) -> bool:
    """Return True if the group's access to `path` was granted explicitly, and not by default."""
    status = path.stat()
    if not status.st_mode & _GROUP:
        return False
    primary_group, has_acl = os.getegid(), False
    with suppress(KeyError):
        primary_group = pwd.getpwuid(status.st_uid).pw_gid
    with suppress(OSError, AttributeError):
        has_acl = "system.posix_acl_access" in os.listxattr(path)
    return bool(
        status.st_mode & stat.S_ISGID
        or (not status.st_mode & _OTHERS and status.st_mode & 0o777 != 0o777 & ~_read_umask())
        or status.st_gid != primary_group
        or has_acl
    )
