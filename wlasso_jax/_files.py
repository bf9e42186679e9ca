"""Files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(*paths: Path) -> Iterator[list[Path]]:
    """Temporary paths to write, which take the place of `paths` only once all are complete."""
    drafts = [path.with_name(f".{uuid.uuid4().hex}.part") for path in paths]
    try:
        yield drafts
        for draft in drafts:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        for draft, path in zip(drafts, paths, strict=True):
            draft.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(
            error.errno, f"Could not write {paths[0]}: {os.strerror(error.errno)}"
        ) from None
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)
