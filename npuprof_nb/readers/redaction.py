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
_COMMON = {"root", "user", "admin", "host", "localhost", "true", "false", "none", "simulated", "worker", "trace"}
_USER = re.compile(r"(?i)(?:/home\d*|[/\\]Users)[/\\]+([^/\\\s\"']+)")
# The profilers name their output {host}_{pid}_{time}_ascend_pt and {host}_{pid}.{time}.pt.trace.json.
_HOST = re.compile(r"([^/\\\s]+?)_\d+(?:_\d{14,}_ascend_|\.\d{10,}\.pt\.trace)")
_TELLING_KEY = re.compile(r"(?i)host|user|node|addr|env")
_ROOT = r"(?:[A-Za-z]:[\\/]|\\\\|~?/|\.\./)"
_FRAME = re.compile(rf"(?m)^{_ROOT}.*[\\/](?=[^\\/\n]+\(\d+\): )")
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
    r"|(?<![\w:])(?:[\da-fA-F]{2}:){5}[\da-fA-F]{2}(?![\w:])"
    r"|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}\b"
    r"|(?<=://)[^\s\"']+"
    r"|(?<![\w./-])[A-Za-z][\w-]*(?:\.(?!(?:py|cc|cpp|cu|cuh|c|h|hpp):)[\w-]+)+:\d{2,5}\b"
)


def _values(content: Any, telling: bool = False) -> Iterator[str]:
    """The texts in nested metadata that stand under a telling key."""
    if isinstance(content, dict):
        for key, value in content.items():
            yield from _values(value, telling or bool(_TELLING_KEY.search(str(key))))
    elif isinstance(content, list):
        for value in content:
            yield from _values(value, telling)
    elif telling and isinstance(content, str):
        yield content


class Redactor:
    """Call it with a text. It learns names from the captures' paths and metadata, `texts` and this machine."""

    def __init__(self, infos: Sequence[Info], texts: Iterable[str]) -> None:
        self._places = sorted({str(info.path) for info in infos}, key=len, reverse=True)
        names = {socket.gethostname(), *(value for info in infos for value in _values(info.metadata))}
        with suppress(KeyError, OSError):
            names.add(getpass.getuser())
        for text in (*self._places, *names, *(str(info.metadata) for info in infos), *texts):
            names.update(_USER.findall(text), _HOST.findall(text) if "_ascend_" in text or ".pt." in text else ())
        names |= {name.partition(".")[0] for name in names if re.fullmatch(r"[\w-]+(\.[\w-]+)+", name)}
        secrets = [
            name for name in names if len(name) > 1 and name.lower() not in _COMMON and re.search(r"[^\W\d]", name)
        ]
        listed = "|".join(map(re.escape, sorted(secrets, key=len, reverse=True))) or "(?!)"
        self._secrets = re.compile(rf"(?<![A-Za-z0-9])(?:{listed})(?![A-Za-z0-9])")
        self._addresses: dict[str, int] = {}

    def __call__(self, text: str) -> str:
        for place in self._places:
            text = text.replace(place, "...")
        text = _FRAME.sub(lambda folder: _folder(folder[0]), text)
        text = _PATH.sub(lambda path: _file(path[0]), _ADDRESS.sub(self._address, text))
        return self._secrets.sub("redacted", text)

    def _address(self, found: re.Match[str]) -> str:
        """Numbered, so that names which differ only in an address stay apart."""
        try:
            if found["ip"] or found["ip6"]:
                ipaddress.ip_address(found[0])
        except ValueError:
            return found[0]
        return f"address{self._addresses.setdefault(found[0], len(self._addresses) + 1)}"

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
        """Of the metadata, only the numbers of the parallel layout stay."""
        layout = info.metadata.get("distributed_args")
        numbers = {k: v for k, v in layout.items() if isinstance(v, int)} if isinstance(layout, dict) else {}
        return replace(
            info,
            path=Path(REDACTED),
            device=info.device and self(info.device),
            versions={name: self._secrets.sub("redacted", version) for name, version in info.versions.items()},
            metadata={"distributed_args": numbers} if numbers else {},
        )


def _folder(folder: str) -> str:
    library = _LIBRARY.search(folder.replace("\\", "/"))
    return f".../{library[0] if library else ''}"


def _file(path: str) -> str:
    folder, _, name = path.replace("\\", "/").rpartition("/")
    return _folder(f"{folder}/") + name if re.search(r"\.[a-z]+\.?$", name) else "..."
