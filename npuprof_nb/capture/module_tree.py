"""Walking a model. torch's own walk fails on a module that cannot be hashed, such as a dataclass."""

from __future__ import annotations

from typing import Any


def modules_below(root: Any) -> list[tuple[str, Any]]:
    """Return a module and each one below it once, with its attribute path, in the order of ``named_modules``."""
    found: dict[int, tuple[str, Any]] = {}
    waiting = [("", root)]
    while waiting:
        path, module = waiting.pop()
        if module is None or id(module) in found:
            continue
        found[id(module)] = (path, module)
        children = [(f"{path}.{name}".removeprefix("."), child) for name, child in module._modules.items()]
        waiting += reversed(children)
    return list(found.values())
