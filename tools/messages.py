"""Compare the messages in the source with their translations, and print what is to mend.

    python tools/messages.py [FILE_OR_FOLDER ...]

A missing message is printed as an entry to fill in and to add to a file in ``npuprof_nb/model/locale/zh``.
"""

from __future__ import annotations

import ast
import re
import string
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import polib

from npuprof_nb.model.language import LOCALE_FOLDER

PACKAGE = LOCALE_FOLDER.parents[1]
# The position of the message among the arguments of each function that takes one
_MESSAGE_AT = {"tr": 0, "translatable": 0, "tr_count": 2}
_IN_A_TEMPLATE = re.compile(r'\btr\("([^"]+)"')


def messages(paths: Iterable[Path]) -> dict[str, Path]:
    """Return each message in these files and folders, with the first file that has it."""
    found: dict[str, Path] = {}
    for path in paths:
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if file.suffix == ".py":
                found = dict.fromkeys(_in_python(file), file) | found
            elif file.suffix == ".html":
                found = dict.fromkeys(_IN_A_TEMPLATE.findall(file.read_text(encoding="utf-8")), file) | found
    return found


def entries(language: str) -> list[polib.POEntry]:
    """Return the entries of all of a language's files."""
    return [entry for file in sorted((LOCALE_FOLDER / language).glob("*.po")) for entry in polib.pofile(file)]


def places(message: str) -> set[tuple[str, str | None, str | None]]:
    """Return the name, format and conversion of each place in a message."""
    return {(name, spec, conversion) for _, name, spec, conversion in string.Formatter().parse(message) if name}


def _in_python(file: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if not isinstance(node, ast.Call):
            continue
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        if name in _MESSAGE_AT:
            yield from _literals(node.args[_MESSAGE_AT[name]], file)
        elif name == "counted" and len(node.args) == 2:
            yield from (f"{{count:,}} {noun}s" for noun in _literals(node.args[1], file))
        elif name == "counted":
            yield from (f"{{count:,}} {plural}" for plural in _literals(node.args[2], file))


def _literals(node: ast.expr, file: Path) -> Iterator[str]:
    """Yield the texts that an argument can have. A variable has none: its texts are marked where they stand."""
    if isinstance(node, ast.JoinedStr):
        raise ValueError(f"{file}:{node.lineno}: an f-string cannot be translated. Give its values as keywords.")
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif isinstance(node, ast.IfExp):
        yield from _literals(node.body, file)
        yield from _literals(node.orelse, file)


def main(paths: list[Path]) -> int:
    """Print the messages without a Chinese text, and the texts that are wrong or unused. Return 1 if there are any."""
    used = messages(paths or [PACKAGE])
    known = entries("zh")
    translated = {entry.msgid for entry in known if entry.translated()}
    faults = [str(polib.POEntry(msgid=message)) for message in used if message not in translated]
    for entry in known:
        if entry.msgid in used and entry.translated() and places(entry.msgstr) != places(entry.msgid):
            faults.append(f"# The places differ: {entry.msgid}")
        elif entry.msgid not in used and not paths:
            faults.append(f"# No longer used: {entry.msgid}")
    print("\n".join(faults))
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main([Path(word) for word in sys.argv[1:]]))
