import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from glioflow.cpu_limit import read_cpu_limit


def write_cgroups(directory, membership, mount_root, filesystem, files):
    """Write /proc/self and a cgroup mount in the kernel's formats, and return the former."""
    mount_point = directory / "mount"
    for name, content in files.items():
        (mount_point / name).parent.mkdir(parents=True, exist_ok=True)
        (mount_point / name).write_text(f"{content}\n")
    (directory / "cgroup").write_text(f"{membership}\n")
    (directory / "mountinfo").write_text(
        "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
        f"37 22 0:33 {mount_root} {mount_point} ro,nosuid master:9 - {filesystem} cgroup rw\n"
    )
    return directory


@pytest.mark.parametrize(
    ("cgroup", "quotas", "expected"),
    [
        ("/", {".": "200000 100000"}, 2),
        ("/", {".": "max 100000"}, None),
        ("/", {".": "25000 100000"}, 1),
        ("/", {".": "125000 50000"}, 3),
        ("/pod/task", {"pod": "300000 100000", "pod/task": "max 100000"}, 3),
        ("/pod/task", {"pod": "300000 100000", "pod/task": "800000 100000"}, 3),
        ("/pod/task", {"pod": "300000 100000", "pod/task": "200000 100000"}, 2),
        ("/pod/task", {"pod/other": "100000 100000", "pod/task": "max 100000"}, None),
    ],
)
def test_the_cgroup_v2_limit_is_the_lowest_quota_of_the_ancestors(
    tmp_path, cgroup, quotas, expected
):
    files = {f"{path}/cpu.max": quota for path, quota in quotas.items()}
    assert (
        read_cpu_limit(write_cgroups(tmp_path, f"0::{cgroup}", "/", "cgroup2", files)) == expected
    )


@pytest.mark.parametrize(
    ("mount_root", "quotas", "expected"),
    [
        ("/", {".": -1, "pod": -1, "pod/task": -1}, None),
        ("/", {".": -1, "pod": 400000, "pod/task": -1}, 4),
        ("/pod/task", {".": 150000}, 2),
        ("/other", {".": 150000}, None),
    ],
)
def test_the_cgroup_v1_limit_is_found_under_the_mount_root(tmp_path, mount_root, quotas, expected):
    files = {f"{path}/cpu.cfs_quota_us": quota for path, quota in quotas.items()}
    files |= {f"{path}/cpu.cfs_period_us": 100000 for path in quotas}
    membership = "4:cpu,cpuacct:/pod/task\n3:cpuset:/\n0::/"
    assert (
        read_cpu_limit(write_cgroups(tmp_path, membership, mount_root, "cgroup", files)) == expected
    )


def test_a_system_without_cgroups_has_no_limit(tmp_path):
    assert read_cpu_limit(tmp_path) is None


@pytest.fixture
def limited_cgroup():
    """A real cgroup with no quota of its own, whose parent has a quota of one CPU."""
    is_v1 = Path("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").exists()
    parent = Path("/sys/fs/cgroup", "cpu" if is_v1 else "", f"glioflow-test-{os.getpid()}")
    child = parent / "task"
    try:
        child.mkdir(parents=True)
    except OSError as error:
        pytest.skip(f"cannot create a cgroup: {error}")
    try:
        quota_file = parent / ("cpu.cfs_quota_us" if is_v1 else "cpu.max")
        if not quota_file.exists():
            pytest.skip("the CPU controller is not enabled")
        quota_file.write_text("100000")
        yield child
    finally:
        child.rmdir()
        parent.rmdir()


PRINT_THREAD_COUNTS = """
import json, os, sys
from collections import Counter
from pathlib import Path

Path(sys.argv[1], "cgroup.procs").write_text(str(os.getpid()))

from glioflow.inference.runtime import load_network
from glioflow.concurrency import get_cpu_count
from tests.support.small_models import create_small_model
from glioflow.models.backend import ops
import SimpleITK, threadpoolctl

def list_threads():
    return [path.read_text().strip() for path in Path("/proc/self/task").glob("*/comm")]

# TensorFlow starts its pools at the first operation, and names only the inter-op threads.
threads_before = list_threads()
ops.ones((3, 3)) @ ops.ones((3, 3))
tensorflow_threads = Counter(list_threads()) - Counter(threads_before)

model = create_small_model("patch-cnn")
graph = model.export_onnx(model.build_network())
threads_before = list_threads()
run = load_network(graph, "the export")
print(json.dumps({
    "glioflow": get_cpu_count(),
    "blas": max(pool["num_threads"] for pool in threadpoolctl.threadpool_info()),
    "simpleitk": SimpleITK.ProcessObject.GetGlobalDefaultNumberOfThreads(),
    "tensorflow inter-op": tensorflow_threads["tf_Compute"],
    "tensorflow intra-op": tensorflow_threads[threads_before[0]],
    # The calling thread is one of ONNX Runtime's workers.
    "onnxruntime": 1 + len(list_threads()) - len(threads_before),
}))
"""


@pytest.mark.skipif(os.process_cpu_count() < 2, reason="needs more CPUs than the quota")
def test_every_thread_pool_follows_a_real_cgroup_quota(limited_cgroup):
    result = subprocess.run(
        [sys.executable, "-c", PRINT_THREAD_COUNTS, limited_cgroup],
        cwd=Path(__file__).parents[1],
        env={name: value for name, value in os.environ.items() if "THREADS" not in name},
        stdout=subprocess.PIPE,
        check=True,
    )
    thread_counts = json.loads(result.stdout)
    assert thread_counts == dict.fromkeys(thread_counts, 1)
