import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

from glioflow.progress import log_message
from glioflow.terminal import escape_controls
from glioflow.text_table import format_table
from tests.support.programs import run_glioflow

NAME = "a\x1b]0;title\x07\x9b2J\r\u202eb"
ESCAPED_NAME = r"a\u001b]0;title\u0007\u009b2J\u000d\u202eb"
PRINT_DURING_PROGRESS = """
import sys
from glioflow.progress import track_progress

for _ in track_progress([0], "Working"):
    print(sys.argv[1])
"""


def test_escaped_json_has_the_same_value():
    escaped = escape_controls(json.dumps([NAME, "Zürich"], ensure_ascii=False, indent=1))
    assert json.loads(escaped) == [NAME, "Zürich"]
    assert "\x9b" not in escaped


def test_messages_and_tables_are_escaped(capsys):
    log_message(NAME)
    assert capsys.readouterr().err == f"{ESCAPED_NAME}\n"
    assert format_table([["a\nb", "c"]]) == r"a\u000ab  c"


def test_command_output_and_errors_are_escaped(tmp_path):
    assert ESCAPED_NAME in run_glioflow("data", "sample", tmp_path / NAME, "--count", 1).stdout
    assert ESCAPED_NAME in run_glioflow("data", "check", tmp_path / "missing" / NAME).stderr


def test_output_beside_progress_bar_is_escaped():
    controller, terminal = pty.openpty()
    command = [sys.executable, "-c", PRINT_DURING_PROGRESS, NAME]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment):
        os.close(terminal)
        output = b""
        with suppress(OSError), os.fdopen(controller, "rb", buffering=0) as file:
            while chunk := file.read(4096):
                output += chunk
    assert ESCAPED_NAME.encode() in output
    assert b"\x1b[?25l" in output  # The bar's own escape sequences still reach the terminal.
