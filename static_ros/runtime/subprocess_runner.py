"""Runs a function in a subprocess, so that its memory is returned to the operating system.

`multiprocessing` is unsuitable: it runs the user's script again in the child, or forks a process that has threads.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from itertools import count
from select import select
from threading import Thread
from typing import Any, TypeVar

from static_ros.errors import StaticRosError
from static_ros.runtime.backend import BackendError, UnavailableError

Result = TypeVar("Result")
REPORT_PERIOD_S = 15
_BOOTSTRAP_CODE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve_request; serve_request()"


def run_in_subprocess(
    function: Callable[..., Result], *arguments: Any, report_wait: Callable[[int], None] = lambda elapsed_s: None
) -> Result:
    """Re-raises a StaticRosError or OSError from `function`. Any other failure becomes a BackendError.

    `report_wait` is called every REPORT_PERIOD_S with the elapsed seconds.
    """
    command = [sys.executable, "-c", _BOOTSTRAP_CODE, *sys.path]
    # A new session does not receive SIGINT. The subprocess exits with its parent, without a second traceback.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdin and process.stdout
        pickle.dump((function, arguments), process.stdin)
        process.stdin.flush()
        for elapsed_s in count(REPORT_PERIOD_S, REPORT_PERIOD_S):
            if select([process.stdout], [], [], REPORT_PERIOD_S)[0]:
                break
            report_wait(elapsed_s)
        reply = process.stdout.read()
    subject = f"the process that ran {function.__name__}"
    if process.returncode == -signal.SIGKILL:
        raise UnavailableError(f"{subject} was killed, perhaps for lack of memory")
    if not reply:
        raise BackendError(f"{subject} failed with status {process.returncode}; its log above says why")
    result, error = pickle.loads(reply)
    if error:
        raise error
    return result


def serve_request() -> None:
    reply_file = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Native libraries log to file descriptor 1.
    function, arguments = pickle.load(sys.stdin.buffer)
    Thread(target=_exit_with_parent, daemon=True).start()
    try:
        pickle.dump((function(*arguments), None), reply_file)
    except (StaticRosError, OSError) as error:
        pickle.dump((None, error), reply_file)
    reply_file.flush()
    sys.stdout.flush()
    os._exit(0)  # Unloading torch would take a second.


def _exit_with_parent() -> None:
    """An orphan process would keep writing into a cache entry whose lock has been released."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
