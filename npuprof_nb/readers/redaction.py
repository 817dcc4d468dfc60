"""Text without host names, user names, folders, addresses and environment values."""

from __future__ import annotations

import getpass
import ipaddress
import re
import socket
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from npuprof_nb.model.columns import map_distinct, recode
from npuprof_nb.model.info import Info

REDACTED = "(redacted)"
# These names tell nothing, and removing them would spoil ordinary words.
_COMMON = {"root", "user", "admin", "host", "localhost", "true", "false", "none", "simulated", "worker", "trace"}
_USER = re.compile(r"(?i)(?:/home\d*|[/\\]Users)[/\\]+([^/\\\s\"']+)")
# The profilers name their output {host}_{pid}_{time}_ascend_pt and {host}_{pid}.{time}.pt.trace.json.
_HOST = re.compile(r"([^/\\\s]+?)_\d+(?:_\d{14,}_ascend_|\.\d{10,}\.pt\.trace)")
_DOTTED_NAME = re.compile(r"[\w-]+(\.[\w-]+)+")
_LETTER = re.compile(r"[^\W\d]")
_MATCHES_NOTHING = "(?!)"
_TELLING_KEY = re.compile(r"(?i)host|user|node|addr|env")
_ROOT = r"(?:[A-Za-z]:[\\/]|\\\\|~?/|\.\./)"
# The folder of a stack frame, as in "/home/ann/model.py(12): forward"
_FRAME = re.compile(rf"(?m)^{_ROOT}.*[\\/](?=[^\\/\n]+\(\d+\): )")
# Any path under a well-known root, and under any other root one that ends in a file's suffix
_PATH = re.compile(
    r"(?<![\w./\\>)\]-])(?:"
    r"(?:/(?:home\d*|Users|root|data\d*|mnt|media|opt|tmp|usr|var|srv|work\w*|scratch|nfs\w*|shared?)\b|[A-Za-z]:\\|~/)"
    rf"[^\s\"',;:()]*|{_ROOT}[^\s\"',;:()]*\.[a-z]{{1,7}}\b)"
)
# What tells a library's frame from the user's stays.
_LIBRARY = re.compile(
    r"(?:site|dist)-packages/.*|lib/python[\d.]+/(?!.*-packages/).*"
    r"|(?<=/)(?:torch|torch_npu|npuprof_nb|IPython|ipykernel|accelerate|deepspeed)/(?:[a-z_\d]+/)*$"
)
_ADDRESS = re.compile(
    r"(?<![\d.])(?P<ip>(?:\d{1,3}\.){3}\d{1,3})(?!\.?\d)"
    r"|(?<![\w:])(?P<ip6>[23fF][\da-fA-F]{3}(?::[\da-fA-F]{0,4}){2,7})(?![\w:])"
    r"|(?<![\w:])(?:[\da-fA-F]{2}:){5}[\da-fA-F]{2}(?![\w:])"  # A MAC address
    r"|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}\b"  # An email address
    r"|(?<=://)[^\s\"']+"  # A URL after its scheme
    r"|(?<![\w./-])[A-Za-z][\w-]*(?:\.(?!(?:py|cc|cpp|cu|cuh|c|h|hpp):)[\w-]+)+:\d{2,5}\b"  # host:port, not file:line
)


def _telling_values(content: Any, under_telling_key: bool = False) -> Iterator[str]:
    """Yield the texts in nested metadata that stand under a key such as ``host`` or ``env``, at any depth."""
    if isinstance(content, dict):
        for key, value in content.items():
            yield from _telling_values(value, under_telling_key or bool(_TELLING_KEY.search(str(key))))
    elif isinstance(content, list):
        for value in content:
            yield from _telling_values(value, under_telling_key)
    elif under_telling_key and isinstance(content, str):
        yield content


