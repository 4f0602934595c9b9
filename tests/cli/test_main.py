import os
import subprocess
import sys


def test_unencodable_output_is_escaped(tmp_path):
    command = [sys.executable, "-m", "glioflow", "settings", "--workspace", tmp_path]
    result = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"Channels at 2, 4, 8\u2026 mm." in result
