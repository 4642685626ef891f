"""Reading, locking and replacing files."""

import hashlib
import os
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from msgspec import Struct

from .. import limits
from ..errors import CassetteError


class Stamp(Struct, frozen=True, gc=False):
    """What tells one version of a file or folder from the next."""

    modified_ns: int
    changed_ns: int
    size: int
    inode: int

    def is_settled(self) -> bool:
        """Whether any later edit is sure to give another stamp.

        Timestamps tick: every few milliseconds, or every two seconds where they are whole.
        """
        tick_ns = 50_000_000 if self.modified_ns % 10**9 else 2_100_000_000
        return time.time_ns() - max(self.modified_ns, self.changed_ns) > tick_ns


@contextmanager
def naming(path: str | os.PathLike[str], action: str = "read") -> Iterator[None]:
    """Turns a failure into a `CassetteError` that starts with the path."""
    try:
        yield
    except CassetteError as error:
        raise type(error)(f"{os.fspath(path)}: {error}") from None
    except OSError as error:
        raise CassetteError(f"{os.fspath(path)}: cannot {action} it: {error.strerror or error}") from None


def check_size(size: int) -> None:
    """For reading and for writing, so that we never save what we cannot read again."""
    if size > limits.FILE_BYTES:
        raise CassetteError(f"its size is past the limit of {limits.FILE_BYTES // limits.MIB} MiB")


def read_bytes(path: str) -> bytes:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise CassetteError("it is not a regular file")
    check_size(status.st_size)
    with open(path, "rb", buffering=0) as file:
        return file.read()


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()[:10]


def write_new(path: str, data: bytes, *, like: str) -> None:
    """Writes a file that is to replace `like`, with its permissions."""
    check_size(len(data))
    with suppress(FileNotFoundError):
        os.unlink(path)
    with open(path, "xb") as file:
        with suppress(FileNotFoundError):
            os.chmod(path, stat.S_IMODE(os.stat(like).st_mode))
        file.write(data)


def beside(path: str, suffix: str) -> str:
    """The name of a hidden file that belongs to this one."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".llmcassette-{short_hash(name)}.{suffix}")


def stamp_of(path: str) -> Stamp:
    """Of what a link leads to."""
    status = os.stat(path)
    return Stamp(
        modified_ns=status.st_mtime_ns, changed_ns=status.st_ctime_ns, size=status.st_size, inode=status.st_ino
    )


def write_atomically(path: str, data: bytes) -> None:
    """The caller holds the lock, so one name beside the file will do, and a killed save's leftover is reused."""
    target = os.path.realpath(path)
    temporary = beside(target, "tmp")
    try:
        write_new(temporary, data, like=target)
        sync(temporary)
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


def remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def locked(folder: str, *, shared: bool = False) -> Iterator[None]:
    """Locks the folder itself, which needs no file. Where that cannot be done, a file outside the tree stands in."""
    with ExitStack() as stack:
        if sys.platform == "win32":
            from filelock import FileLock

            stack.enter_context(FileLock(_lock_file(folder)))
        else:
            import fcntl

            def lock(path: str, flags: int) -> None:
                descriptor = os.open(path, flags, 0o666)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked child would keep it otherwise

            try:
                lock(folder, os.O_RDONLY)
            except OSError:  # NFS locks only what is open for writing
                lock(_lock_file(folder), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW)
        yield


def _lock_file(folder: str) -> str:
    return os.path.join(tempfile.gettempdir(), f"llmcassette-{short_hash(os.path.realpath(folder))}.lock")
