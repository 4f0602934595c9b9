import pytest

from glioflow.memory_limit import read_memory_limits
from tests.test_cpu_limit import write_cgroups

V2_FILES = {
    "pod/memory.max": 1000,
    "pod/memory.current": 700,
    "pod/memory.stat": "anon 400\nactive_file 100\ninactive_file 200",
    "pod/task/memory.max": "max",
}
V1_FILES = {
    "pod/memory.limit_in_bytes": 1000,
    "pod/memory.usage_in_bytes": 700,
    "pod/memory.stat": "active_file 1\ntotal_active_file 100\ntotal_inactive_file 200",
}


@pytest.mark.parametrize(
    ("membership", "filesystem", "files"),
    [("0::/pod/task", "cgroup2", V2_FILES), ("4:memory:/pod/task\n0::/", "cgroup", V1_FILES)],
)
def test_cgroup_usage_excludes_page_cache(tmp_path, membership, filesystem, files):
    (tmp_path / "meminfo").write_text("MemTotal:  8 kB\nMemAvailable:  3 kB\n")
    (tmp_path / "self").mkdir()
    limits = read_memory_limits(
        write_cgroups(tmp_path / "self", membership, "/", filesystem, files)
    )
    assert [(limit.limit_bytes, limit.free_bytes) for limit in limits] == [
        (8192, 3072),
        (1000, 600),
    ]


def test_system_without_proc_has_no_limit(tmp_path):
    assert read_memory_limits(tmp_path / "self") == []
