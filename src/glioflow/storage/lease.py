"""The lease that admits one writer to a state at a time, on whichever machine it runs.

A holder, such as a run, may have several processes. Each renews a claim in the lease document, and
the lease is free once every claim has expired or been withdrawn.
"""

import os
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil
from pydantic import BaseModel

from glioflow.errors import GlioflowError
from glioflow.progress import log_message
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.documents import VersionedDocument
from glioflow.storage.keys import LEASE_KEY

HOLDER_VARIABLE = "GLIOFLOW_LEASE_HOLDER"
"""The environment variable through which a run's tasks share its runner's lease."""
CLAIM_TTL_SECONDS = 60.0
_RENEWAL_SECONDS = 10.0
_POLL_SECONDS = 1.0
_HANDOFF_CLAIM = "handoff"


class StateLockedError(GlioflowError):
    """Another holder has the state's lease."""

    def __init__(self, state_uri: str, lease: Lease) -> None:
        since = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(lease.acquired_at))
        self.status = f"{state_uri} is locked by {lease.description} since {since}."
        super().__init__(
            f"{self.status} Wait for it, or stop it; `glioflow runs --cancel` stops a run."
        )


class LeaseLostError(GlioflowError):
    """The lease expired, and another holder has acquired it since."""


class Claim(BaseModel, frozen=True):
    expires_at: float
    pid_namespace: str | None = None
    pid: int = 0

    def is_active(self) -> bool:
        """Return False after `expires_at`, or as soon as the process is seen to have exited."""
        if time.time() >= self.expires_at:
            return False
        if self.pid_namespace is None or self.pid_namespace != _get_pid_namespace():
            return True
        try:
            return psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False


class Lease(VersionedDocument):
    holder_id: str = ""
    description: str = ""
    acquired_at: float = 0
    generation: int = 0
    """Incremented whenever the holder changes."""
    claims: dict[str, Claim] = {}


@contextmanager
def hold_lease(
    state: ArtifactStore,
    description: str,
    *,
    holder_id: str | None = None,
    wait: bool = False,
    handoff_seconds: float = 0,
    generation: int | None = None,
) -> Iterator[Lease]:
    """Hold the lease of `state` for the duration of the block.

    Blocks with the same `holder_id` share the lease. If another holder has it, raise
    StateLockedError or, with `wait`, wait for it. `handoff_seconds` reserves the lease after the
    block, until the holder's next process starts. If `generation` is given and is no longer the
    lease's, or if the lease is lost during the block, raise LeaseLostError.
    """
    if runner_id := os.environ.get(HOLDER_VARIABLE):
        holder_id, handoff_seconds = runner_id, 0  # The runner's claim outlasts its tasks'.
    claimant = _Claimant(
        state, holder_id or secrets.token_hex(8), description, secrets.token_hex(8)
    )
    lease = claimant.wait_for_lease(generation) if wait else claimant.claim_lease(generation)
    try:
        with _renew_in_background(lambda: claimant.claim_lease(lease.generation)):
            yield lease
    finally:
        with suppress(GlioflowError, OSError):  # A claim that cannot be withdrawn expires.
            claimant.withdraw_claim(handoff_seconds)


def reserve_lease(state: ArtifactStore, description: str, holder_id: str, seconds: float) -> None:
    """Acquire the lease for a process of `holder_id` that will start within `seconds`."""
    claimant = _Claimant(state, holder_id, description, secrets.token_hex(8))
    claimant.claim_lease(None)
    claimant.withdraw_claim(seconds)


def release_lease(state: ArtifactStore, holder_id: str) -> None:
    """Withdraw every claim of `holder_id`, whose processes have all finished."""

    def clear_claims(lease: Lease) -> Lease:
        return lease.model_copy(update={"claims": {}}) if lease.holder_id == holder_id else lease

    _update_lease(state, clear_claims)


