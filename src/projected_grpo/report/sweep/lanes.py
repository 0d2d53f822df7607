"""Independent chains of tasks, several at a time. A small model uses two cores better in two runs than in one."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection

from projected_grpo.errors import RunError
from projected_grpo.probe.tasks import Task, run_tasks
from projected_grpo.terminal import progress, stderr


def run_lanes(lanes: Sequence[list[Task]], jobs: int) -> None:
    if jobs == 1:
        return run_tasks([task for lane in lanes for task in lane])
    import torch

    torch.cuda.empty_cache()  # what the shared stages left would be lost to the workers
    context = multiprocessing.get_context("spawn")
    lifeline, held_end = context.Pipe(duplex=False)
    start_method = multiprocessing.get_start_method()
    threads = max(1, torch.get_num_threads() // jobs)
    with ProcessPoolExecutor(jobs, context, _start_worker, (threads, lifeline, start_method)) as workers, held_end:
        finished = as_completed([workers.submit(run_tasks, lane) for lane in lanes])
        try:
            for _ in progress(lanes, "lanes"):
                next(finished).result()
        except BrokenProcessPool:
            raise RunError("a run was killed, perhaps for lack of memory; lower --jobs and rerun") from None
        workers.shutdown()


def _start_worker(threads: int, lifeline: Connection, start_method: str) -> None:
    import torch

    def end_with_parent() -> None:
        lifeline.poll(None)  # returns when the parent closes its end, fails or dies
        os._exit(1)

    torch.set_num_threads(threads)
    multiprocessing.set_start_method(start_method, force=True)  # a reward's own processes start as with one job
    stderr.is_interactive = False  # several live bars would overwrite one another
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
