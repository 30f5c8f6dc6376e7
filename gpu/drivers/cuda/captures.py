"""Keeps the memory and programs that a caller's CUDA graph refers to alive, for just as long as that graph."""

import ctypes
from collections.abc import Iterable
from typing import Any

from gpu.drivers.cuda.loader import check, cuda

# CUDA tells of a graph's end by calling a C function on a thread of its own, even while Python shuts down. Releasing
# one of the interpreter's plain locks is such a function, and needs no GIL.
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))
_RELEASE = ctypes.cast(ctypes.pythonapi.PyThread_release_lock, ctypes.c_void_p).value
_NO_WAIT = 0


class Captures:
    def __init__(self) -> None:
        self._graphs: dict[int, tuple[int, list[Any]]] = {}  # by capture: a lock that the graph holds, and its things

    def keep(self, stream: int, things: Iterable[object]) -> None:
        api = cuda()
        info = api.cuStreamGetCaptureInfo(stream)
        check(info)
        capture, graph = int(info[2]), info[3]
        if capture not in self._graphs:
            self.forget_dead()
            lock = _new_lock()
            _acquire(lock, _NO_WAIT)
            flags = api.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
            marker = check(api.cuUserObjectCreate(lock, api.CUhostFn(_RELEASE), 1, flags))
            check(api.cuGraphRetainUserObject(graph, marker, 1, api.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE))
            self._graphs[capture] = lock, []
        self._graphs[capture][1].extend(things)

    def forget_dead(self) -> None:
        for capture, (lock, _) in list(self._graphs.items()):
            if _acquire(lock, _NO_WAIT):
                del self._graphs[capture]
                _free_lock(lock)
