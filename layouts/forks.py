"""Locks that survive a fork. A child has only the thread that forked, so a lock that another held would stay held."""

import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any

_PACKAGES = ("layouts", "opspec", "refimpl", "samebits")

at_fork: Callable[..., None] = getattr(os, "register_at_fork", lambda **_: None)  # Windows has no fork


def hold_across_forks(lock: AbstractContextManager[Any]) -> None:
    """A fork waits for this lock, since what it guards cannot be left half done. The last one named is taken first."""
    release = partial(lock.__exit__, None, None, None)
    at_fork(before=lock.__enter__, after_in_parent=release, after_in_child=release)


class ForkSafeOwner:
    """Has a `lock` that is free in a child. What it guards must be usable wherever its holder is cut off."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        _owners.add(self)


_owners: weakref.WeakSet[ForkSafeOwner] = weakref.WeakSet()


def _renew_locks() -> None:
    for owner in _owners:
        owner.lock = threading.RLock()
    if sys.version_info < (3, 12):  # each cached_property has a lock, which all instances share
        modules = [module for name, module in sys.modules.items() if name.partition(".")[0] in _PACKAGES]
        classes = {each for module in modules for each in vars(module).values() if isinstance(each, type)}
        for member in (member for each in classes for member in vars(each).values()):
            if isinstance(member, cached_property):
                vars(member)["lock"] = threading.RLock()


at_fork(after_in_child=_renew_locks)
