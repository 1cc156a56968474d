"""Replaces a built folder as a whole, so that a failed build leaves the earlier one as it was."""

import contextlib
import fcntl
import os
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path

from ..compiler.errors import CompileError
from ..runtime.library import RunError
from ..tasks.folder import MANIFEST, BuiltFolder, is_built


def _check_is_replaceable(destination: Path) -> None:
    """Only files that a build wrote may go."""
    if not destination.exists():
        return
    if not destination.is_dir():
        raise CompileError(f"{destination} is a file; name a folder")
    if destination.is_mount() or Path.cwd().is_relative_to(destination):
        raise CompileError(f"{destination} is in use and cannot be replaced; name a folder in it")
    own = set()
    if is_built(destination):
        try:
            own = {MANIFEST, *BuiltFolder.read(destination).files}
        except RunError as error:
            raise CompileError(f"{error}, after you have removed the folder") from None
    for path in destination.rglob("*"):
        if str(path.relative_to(destination)) not in own and (path.is_symlink() or path.is_file()):
            raise CompileError(
                f"{destination} holds {path.relative_to(destination)}, which no build wrote; "
                "move that away, or name another folder"
            )


@contextlib.contextmanager
def _hold(workspace: Path) -> Iterator[None]:
    """Makes a private folder, or waits for the build that has it. It is removed at the end."""
    while True:
        workspace.mkdir(mode=0o700, exist_ok=True)
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as stack:
            descriptor = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, descriptor)
            if os.fstat(descriptor).st_uid != os.geteuid():
                raise CompileError(f"{workspace} belongs to another user; name another folder")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # The build that had the lock may have removed the folder.
            if os.path.samestat(os.fstat(descriptor), workspace.lstat()):
                held = stack.pop_all()
                break
    with held:
        try:
            yield
        finally:
            shutil.rmtree(workspace, ignore_errors=True)


def _swap(new: Path, destination: Path, old: Path) -> None:
    """No signal may come between the two renames."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
    try:
        if destination.exists():
            shutil.copymode(destination, new)
            destination.rename(old)
        new.rename(destination)
    finally:
        _restore(destination, old)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _restore(destination: Path, old: Path) -> None:
    if old.is_dir() and not destination.exists():
        old.rename(destination)


@contextlib.contextmanager
def stage(destination: Path, *, is_own: bool = False) -> Iterator[tuple[Path, Path]]:
    """Gives two empty folders. The first replaces `destination`, if it then has a manifest.

    Builds of one destination take turns. Each clears what a killed one has left. With
    `is_own`, as in the cache, the destination is replaced whatever it holds.
    """
    destination = destination.resolve()
    if not is_own:
        _check_is_replaceable(destination)
    destination.parent.mkdir(parents=True, exist_ok=True)
    workspace = destination.with_name(f".{destination.name}.unfinished")
    new, scratch, old = (workspace / name for name in ("new", "scratch", "old"))
    with _hold(workspace):
        _restore(destination, old)
        for folder in new, scratch, old:
            shutil.rmtree(folder, ignore_errors=True)
        new.mkdir()
        scratch.mkdir()
        yield new, scratch
        if is_built(new):
            if not is_own:
                _check_is_replaceable(destination)
            _swap(new, destination, old)
