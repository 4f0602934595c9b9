"""Escaping of control characters, so that a name in the data cannot operate the terminal."""

import re
from typing import Any, TextIO

from glioflow.redaction import redact_credentials

# C0 except tab and line feed, DEL, C1, line and paragraph separators, and bidirectional overrides.
_CONTROL_CHARACTERS = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069"


def escape_controls(text: str) -> str:
    r"""Replace control characters by `\uXXXX`, which keeps JSON valid. Keep tabs and newlines."""
    return re.sub(f"[{_CONTROL_CHARACTERS}]", _format_escape, text)


def escape_line(text: str) -> str:
    """Like `escape_controls`, but also escape tabs and newlines."""
    return re.sub(f"[\t\n{_CONTROL_CHARACTERS}]", _format_escape, text)


class EscapingStream:
    """A text stream that redacts credentials and escapes control characters for `raw_stream`."""

    def __init__(self, raw_stream: TextIO) -> None:
        self.raw_stream = raw_stream

    def write(self, text: str) -> int:
        self.raw_stream.write(escape_controls(redact_credentials(text)))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.raw_stream, name)


def _format_escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"
