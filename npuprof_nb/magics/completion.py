"""Tab completion of the magic's flags and their values."""

from __future__ import annotations

import re
from typing import Any

from IPython.core.completer import SimpleCompletion, context_matcher

from npuprof_nb.magics.flags import CHOICES, FLAGS


@context_matcher(priority=100)
def complete_flags(context: Any) -> dict[str, Any]:
    typed = context.text_until_cursor
    if not re.match(r"\s*%%npu_profile\s", typed):
        return {"completions": []}
    *_, previous, word = re.split(r"[\s=]+", typed)
    if previous in CHOICES:
        candidates = CHOICES[previous]
    elif word.startswith("-") or not (word or (previous in FLAGS and previous != "--quiet")):
        candidates = [flag for flag in FLAGS if flag not in typed.split()[:-1]]
    else:
        return {"completions": []}
    # IPython replaces only its own token, which can be the part of the word after a dash.
    kept = len(word) - len(context.token)
    matches = [candidate[kept:] for candidate in candidates if candidate.lower().startswith(word.lower())]
    return {"completions": [SimpleCompletion(match, type="param") for match in matches], "suppress": True}
