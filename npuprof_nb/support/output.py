"""Writing a file so that it appears whole or not at all."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from npuprof_nb.errors import OptionError, WriteError
from npuprof_nb.model.arguments import as_path
from npuprof_nb.support.stages import stage

HTML_SUFFIXES = (".html", ".htm")
MARKDOWN_SUFFIX = ".md"
REPORT_SUFFIXES = (*HTML_SUFFIXES, MARKDOWN_SUFFIX)
Target = str | os.PathLike[str]


def target_path(path: Target, *suffixes: str) -> Path:
    """Return the path of a file to write, or raise OptionError.

    A name that ends in none of `suffixes` is refused, lest it be a slip that overwrites an input.
    """
    target = as_path("path", path, "the file to write")
    if os.path.isdir(target):  # noqa: PTH112 - pathlib raises an error for a name that is too long.
        raise OptionError(f"{target} is a folder. Name a file in it.")
    if suffixes and not target.name.lower().endswith(suffixes):
        allowed = ", ".join(suffixes)
        if len(suffixes) > 1:
            allowed = f"one of {allowed}"
        raise OptionError(f"The name of {target} must end in {allowed}.")
    return target


def require_writable(target: Path) -> None:
    """Raise WriteError unless the nearest folder that exists can take the file, before long work goes into it."""
    folder = next(parent for parent in target.resolve().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise WriteError(f"{target} cannot be written: {folder} is no folder that you may write to. Choose another.")


@contextmanager
def writing(target: Path) -> Iterator[Path]:
    """Yield the path of a draft to write, which then takes the target's place. Missing folders are made."""
    final = target.resolve()
    draft = final.with_name(f".npuprof-{uuid.uuid4().hex[:12]}.part")
    try:
        if final.exists() and not final.is_file():
            raise WriteError(f"{target} is a pipe or a device. Name a file.")
        if final.parent.is_file():
            raise WriteError(f"{target} cannot be written: {target.parent} is a file. Name a folder in its place.")
        final.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        with stage("Writing %r", str(target)):
            yield draft
        with draft.open("r+b") as stream:
            os.fsync(stream.fileno())
        draft.replace(final)
    except OSError as error:
        raise WriteError(
            f"{target} cannot be written: {error.strerror or error}. "
            "Choose a folder that you may write to and that has room, and close the file if it is open."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def write_page(path: Target, text: str) -> Path:
    """Write a page to a file whose name ends in ``.html``, ``.htm`` or ``.md``, and return its path."""
    target = target_path(path, *REPORT_SUFFIXES)
    with writing(target) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")
    return target


def is_markdown(path: Target) -> bool:
    """Return whether a report's name asks for Markdown and not for HTML, or raise OptionError if for neither."""
    return target_path(path, *REPORT_SUFFIXES).name.lower().endswith(MARKDOWN_SUFFIX)