def _private_names(infos: Sequence[Info], texts: Iterable[str]) -> set[str]:
    """Return the host names, user names and environment values that this machine, the captures and `texts` show."""
    names = {socket.gethostname()}
    with suppress(KeyError, OSError):
        names.add(getpass.getuser())
    for info in infos:
        names.update(_telling_values(info.metadata))
    paths = [str(info.path) for info in infos]
    metadata = [str(info.metadata) for info in infos]
    for text in [*paths, *names, *metadata, *texts]:
        names.update(_USER.findall(text))
        if "_ascend_" in text or ".pt." in text:  # It spares most texts the slower pattern.
            names.update(_HOST.findall(text))
    without_domain = {name.partition(".")[0] for name in names if _DOTTED_NAME.fullmatch(name)}
    return {name for name in names | without_domain if _is_distinctive(name)}


def _is_distinctive(name: str) -> bool:
    return len(name) > 1 and name.lower() not in _COMMON and bool(_LETTER.search(name))


def _any_whole_word(words: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern for any of these words with no letter or digit beside it. The longest that fits wins."""
    longest_first = sorted(words, key=len, reverse=True)
    choice = "|".join(map(re.escape, longest_first)) or _MATCHES_NOTHING
    return re.compile(rf"(?<![A-Za-z0-9])(?:{choice})(?![A-Za-z0-9])")


class Redactor:
    """A function from a text to the same text without what is private.

    It learns which names to remove from the captures' paths and metadata, from `texts` and from this machine.
    """

    def __init__(self, infos: Sequence[Info], texts: Iterable[str]) -> None:
        self._places = sorted({str(info.path) for info in infos}, key=len, reverse=True)
        self._secrets = _any_whole_word(_private_names(infos, texts))
        self._addresses: dict[str, int] = {}

    def __call__(self, text: str) -> str:
        for place in self._places:
            text = text.replace(place, "...")
        text = _FRAME.sub(lambda folder: _redacted_folder(folder[0]), text)
        text = _ADDRESS.sub(self._numbered_address, text)
        text = _PATH.sub(lambda path: _redacted_path(path[0]), text)
        return self._secrets.sub("redacted", text)

    def _numbered_address(self, match: re.Match[str]) -> str:
        """Return ``address1`` or the like. It has a number so that names which differ only in an address stay apart."""
        address = match[0]
        if match["ip"] or match["ip6"]:
            try:
                ipaddress.ip_address(address)
            except ValueError:
                return address  # It only looks like one.
        number = self._addresses.setdefault(address, len(self._addresses) + 1)
        return f"address{number}"

    def table(self, table: pd.DataFrame, vocabulary: Collection[str]) -> pd.DataFrame:
        """Redact every text column but those in `vocabulary`, whose words a user's name must not be able to spoil."""
        changed = {}
        for name, column in table.items():
            if name in vocabulary or pd.api.types.is_numeric_dtype(column):
                continue
            if isinstance(column.dtype, pd.CategoricalDtype):
                changed[name] = recode(column, self)
            else:
                changed[name] = map_distinct(column, self)
        return table.assign(**changed)

    def info(self, info: Info) -> Info:
        """Return an Info without its path and with its texts redacted. Of its metadata, little stays."""
        device = info.device
        if device:
            device = self(device)
        return replace(
            info,
            path=Path(REDACTED),
            device=device,
            versions={name: self._secrets.sub("redacted", version) for name, version in info.versions.items()},
            metadata=_parallel_layout_only(info.metadata),
        )


def _parallel_layout_only(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return metadata that holds nothing but the numbers of the parallel layout."""
    layout = metadata.get("distributed_args")
    if not isinstance(layout, dict):
        return {}
    numbers = {name: value for name, value in layout.items() if isinstance(value, int)}
    if not numbers:
        return {}
    return {"distributed_args": numbers}


def _redacted_folder(folder: str) -> str:
    """Return ``.../``, followed by the part of the folder that names a library, if any."""
    if library := _LIBRARY.search(folder.replace("\\", "/")):
        return f".../{library[0]}"
    return ".../"


def _redacted_path(path: str) -> str:
    """Return a file's name after its redacted folder, or ``...`` for a path that has no suffix."""
    folder, _, name = path.replace("\\", "/").rpartition("/")
    if re.search(r"\.[a-z]+\.?$", name):
        return _redacted_folder(f"{folder}/") + name
    return "..."
