"""Which files of a folder have changed, as Linux reports it, so that the others need not be looked at.

The kernel queues each report before the write returns, so none is late. Where some may be missing, there is no watch.
"""

import os
import struct
import sys
import weakref
from contextlib import suppress

# inotify's IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, IN_MOVED_*, IN_CREATE, IN_DELETE, IN_DELETE_SELF and IN_MOVE_SELF.
_EVENTS = 0xFCE
_HEAD = struct.Struct("12xI")  # it ends with the length of the name that follows
# Any other kind may be written to by another machine, or by the host of a container.
_LOCAL = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay")


class FolderWatch:
    def __init__(self, path: str, descriptor: int) -> None:
        self._path, self._descriptor = path, descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False
        self._identity = _identity(path)

    def changed(self) -> set[str] | None:
        """The names that were touched since the last time. None if that is not known, and then the watch is over."""
        names = set()
        try:
            if _identity(self._path) != self._identity:
                return None
            while events := os.read(self._descriptor, 65536):
                end = 0
                while end < len(events):
                    start = end + _HEAD.size
                    end = start + _HEAD.unpack_from(events, end)[0]
                    if start == end:  # about the folder itself, or the queue has overflowed
                        return None
                    names.add(os.fsdecode(events[start:end].rstrip(b"\0")))
        except BlockingIOError:
            return names
        except OSError:
            pass
        return None


def _identity(path: str) -> tuple[int, int, int]:
    """With the process, since a forked child would take its parent's reports."""
    status = os.stat(path)
    return os.getpid(), status.st_dev, status.st_ino


def _is_local(path: str) -> bool:
    device = os.stat(path).st_dev
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        own = [line for line in mounts if line.split()[2] == f"{os.major(device)}:{os.minor(device)}"]
    return bool(own) and all(line.partition(" - ")[2].split()[0] in _LOCAL for line in own)


def watch(path: str) -> FolderWatch | None:
    with suppress(OSError, ImportError, AttributeError, IndexError):
        if sys.platform == "linux" and _is_local(path):
            import ctypes

            libc = ctypes.CDLL(None)
            if (descriptor := libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) >= 0:
                made = FolderWatch(path, descriptor)
                return made if libc.inotify_add_watch(descriptor, os.fsencode(path), _EVENTS) >= 0 else None
    return None
