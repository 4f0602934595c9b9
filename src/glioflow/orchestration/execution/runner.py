"""The process that executes a run. `start_run` starts it in the run's directory."""

import os
import shutil
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from glioflow.errors import GlioflowError
from glioflow.orchestration.execution.local import execute_locally
from glioflow.orchestration.pipeline.task_context import format_unexpected_error
from glioflow.orchestration.run_store import RUN_DIRECTORY_VARIABLE, PipelineRun
from glioflow.progress import EVENT_LOG_VARIABLE
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.lease import HOLDER_VARIABLE, hold_lease
from glioflow.storage.temporary import redirect_temporary_files


def main() -> None:
    with redirect_temporary_files() as temporary_directory:
        _execute_run(PipelineRun(Path.cwd()), temporary_directory)


def _execute_run(run: PipelineRun, temporary_directory: Path) -> None:
    os.environ |= {
        RUN_DIRECTORY_VARIABLE: str(run.directory),
        EVENT_LOG_VARIABLE: str(run.event_log_path),
    }

    def handle_termination(*_: object) -> NoReturn:
        with suppress(OSError):  # The tasks must stop on a full disk too.
            run.record_end("cancelled", "The run was cancelled.")
        shutil.rmtree(temporary_directory, ignore_errors=True)
        sys.stdout.flush()
        os.killpg(0, signal.SIGKILL)  # This process leads the group that its tasks are in.
        raise SystemExit

    def terminate_on_parent_exit() -> None:
        os.read(sys.stdin.fileno(), 1)
        # Signal the tasks too: one that kept writing would prevent the directory's removal.
        os.killpg(0, signal.SIGTERM)

    signal.signal(signal.SIGTERM, handle_termination)
    if "--attached" in sys.argv:
        threading.Thread(target=terminate_on_parent_exit, daemon=True).start()
    try:
        if run.record.kubeflow_url:
            from glioflow.orchestration.execution.kubeflow import execute_on_kubeflow

            execute_on_kubeflow(run)
        else:
            os.environ[HOLDER_VARIABLE] = run.id
            with hold_lease(ArtifactStore(run.record.raw_settings["state_uri"]), f"run {run.id}"):
                execute_locally(run, temporary_directory)
        run.record_end("succeeded")
    except GlioflowError as error:
        run.record_end("failed", str(error))
    except Exception as error:
        run.record_end("failed", f"The run failed: {format_unexpected_error(error, run.log_path)}")
        raise


if __name__ == "__main__":
    main()
