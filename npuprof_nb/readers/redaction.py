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
_COMMON = {
    *("root", "user", "admin", "host", "localhost", "true", "false", "none", "simulated", "worker", "trace"),
    *("default", "public", "shared"),
}
# Chinese has no spaces, so its punctuation, or its characters, may stand right beside what is private.
_CHINESE = r"\u4e00-\u9fff"
_CHINESE_STOPS = r"\u3001\u3002\uff01\uff0c\uff1a\uff1b\uff1f"  # Commas, full stop, colon and the like
_CHINESE_RUN = re.compile(rf"[{_CHINESE}\u2018-\u201d\u3000-\u303f\uff00-\uff65]+")
# The name in a home folder. It can have spaces only where a separator shows its end.
_USER = re.compile(
    r"(?i)(?:[/\\](?:homes?\d*|users)[/\\]+|(?<![!-~])~(?=\w+[/\\]))"
    rf"(\w+(?: \w+){{1,2}}(?=[/\\])|[^/\\\s\"',;:(){_CHINESE_STOPS}]+)"
)
# The profilers name their output {host}_{pid}_{time}_ascend_pt and {host}_{pid}.{time}.pt.trace.json.
_HOST = re.compile(rf"([^/\\\s{_CHINESE_STOPS}]+?)_\d+(?:_\d{{14,}}_ascend_|\.\d{{10,}}\.pt\.trace)")
_DOTTED_NAME = re.compile(r"[\w-]+(\.[\w-]+)+")
_LETTER = re.compile(r"[^\W\d]")
_MATCHES_NOTHING = "(?!)"
_NAMING_KEY = re.compile(r"(?i)host|user|node|addr|logname")
_ENVIRONMENT_KEY = re.compile(r"(?i)env")

