"""Reaching objects that ``gc.freeze`` has hidden. Thawing them cannot be undone without freezing all newer ones too."""

from __future__ import annotations

import gc
import sys
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from npuprof_nb.capture.memory.running_frames import running_frames, variables_of

_DEEPEST = 6
_MOST_OBJECTS = 20_000
_LONGEST_CONTAINER = 2000
_CONTAINERS = (list, tuple, dict, set)
# These lead into libraries, and not to the program's data.
_DEAD_ENDS = (type, ModuleType, FunctionType, CodeType, FrameType)


def near_the_program(wanted: tuple[type, ...]) -> list[Any]:
    """Return the objects of these classes that are close to a running function's variables, or to a global."""
    frames = list(running_frames())
    namespaces = [vars(sys.modules["__main__"]), *(frame.f_globals for frame in frames)]
    level = [value for frame in frames for value in variables_of(frame)]
    level += gc.get_referents(*{id(namespace): namespace for namespace in namespaces}.values())
    found = []
    seen: dict[int, object] = {}
    for _ in range(_DEEPEST):
        new = {id(each): each for each in filter(gc.is_tracked, level) if id(each) not in seen}
        seen |= new
        found += [each for each in new.values() if issubclass(type(each), wanted)]
        if len(seen) > _MOST_OBJECTS:
            break
        level = gc.get_referents(*(each for each in new.values() if _leads_on(each, wanted)))
    return found


def _leads_on(value: Any, wanted: tuple[type, ...]) -> bool:
    kind = type(value)
    if any(kind is container for container in _CONTAINERS):
        return len(value) <= _LONGEST_CONTAINER
    return not issubclass(kind, _DEAD_ENDS + wanted)
