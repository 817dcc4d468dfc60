"""Tab completion of the magic's flags and their values."""

from __future__ import annotations

import re
from typing import Any

from IPython.core.completer import SimpleCompletion, context_matcher

from npuprof_nb.capture.launch.program import TOOLS
from npuprof_nb.magics.parsing import PARSERS
from npuprof_nb.model.settings import CHOICES

_VALUES = CHOICES | {"--tool": list(TOOLS), "--export_type": ["text", "db"]}


@context_matcher(priority=100)
def complete_flags(context: Any) -> dict[str, Any]:
    words = re.split(r"[\s=]+", context.text_until_cursor.lstrip())
    if words[0] not in PARSERS or len(words) < 2 or "--" in words[:-1]:
        return {"completions": []}
    flags, (previous, word) = PARSERS[words[0]].flags, words[-2:]
    if previous in _VALUES:
        candidates = _VALUES[previous]
    elif word.startswith("-") or not (word or flags.get(previous)):
        candidates = [flag for flag in flags if flag not in words[:-1]]
    else:
        return {"completions": []}
    # IPython replaces only its own token, which can be the part of the word after a dash.
    kept = len(word) - len(context.token)
    matches = [candidate[kept:] for candidate in candidates if candidate.lower().startswith(word.lower())]
    return {"completions": [SimpleCompletion(match, type="param") for match in matches], "suppress": True}
