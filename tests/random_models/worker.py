"""A process that a timeout terminates, because Python cannot interrupt compiled code."""

import signal
from contextlib import contextmanager
from multiprocessing import get_context

from numba.core import event


class CompilationListener(event.Listener):
    """Pause the CPU timer while Numba holds its compiler lock, which is reentrant."""

    def __init__(self):
        self.remaining_seconds = []

    def on_start(self, _):
        self.remaining_seconds.append(signal.setitimer(signal.ITIMER_PROF, 0)[0])

    def on_end(self, _):
        signal.setitimer(signal.ITIMER_PROF, self.remaining_seconds.pop())


@contextmanager
def limit_cpu_time(seconds):
    """Terminate this process after `seconds` of CPU time, not counting compilation. 0 sets no limit.

    Unlike elapsed time, that depends neither on the machine's load nor on Numba's cache.
    """
    with event.install_listener("numba:compiler_lock", CompilationListener()):
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)


def serve_calls(connection):
    while True:
        function, arguments = connection.recv()
        connection.send(function(*arguments))


class Worker:
    """Runs functions in another process, which is replaced if it terminates."""

    def __init__(self):
        self.start()

    def start(self):
        context = get_context("spawn")
        self.connection, remote = context.Pipe()
        self.process = context.Process(target=serve_calls, args=[remote], daemon=True)
        self.process.start()
        remote.close()

    def stop(self):
        self.process.kill()
        self.process.join()

    def call(self, function, *arguments):
        """Raise TimeoutError if `limit_cpu_time` terminates the process, or else ChildProcessError."""
        self.connection.send((function, arguments))
        try:
            return self.connection.recv()
        except EOFError:
            self.process.join()
            exit_code = self.process.exitcode
            self.start()
            if exit_code == -signal.SIGPROF:
                raise TimeoutError from None
            raise ChildProcessError(f"The worker exited with code {exit_code}.") from None
