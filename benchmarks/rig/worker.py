"""A generator function, run in a process of its own."""

import multiprocessing
import time

import psutil


class Worker:
    """It yields when it is ready, is sent the `time.monotonic()` at which to start, and yields its result."""

    def __init__(self, job, *args):
        context = multiprocessing.get_context("spawn")
        self.name = getattr(job, "func", job).__name__
        self._pipe, theirs = context.Pipe()
        self._child = context.Process(target=_drive, args=(theirs, job, args), daemon=True)
        self._child.start()
        theirs.close()
        self.process = psutil.Process(self._child.pid)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._child.kill()
        self._child.join()
        self._pipe.close()

    def start(self, start_s):
        self._pipe.send(start_s)

    def has_answer(self):
        return self._pipe.poll()

    def answer(self, timeout_s=60):
        if not self._pipe.poll(timeout_s):
            raise TimeoutError(f"{self.name} gave no answer in {timeout_s:.0f} s")
        return self._pipe.recv()


def _drive(pipe, job, args):
    steps = job(*args)
    pipe.send(next(steps))
    start_s = pipe.recv()
    sleep_until(start_s)
    pipe.send(steps.send(start_s))
    pipe.poll(None)  # stay, with sockets open, until the measuring is over


def sleep_until(monotonic_s):
    time.sleep(max(monotonic_s - time.monotonic(), 0))
