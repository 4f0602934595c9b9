"""Expected failures. Each message names the file, the cause and the fix."""


class GlioflowError(Exception):
    """An expected failure: shown as one message, with no traceback."""


class InputError(GlioflowError):
    """A scan, mask, table or setting that cannot be used as it is."""


class LimitError(InputError):
    """An input that exceeds a documented limit of size or nesting."""
