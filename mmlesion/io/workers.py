"""Process pools for work that holds the GIL and so does not benefit from threads."""

import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor


def create_worker_pool(max_workers: int) -> Executor:
    """Create a pool of up to ``max_workers`` forked processes, which need no imports.

    Forking is safe only on Linux, so other platforms get one thread.
    """
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return ThreadPoolExecutor(1)
    worker_count = max(1, min(max_workers, len(os.sched_getaffinity(0))))
    return ProcessPoolExecutor(worker_count, multiprocessing.get_context("fork"), _init_worker)


def _init_worker() -> None:
    """Ignore SIGINT and exit with the parent, since an orphan would keep the directory lock."""

    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
