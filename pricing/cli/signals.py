"""SIGINT and SIGTERM handling with a watchdog thread.

Python runs signal handlers only between bytecodes. A compiler or solver may block for many
seconds, suppress the KeyboardInterrupt or convert it to another error, so the watchdog ends the
process after a grace period.
"""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from pricing.common.files import TEMPORARY_PATHS

GRACE_PERIOD_SECONDS = 0.7
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_CLEAR_LINE_AND_SHOW_CURSOR = "\r\x1b[K\x1b[?25h"


@contextmanager
def handle_interrupts() -> Iterator[None]:
    """After SIGINT or SIGTERM, either the block raises KeyboardInterrupt or the process exits."""
    interrupted, block_exited = threading.Event(), threading.Event()

    def raise_interrupt(*_: object) -> NoReturn:
        interrupted.set()
        sys.unraisablehook = lambda _: None
        threading.excepthook = lambda _: None
        raise KeyboardInterrupt

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, raise_interrupt)
    threading.Thread(target=_run_watchdog, args=(reader, block_exited), daemon=True).start()
    try:
        yield
    finally:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        block_exited.set()
        if interrupted.is_set():
            raise KeyboardInterrupt from None


def _run_watchdog(wakeup_socket: socket.socket, block_exited: threading.Event) -> None:
    while wakeup_socket.recv(1)[0] not in _STOP_SIGNALS:
        pass
    time.sleep(GRACE_PERIOD_SECONDS)
    try:
        from multiprocessing import active_children

        for worker in active_children():
            worker.terminate()
        for path in TEMPORARY_PATHS.copy():
            path.unlink(missing_ok=True)
        if not block_exited.is_set():
            os.write(2, f"{_CLEAR_LINE_AND_SHOW_CURSOR * os.isatty(2)}Stopped.\n".encode())
    finally:
        os._exit(130)
