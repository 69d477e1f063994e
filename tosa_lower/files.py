"""Reading the user's files, and writing ours whole or not at all."""

import os
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path

from tosa_lower.errors import FileError, UsageError

PathLike = str | os.PathLike[str]
MAX_FILE_BYTES = 2**31 - 1
"""The most that a protobuf or a flatbuffer can address."""


def read(path: PathLike) -> bytes:
    try:
        with Path(path).open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise FileError(f"{path}: the file is over the limit of 2 GiB")
            data = file.read()
    except OSError as error:
        raise FileError(f"{path}: cannot read it: {error.strerror}") from error
    if not data:
        raise FileError(f"{path}: the file is empty")
    if data.startswith(b"version https://git-lfs"):
        raise FileError(f"{path}: this is a Git LFS pointer, not the file. Run `git lfs pull`")
    return data


def write(contents: Mapping[Path, bytes]) -> None:
    """Replace no file until all of them are safely on disk."""
    drafts = {path: path.parent / f".{secrets.token_hex(8)}.part" for path in contents}
    try:
        for path, draft in drafts.items():
            if path.is_dir():
                raise FileError(f"{path}: cannot write it: it is a folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(contents[path])
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise FileError(f"{path}: cannot write it: {error.strerror}") from error
    finally:
        for draft in drafts.values():
            if os.path.lexists(draft):
                draft.unlink()


def require_spared(read: Mapping[str, PathLike | None], written: Iterable[Path | None]) -> None:
    """`read` names what each of the user's files is."""
    outputs = {path.resolve() for path in written if path}
    for what, path in read.items():
        if path and Path(path).resolve() in outputs:
            raise UsageError(f"{path}: this would replace the {what}. Choose another name")