@dataclass(frozen=True)
class _Claimant:
    state: ArtifactStore
    holder_id: str
    description: str
    claim_id: str

    def claim_lease(self, generation: int | None) -> Lease:
        """Add or renew this claim. An expired lease passes to `holder_id`."""

        def add_claim(lease: Lease) -> Lease:
            claims = {key: claim for key, claim in lease.claims.items() if claim.is_active()}
            is_holder = lease.holder_id == self.holder_id
            if generation is not None and not (is_holder and generation == lease.generation):
                raise LeaseLostError(
                    f"The lease on {self.state.uri} expired and was acquired by "
                    f"{lease.description or 'another holder'}, so {self.description} stopped. "
                    "Start it again: finished steps and checkpoints are reused."
                )
            if not is_holder and claims:
                raise StateLockedError(self.state.uri, lease)
            if not is_holder:
                lease = Lease(
                    holder_id=self.holder_id,
                    description=f"{self.description} on {socket.gethostname()}",
                    acquired_at=time.time(),
                    generation=lease.generation + 1,
                )
            if self.claim_id not in lease.claims:
                claims.pop(_HANDOFF_CLAIM, None)
            claims[self.claim_id] = Claim(
                expires_at=time.time() + CLAIM_TTL_SECONDS,
                pid_namespace=_get_pid_namespace(),
                pid=os.getpid(),
            )
            return lease.model_copy(update={"claims": claims})

        return _update_lease(self.state, add_claim)

    def wait_for_lease(self, generation: int | None) -> Lease:
        logged_status = None
        while True:
            try:
                return self.claim_lease(generation)
            except StateLockedError as error:
                if error.status != logged_status:
                    log_message(f"{error.status} Waiting for it to finish.")
                logged_status = error.status
            time.sleep(_POLL_SECONDS)

    def withdraw_claim(self, handoff_seconds: float) -> None:
        def remove_claim(lease: Lease) -> Lease:
            if self.claim_id not in lease.claims:
                return lease
            claims = {key: claim for key, claim in lease.claims.items() if key != self.claim_id}
            if handoff_seconds:
                claims[_HANDOFF_CLAIM] = Claim(expires_at=time.time() + handoff_seconds)
            return lease.model_copy(update={"claims": claims})

        _update_lease(self.state, remove_claim)


@contextmanager
def _renew_in_background(renew_claim: Callable[[], object]) -> Iterator[None]:
    """Call `renew_claim` periodically. Its LeaseLostError is raised in the block."""
    stopped, errors = threading.Event(), list[LeaseLostError]()
    is_main_thread = threading.current_thread() is threading.main_thread()

    def renew_until_stopped() -> None:
        while not stopped.wait(_RENEWAL_SECONDS):
            try:
                renew_claim()
            except LeaseLostError as error:
                errors.append(error)
                if is_main_thread:
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
                return
            except GlioflowError, OSError:
                continue  # The state is unreachable: retry at the next interval.

    def raise_lease_error(*_: object) -> None:
        if errors and not stopped.is_set():
            raise errors[0]

    previous_handler = signal.signal(signal.SIGUSR1, raise_lease_error) if is_main_thread else None
    thread = threading.Thread(target=renew_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
        if is_main_thread:
            signal.signal(signal.SIGUSR1, previous_handler or signal.SIG_DFL)
    if errors:
        raise errors[0]


def _update_lease(state: ArtifactStore, transform: Callable[[Lease], Lease]) -> Lease:
    def parse_lease(content: bytes | None) -> Lease:
        return Lease.from_json(content, f"{state.uri}/{LEASE_KEY}") if content else Lease()

    return parse_lease(
        state.update_bytes(
            LEASE_KEY, lambda old: transform(parse_lease(old)).model_dump_json().encode()
        )
    )


@cache
def _get_pid_namespace() -> str | None:
    """Return an identifier shared by the processes that can observe each other's PIDs."""
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot_id} {Path('/proc/self/ns/pid').readlink()} {os.getuid()}"
    except OSError:
        return None
