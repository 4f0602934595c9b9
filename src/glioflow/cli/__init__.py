"""The command line. A command parses and prints, and imports the library only when it runs."""

import io
import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress

import typer

from glioflow import __version__
from glioflow.cli import data, gc, models, run, schedule, score, segment, serve, step, ui
from glioflow.errors import GlioflowError
from glioflow.redaction import redact_credentials
from glioflow.storage.disk_space import describe_write_failure
from glioflow.storage.temporary import redirect_temporary_files
from glioflow.terminal import EscapingStream, escape_controls

app = typer.Typer(
    help="From brain MRI scans to a tumour-segmentation endpoint. For research, not for diagnosis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _commands in (run, segment, score, serve, ui, step, gc):
    app.add_typer(_commands.app)
app.add_typer(data.app, name="data")
app.add_typer(models.app, name="models")
app.add_typer(schedule.app, name="schedule")


@app.callback(invoke_without_command=True)
def _handle_root_options(
    version: bool = typer.Option(False, "--version", help="Print the version."),
) -> None:
    if version:
        print(f"glioflow {__version__}")
        raise typer.Exit


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with ExitStack() as stack:
            stack.enter_context(redirect_stdout(EscapingStream(sys.stdout)))
            stack.enter_context(redirect_stderr(EscapingStream(sys.stderr)))
            # Without a writable TMPDIR nothing can be left in it, and `gc` must still run.
            with suppress(OSError):
                stack.enter_context(redirect_temporary_files())
            app(prog_name="glioflow")
    except Exception as error:
        if not (message := _describe_expected_error(error)):
            raise
        sys.exit(escape_controls(redact_credentials(message)))


def _describe_expected_error(error: Exception) -> str | None:
    if isinstance(error, GlioflowError):
        return str(error)
    if isinstance(error, OSError) and error.filename is not None:
        return describe_write_failure(error) or f"{error.filename}: {error.strerror}."
    return describe_write_failure(error)
