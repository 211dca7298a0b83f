"""numba's decorators with the project's options, and the disk cache of compiled kernels."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.extending import register_jitable

from distmcmc.kernels.target import IS_CUDA

# No kernel allocates, so reference counting (_nrt) would only add atomic operations.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_numba_config: Any = numba.config  # Its attributes are created at run time.


def jit_function[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make a function callable from kernels. Calls from Python still run the interpreted code."""
    register_jitable(**_OPTIONS)(function)
    return function


def jit_inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Like `jit_function`, but always inlined by LLVM: for the bodies of inner loops."""
    register_jitable(forceinline=True, **_OPTIONS)(function)
    return function


def jit_inline_view[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Inline a function that returns an array view, which numba allows only in the caller."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def compute_source_digest(package_directory: Path) -> str:
    """Hash the path and the content of every Python file in a package and its subpackages."""
    digest = hashlib.sha256()
    for source in sorted(package_directory.rglob("*.py")):
        digest.update(source.relative_to(package_directory).as_posix().encode())
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _get_configured_cache_root() -> Path:
    return Path(_numba_config.CACHE_DIR or platformdirs.user_cache_dir("distmcmc"))


def _create_temporary_cache_root() -> Path:
    """Create this user's directory in TMPDIR. numba unpickles its cache, so it must be private."""
    user_id = os.getuid() if hasattr(os, "getuid") else None  # On Windows, TMPDIR is the user's.
    root = Path(tempfile.gettempdir(), f"distmcmc-kernels-{user_id or 0}")
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    is_private = status.st_uid == user_id and stat.S_IMODE(status.st_mode) & 0o077 == 0
    if user_id is not None and not (is_private and stat.S_ISDIR(status.st_mode)):
        raise PermissionError(f"{root} is not a private directory of user {user_id}.")
    return root


def _find_cache_directory() -> Path | None:
    """Return a writable directory for compiled kernels, or None if there is none.

    Its name is the digest of all kernel sources: numba itself checks only a kernel's own file, and
    not the functions and constants that the kernel inlines.
    """
    digest = compute_source_digest(Path(__file__).parent)
    for get_root in _get_configured_cache_root, _create_temporary_cache_root:
        with suppress(OSError, RuntimeError):  # The latter if there is no home directory.
            directory = get_root() / digest
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            return directory
    return None


CACHE_DIRECTORY = _find_cache_directory()


def jit_kernel[**P, R](function: Callable[P, R], **options: object) -> Callable[P, R]:
    """Compile a function that Python calls, and cache it on disk. `options` are numba's."""
    previous_directory = _numba_config.CACHE_DIR
    _numba_config.CACHE_DIR = str(CACHE_DIRECTORY)
    all_options = _OPTIONS.copy()
    all_options.update(options, cache=CACHE_DIRECTORY is not None and not IS_CUDA)
    try:
        return numba.njit(**all_options)(function)
    finally:
        _numba_config.CACHE_DIR = previous_directory


def compile_entry_point(
    kernel: Callable[..., None], arguments: tuple[object, ...]
) -> Callable[..., None]:
    """Specialize a `jit_kernel` for the types of `arguments`.

    The entry point checks no types, which saves 3 µs a call.
    """
    signature = tuple(numba.typeof(argument) for argument in arguments)
    entry_point: Callable[..., None] = kernel.compile(signature)  # type: ignore[attr-defined]
    return entry_point
