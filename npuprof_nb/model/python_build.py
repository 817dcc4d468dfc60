"""How the Python that recorded a capture was built, as ``Info.versions["python"]`` states it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from npuprof_nb.model.language import translatable

REMEDY = translatable(
    "Try a Python that was built with LTO and PGO, such as conda-forge's, or build one with ./configure "
    "--enable-optimizations --with-lto. Measure the gain."
)


@dataclass(frozen=True)
class PythonBuild:
    """A Python's version, and whether it has link-time and profile-guided optimisation. None is unknown.

    As a text it reads ``3.11.7 (no LTO, PGO)``, without what is unknown. Records keep that text, so it stays as it is.
    """

    version: str
    lto: bool | None = None
    pgo: bool | None = None

    @classmethod
    def from_text(cls, text: str) -> PythonBuild:
        """Return the build that a text states. Any other text, such as a bare version, leaves both unknown."""
        found = re.fullmatch(r"(\S+) \((.*)\)", text)
        if found is None:
            return cls(text)
        stated = found[2].split(", ")
        return cls(found[1], lto=_stated("LTO", stated), pgo=_stated("PGO", stated))

    @property
    def lacking(self) -> list[str]:
        """The optimisations that it is known to lack."""
        return [name for name, has in self._optimisations().items() if has is False]

    @property
    def unknown(self) -> list[str]:
        """The optimisations that it may or may not have."""
        return [name for name, has in self._optimisations().items() if has is None]

    def _optimisations(self) -> dict[str, bool | None]:
        return {"LTO": self.lto, "PGO": self.pgo}

    def __str__(self) -> str:
        stated = []
        for name, has in self._optimisations().items():
            if has:
                stated.append(name)
            elif has is False:
                stated.append(f"no {name}")
        if not stated:
            return self.version
        return f"{self.version} ({', '.join(stated)})"


def _stated(name: str, stated: list[str]) -> bool | None:
    if name in stated:
        return True
    if f"no {name}" in stated:
        return False
    return None
