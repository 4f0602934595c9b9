"""Removal of the credentials in URLs from text that is printed, displayed or sent."""

import re

# The first form allows a password with an unescaped slash, unless it reads as a port and a path.
_USER_INFO = re.compile(r'://(?:[^/\s"<>:@\[]*:(?!\d+/)[^\s"<>]*|[^/\s"<>]*)@')
_URL = re.compile(r'://[^\s"<>\\]+')
_SECRET_PARAMETER = re.compile(
    r"([?&;][\w-]*(?:password|passwd|pwd|secret|token|key|sig|signature|credential)=)[^&#]+",
    re.IGNORECASE,
)


def redact_credentials(text: str) -> str:
    """Remove `user:password@`, and the values of secret query parameters, from each URL."""
    text = _USER_INFO.sub("://", text)
    return _URL.sub(lambda url: _SECRET_PARAMETER.sub(r"\1(hidden)", url[0]), text)


def redact_url(url: str) -> str:
    """Like `redact_credentials` for one whole value, whose password may contain any character."""
    return redact_credentials(re.sub(r"(?s)://[^/:@\[]*:(?!\d+/).*@", "://", url))