# A path is known by how it starts, whatever its first folder is called: C:\, \\server, /, ~ann/ or ../
_ROOT = r"(?:[A-Za-z]:[\\/]+|\\\\+(?:[?.]\\+(?:[A-Za-z]:\\+)?)?|(?:~[\w.-]*|\.\.)[\\/]+|/+)"
# The folder of a stack frame, as in "/home/ann/model.py(12): forward"
_FRAME = re.compile(rf"(?m)^{_ROOT}(?:.*[\\/])?(?=[^\\/\n]+\(\d+\): )")
# Of a path, only a name with one of these endings stays. Any other last part, such as ann.lee, may be a folder.
_FILE_SUFFIX = (
    r"\.(?i:py[cix]?|ipynb|c|cc|cpp|cuh?|h|hpp|so|o|sh|jsonl?|csv|xlsx|db|sqlite|npuprof|txt|log|ya?ml|toml|html|"
    r"gz|tgz|zip|tar|pth?|ckpt|bin|safetensors|onnx|om|np[yz]|pkl|pickle|parquet|h5|jpe?g|png)"
)
# A folder's name may hold spaces and brackets. It does not begin with a file's name, or end where a path may start.
_FOLDER = rf"""(?![^\\/\s]*{_FILE_SUFFIX}(?![\w.\\/-]))[^\\/\n"<>|;]*[^\\/\s"<>|;,:=(\['][\\/]+"""
_WORD = rf"""[^\\/\s"'<>|,;:()\[\]{_CHINESE_STOPS}]"""
# The last part is a file's name, or runs to a closing quote, or is a word and any further ones in capitals.
_LAST_PART = (
    rf"{_WORD}*{_FILE_SUFFIX}(?![\w-]|\.\w)"
    rf"""|[^\\/\n"']*(?=["'](?!\w))"""
    rf"|{_WORD}*(?: [A-Z]{_WORD}*)*"
)
# A slash within a name, as in Transformer/Linear, starts no path. Chinese has no spaces to set one off.
_PATH_START = rf"(?:(?<![\w./\\>)\]}}-])|(?<=[{_CHINESE}])(?=/[a-z]|/Users/|/Volumes/|[A-Za-z]:|~|\.\.|\\\\))"
_REDACTED_URL = rf"//address\d+(?![^\s\"'{_CHINESE_STOPS}])"
_PATH = re.compile(rf"{_PATH_START}(?!{_REDACTED_URL}){_ROOT}(?=[\w.$@~])(?:{_FOLDER})*(?:{_LAST_PART})")
# ONNX names a node like a path, by its modules and then its operator: /model/layer1/Conv_1
_ONNX_NODE = re.compile(
    r"(?!/(?i:homes?\d*|users)/)(?:/[\w.]+)*/(?:Add|And|ArgM(?:ax|in)|(?:Global)?(?:Average|Max)Pool|Cast|Clip|Concat|"
    r"(?:Batch|Group|Instance|Layer)Normalization|Constant(?:OfShape)?|Conv(?:Transpose)?|Cos|CumSum|Div|Einsum|Equal|"
    r"Erf|Exp|Expand|Flatten|Floor|Gather(?:Elements|ND)?|Gelu|Gemm|Greater|GridSample|GRU|HardS(?:igmoid|wish)|"
    r"Identity|Less|Log|LogSoftmax|LSTM|MatMul|Mod|Mul|Neg|NonZero|Not|Pad|Pow|Range|Reduce[A-Z]\w*|(?:Leaky|P)?Relu|"
    r"Reshape|Resize|Scatter(?:Elements|ND)|Shape|Sigmoid|Sin|Slice|Softmax|Softplus|Split|Sqrt|Squeeze|Sub|Tanh|Tile|"
    r"TopK|Transpose|Trilu|Unsqueeze|Where)(?:_\d+)*(?:_output_\w+)?"
)
# What tells a library's frame from the user's stays: its path in an installed package, or else the library's name.
_INSTALLED = re.compile(r"(?i)(?:site|dist)-packages/.*|lib/python[\d.]+/(?!.*-packages/).*")
_LIBRARY = re.compile(
    r"(?<=/)((?:torch|torch_npu|npuprof_nb|IPython|ipykernel|accelerate|deepspeed)/)((?:[a-z_\d]+/)*)$"
)
# Any other folder under such a name may be a user's own.
_LIBRARY_FOLDERS = re.compile(
    r"(?:_\w+|amp|autograd|capture|comm|core|cuda|distributed|fx|integrations|magics|nn|npu|ops|optim|profiler|runtime|"
    r"utils)/.*"
)
_ADDRESS = re.compile(
    r"(?<![\d.])(?P<ip>(?:\d{1,3}\.){3}\d{1,3})(?!\.?\d)"
    r"|(?a:(?<![\w:])(?P<ip6>[23fF][\da-fA-F]{3}(?::[\da-fA-F]{0,4}){2,7})(?![\w:]))"
    r"|(?a:(?<![\w:])(?:[\da-fA-F]{2}:){5}[\da-fA-F]{2}(?![\w:]))"  # A MAC address
    r"|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}(?a:\b)"  # An email address
    rf"|(?<=://)(?:[^\s\"']*(?=/))?[^\s\"'{_CHINESE_STOPS}]+"  # A URL after its scheme
    # host:port, but not file:line
    r"|(?a:(?<![\w./-]))[A-Za-z][\w-]*(?:\.(?!(?:py|cc|cpp|cu|cuh|c|h|hpp):)[\w-]+)+:\d{2,5}(?a:\b)"
)


def _values_under(keys: re.Pattern[str], content: Any, is_under: bool = False) -> Iterator[str]:
    """Yield the texts in nested metadata that stand under one of these keys, at any depth."""
    if isinstance(content, dict):
        for key, value in content.items():
            yield from _values_under(keys, value, is_under or bool(keys.search(str(key))))
    elif isinstance(content, list):
        for value in content:
            yield from _values_under(keys, value, is_under)
    elif is_under and isinstance(content, str):
        yield content


