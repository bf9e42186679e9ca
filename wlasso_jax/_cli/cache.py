"""The command keeps what it compiles, so that only its first run at a size waits for that."""

import contextlib
import os
import platform
import warnings
from pathlib import Path

import jax

_MOST_BYTES = 2**30


def _is_private(folder: Path) -> bool:
    """Whoever can write to the cache can run code as this user."""
    found = folder.stat()
    return not hasattr(os, "getuid") or (found.st_uid == os.getuid() and not found.st_mode & 0o022)


def _trim(folder: Path) -> None:
    """Remove the oldest programs beyond the limit."""
    total = 0
    for file in sorted(os.scandir(folder), key=lambda file: -file.stat().st_mtime):
        if (total := total + file.stat().st_size) > _MOST_BYTES:
            Path(file).unlink()


def private_folder() -> Path | None:
    """This machine's folder in the user's cache, or None if it cannot be used safely."""
    from platformdirs import user_cache_path

    # Code that is compiled for one processor may not run on another that shares the home folder.
    folder = user_cache_path("wlasso-jax") / platform.node()
    with contextlib.suppress(OSError):
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        if _is_private(folder) and _is_private(folder.parent):
            _trim(folder)
            return folder
    return None


def keep_compiled_code() -> None:
    """A folder that JAX has already been given is left as it is."""
    if jax.config.values["jax_compilation_cache_dir"] is None and (folder := private_folder()):
        # An entry that another run is still writing, or that found no room, is compiled again.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
