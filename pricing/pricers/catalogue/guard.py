"""Serializes the calls of a process's threads, and keeps its connection out of forked children."""

import os
import threading
from contextlib import ExitStack
from weakref import WeakSet

from pricing.pricers.catalogue.replica import STALE, Replica
from pricing.storage.base import StorageError


class ReplicaGuard:
    """A reentrant lock around the use of `replica` and its store."""

    def __init__(self, replica: Replica) -> None:
        self._replica, self._lock = replica, threading.RLock()
        _GUARDS.add(self)

    def __enter__(self) -> Replica:
        self._lock.acquire()
        return self._replica

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, StorageError):  # The next connection may reach a restored backup.
            self._replica.version = STALE
        self._lock.release()


def _close_before_fork() -> None:
    """Close every connection: sharing one with a child process can corrupt the database."""
    for guard in list(_GUARDS):
        _GUARDS_HELD_FOR_FORK.enter_context(guard).store.close()


def _release_after_fork() -> None:
    _GUARDS_HELD_FOR_FORK.pop_all().close()


_GUARDS: WeakSet[ReplicaGuard] = WeakSet()
_GUARDS_HELD_FOR_FORK = ExitStack()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_before_fork,
        after_in_parent=_release_after_fork,
        after_in_child=_release_after_fork,
    )
