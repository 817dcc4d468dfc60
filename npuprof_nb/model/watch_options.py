"""The options of a watch, with their checks."""

from __future__ import annotations

import importlib.util
import os
from dataclasses import dataclass

from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import as_path, choose, number_within, shown, switch, whole_number
from npuprof_nb.model.options import STEP_KINDS

LOOPBACK = "127.0.0.1"
_HIGHEST_PORT = 65535


@dataclass(frozen=True)
class WatchOptions:
    """The checked arguments of `npuprof_nb.watch`, which describes them."""

    dir: str | os.PathLike[str] | None = None
    capture_slow: bool = False
    tokens_per_step: float | None = None
    prometheus_port: int | None = None
    prometheus_host: str = LOOPBACK
    step: str = "auto"

    def __post_init__(self) -> None:
        checked: dict[str, object] = {
            "capture_slow": switch("capture_slow", self.capture_slow),
            "step": choose("step", self.step, STEP_KINDS),
        }
        if self.dir is not None:
            checked["dir"] = str(as_path("dir", self.dir, "a folder").absolute())
        if self.tokens_per_step is not None:
            checked["tokens_per_step"] = number_within("tokens_per_step", self.tokens_per_step, 1, 1e15)
        if self.prometheus_port is not None:
            checked["prometheus_port"] = _checked_port(self.prometheus_port)
        if not isinstance(self.prometheus_host, str) or not self.prometheus_host.strip():
            raise OptionError(
                f"prometheus_host must be an address, such as 0.0.0.0, not {shown(self.prometheus_host)}."
            )
        if self.prometheus_host != LOOPBACK and self.prometheus_port is None:
            raise OptionError("prometheus_host needs prometheus_port. Give a port, or drop the host.")
        for name, value in checked.items():
            object.__setattr__(self, name, value)


def _checked_port(given: object) -> int:
    port = whole_number("prometheus_port", given, 0)
    if port > _HIGHEST_PORT:
        raise OptionError(f"prometheus_port must be at most {_HIGHEST_PORT}, not {port}.")
    if importlib.util.find_spec("prometheus_client") is None:
        raise OptionError("prometheus_port needs prometheus-client. Install it with `pip install prometheus-client`.")
    return port
