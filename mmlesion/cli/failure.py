"""Error reporting: one message and one exit status, for any number of ranks."""

import json
import logging
import multiprocessing
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NoReturn

from mmlesion.errors import InputError

_FAILURE_KEY = "mmlesion/failure"
_POLL_INTERVAL_SECONDS = 0.2
_SHUTDOWN_TIMEOUT_SECONDS = 5
_RENDEZVOUS_TIMEOUT = timedelta(seconds=60)
_SHOW_CURSOR = "\x1b[?25h"

_exit_lock = threading.Lock()


def is_input_error(error: BaseException) -> bool:
    """Return whether to omit the traceback of ``error``. ``MMLESION_DEBUG`` always shows it."""
    return isinstance(error, InputError | OSError) and not os.environ.get("MMLESION_DEBUG")


def mask_message(message: str, arguments: Sequence[str]) -> str:
    """Mask patient names in ``message``, in paths that derive from the command's ``arguments``."""
    from mmlesion.io.images.patient_names import mask_quoted_paths

    paths = (argument.rpartition("=")[2] for argument in arguments)
    return mask_quoted_paths(message, filter(os.path.exists, paths))


@contextmanager
def mask_warnings(arguments: Sequence[str]) -> Iterator[None]:
    """Apply :func:`mask_message` to the package's warnings."""

    def mask_record(record: logging.LogRecord) -> bool:
        record.msg, record.args = mask_message(record.getMessage(), arguments), None
        return True

    (logger := logging.getLogger("mmlesion")).addFilter(mask_record)
    try:
        yield
    finally:
        logger.removeFilter(mask_record)


def describe_error(error: BaseException, arguments: Sequence[str]) -> tuple[str, int]:
    """Return the message and exit status for ``error``, given the command's ``arguments``."""
    if isinstance(error, KeyboardInterrupt):
        return "", 130
    if not is_input_error(error):
        return "".join(traceback.format_exception(error)), 1
    # An error from a data loader worker has the worker's traceback in its message.
    message = str(error).rpartition(f"{InputError.__name__}: ")[2].strip()
    return f"mmlesion: error: {mask_message(message, arguments)}\n", 2


@contextmanager
def propagate_rank_failure(launcher: str, arguments: Sequence[str]) -> Iterator[None]:
    """Run a block as one rank of a job. If it fails on any rank, all ranks exit immediately.

    The other ranks would block forever in a collective operation. A thread on each rank therefore
    polls the job's store for the first failure, and exits the process without destroying the
    process group, since NCCL would wait there for the failed rank.
    """
    from mmlesion.engine import distributed

    finished = threading.Event()
    watcher = threading.Thread(target=_poll_for_failure, args=(finished,), daemon=True)
    watcher.start()
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        with suppress(InputError, RuntimeError, ValueError):
            # An invalid config raises before the rendezvous.
            distributed.init_store(launcher, timeout=_RENDEZVOUS_TIMEOUT)
        if distributed.get_job_store() is not None and _get_world_size() > 1:
            _exit_all_ranks(distributed.get_job_store(), describe_error(error, arguments))
        distributed.destroy_process_group(after_failure=True)
        raise
    else:
        distributed.destroy_process_group()
    finally:
        finished.set()
        watcher.join()


def _get_world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def _poll_for_failure(finished: threading.Event) -> None:
    from mmlesion.engine import distributed

    store = None
    with suppress(RuntimeError):  # the store closes when its host process exits
        while not finished.wait(_POLL_INTERVAL_SECONDS):
            if (
                store is None
                and _get_world_size() > 1
                and (job_store := distributed.get_job_store()) is not None
            ):
                store = job_store.clone()  # the main thread may block the first connection
            if store is not None and store.check([_FAILURE_KEY]):
                _exit_all_ranks(store, json.loads(store.get(_FAILURE_KEY)))


def _exit_all_ranks(store: Any, failure: tuple[str, int]) -> NoReturn:
    _exit_lock.acquire()  # never released: either the main thread or the watcher proceeds
    message, status = failure
    should_print = True
    with suppress(RuntimeError):  # without the store, each rank prints its message
        message, status = json.loads(store.compare_set(_FAILURE_KEY, "", json.dumps(failure)))
        # Under torchrun each node has a separate terminal. Slurm and MPI merge them.
        terminal = os.environ.get("GROUP_RANK", "0")
        should_print = store.add(f"{_FAILURE_KEY}/terminal/{terminal}", 1) == 1
    with suppress(OSError):
        if should_print:
            cursor = _SHOW_CURSOR if sys.stderr.isatty() else ""
            os.write(2, (cursor + message).encode(errors="replace"))
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # torch would now log each lost connection
    # A launcher kills all ranks when the first exits, and the store closes with its host.
    with suppress(RuntimeError):
        store.add(f"{_FAILURE_KEY}/told", 1)
        deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
        while (
            store.add(f"{_FAILURE_KEY}/told", 0) < _get_world_size() and time.monotonic() < deadline
        ):
            time.sleep(_POLL_INTERVAL_SECONDS / 4)
    for worker in multiprocessing.active_children():
        worker.kill()
    os._exit(status)