def _private_names(infos: Sequence[Info], texts: Iterable[str]) -> set[str]:
    """Return the host and user names that this machine, the captures and `texts` show."""
    names = {socket.gethostname()}
    with suppress(KeyError, OSError):
        names.add(getpass.getuser())
    for info in infos:
        names.update(_values_under(_NAMING_KEY, info.metadata))
    paths = [str(info.path) for info in infos]
    metadata = [str(info.metadata) for info in infos]
    for text in [*paths, *names, *metadata, *texts]:
        for user in _USER.findall(text):
            names.update([user, user.split()[0], _CHINESE_RUN.split(user)[0]])
        if "_ascend_" in text or ".pt." in text:  # It spares most texts the slower pattern.
            for host in _HOST.findall(text):
                names.update([host, _CHINESE_RUN.split(host)[-1]])
    return _distinctive(names)


def _distinctive(names: set[str]) -> set[str]:
    """Return the names that are no common words, and those that have a domain also without it."""
    without_domain = {name.partition(".")[0] for name in names if _DOTTED_NAME.fullmatch(name)}
    return {name for name in names | without_domain if _is_distinctive(name)}


def _is_distinctive(name: str) -> bool:
    return len(name) > 1 and name.lower() not in _COMMON and bool(_LETTER.search(name))


def _any_of(words: Iterable[str]) -> str:
    """Return a regular expression for any of these words. The longest that fits wins."""
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or _MATCHES_NOTHING


def _secrets(infos: Sequence[Info], texts: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern for the private words, where no letter or digit stands beside them.

    Names match in any case. Environment values do not, since ``linear`` must not take ``Linear`` with it.
    """
    values = _distinctive({value for info in infos for value in _values_under(_ENVIRONMENT_KEY, info.metadata)})
    names = _private_names(infos, texts)
    choices = {value: re.escape(value) for value in values} | {name: f"(?i:{re.escape(name)})" for name in names}
    choice = "|".join(choices[word] for word in sorted(choices, key=len, reverse=True)) or _MATCHES_NOTHING
    return re.compile(rf"(?<![A-Za-z0-9])(?:{choice})(?![A-Za-z0-9])")


class Redactor:
    """A function from a text to the same text without what is private.

    It learns which names to remove from the captures' paths and metadata, from `texts` and from this machine.
    """

    def __init__(self, infos: Sequence[Info], texts: Iterable[str]) -> None:
        places = _any_of(str(info.path) for info in infos if info.path.is_absolute())
        self._places = re.compile(rf"(?:{places})(?:(?P<goes_on>[\\/])|(?![\w-]|\.\w))")
        self._secrets = _secrets(infos, texts)
        self._addresses: dict[str, int] = {}

    def __call__(self, text: str) -> str:
        text = self._places.sub(_redacted_place, text)
        text = _FRAME.sub(lambda folder: _redacted_folder(folder[0]), text)
        text = _ADDRESS.sub(self._numbered_address, text)
        if ("/" in text or "\\" in text) and not _ONNX_NODE.fullmatch(text):
            text = _PATH.sub(_redacted_path, text)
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
            name=info.name and self(info.name),
            versions={name: self._secrets.sub("redacted", version) for name, version in info.versions.items()},
            metadata=_parallel_layout_only(info.metadata),
            origin=replace(info.origin, is_redacted=True),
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


def _redacted_place(match: re.Match[str]) -> str:
    """Return ``...`` for a capture's own path. A path within it stays one, and is then redacted like any other."""
    if match["goes_on"]:
        return "/capture/"
    return "..."


def _redacted_folder(folder: str) -> str:
    """Return ``.../``, followed by the part of the folder that names a library, if any."""
    folder = re.sub(r"[\\/]+", "/", folder)
    if installed := _INSTALLED.search(folder):
        return f".../{installed[0]}"
    library = _LIBRARY.search(folder)
    if library is None:
        return ".../"
    if _LIBRARY_FOLDERS.fullmatch(library[2]):
        return f".../{library[0]}"
    return f".../{library[1]}"


def _redacted_path(match: re.Match[str]) -> str:
    """Return a file's name after its redacted folder, or ``...`` for a path that names no file."""
    folder, _, name = match[0].replace("\\", "/").rpartition("/")
    if re.search(f"{_FILE_SUFFIX}$", name):
        return _redacted_folder(f"{folder}/") + name
    return "..."
