"""Turns what the user would speed up, such as ``{"matmul": 2}``, into a Change."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.host.attribution import RECOMPUTE
from npuprof_nb.analysis.replay.critical_path import DEVICE_WAIT, UNKNOWN
from npuprof_nb.analysis.replay.edges import Reason
from npuprof_nb.analysis.replay.graph import Graph
from npuprof_nb.analysis.replay.host import HOST_ACTIVITIES, Host
from npuprof_nb.analysis.replay.replaying import Change
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model import needs
from npuprof_nb.model.arguments import shown
from npuprof_nb.model.columns import Flags, Reals
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.remedies import remedy_or_else
from npuprof_nb.model.vocabulary import CATEGORIES

HOST = "host"
COMMUNICATION = "communication"
SYNCHRONISATION = "synchronisation"
RANGE_PREFIX = "range:"
_BACK_TO_BACK = "back-to-back overhead"
_LATE_LAUNCH = "late launch"
_KINDS = ("compute", COMMUNICATION, "copy")
_TASK_QUEUE = "task queue"
_ON_THE_HOST = (*HOST_ACTIVITIES, SYNCHRONISATION, _LATE_LAUNCH, _TASK_QUEUE, DEVICE_WAIT)
_WORDS = (HOST, *_KINDS, _BACK_TO_BACK, UNKNOWN, RECOMPUTE, *_ON_THE_HOST, *CATEGORIES)
_TIMES = ("kernels", "gaps_before", "events", "unexplained", "synchronisations")
_SUGGESTIONS = 3
_LONGEST_SUGGESTED = 200


@dataclass(frozen=True)
class Work:
    """What one key stands for. The fields are those of Change, and tell whether each kind of time is meant.

    With `is_code`, the events are a part of the program, whose waits for the device go if it does.
    """

    kernels: Flags | bool = False
    gaps_before: bool = False
    events: Flags | bool = False
    unexplained: bool = False
    synchronisations: bool = False
    is_code: bool = False

    @property
    def is_nothing(self) -> bool:
        """Whether the profile has no such work."""
        return not any(np.any(getattr(self, time)) for time in _TIMES)


def change_of(work: Mapping[str, Work], speedups: Mapping[str, float]) -> Change:
    """Return the Change for all keys together. Work that several of them stand for takes the highest speedup."""
    shares: dict[str, Reals] = {}
    for field in _TIMES:
        highest = np.zeros(())
        for key, factor in speedups.items():
            highest = np.maximum(highest, np.where(getattr(work[key], field), factor, 0))
        shares[field] = 1 / np.where(highest > 0, highest, 1)
    removed_code = [np.asarray(work[key].events) for key in speedups if speedups[key] == math.inf and work[key].is_code]
    return Change(
        dropped_calls=np.logical_or.reduce(removed_code) if removed_code else False,
        kernels=_plain(shares["kernels"]),
        gaps_before=float(shares["gaps_before"]),
        events=_plain(shares["events"]),
        unexplained=float(shares["unexplained"]),
        synchronisations=float(shares["synchronisations"]),
    )


def _plain(shares: Reals) -> Reals | float:
    return shares if np.ndim(shares) else float(shares)


class Keys:
    """The names by which the work of one profile can be chosen."""

    def __init__(self, analyses: Analyses, graph: Graph) -> None:
        self._analyses = analyses
        self._kernels = analyses.kernels
        self._host = graph.host
        self._host_waits = bool((graph.network.edge_reason == Reason.SYNCHRONISATION).any())

    def work(self, key: str) -> Work:
        """Return what a key stands for: the first to have any work of the kit's words, kernels, modules and events."""
        finders = [self._by_word, self._by_kernel, self._by_module, self._by_event]
        if key.startswith(RANGE_PREFIX):
            finders.append(lambda key: self._by_event(key.removeprefix(RANGE_PREFIX)))
        work = None
        for find in finders:
            work = find(key) or work
            if work is not None and not work.is_nothing:
                return work
        if work is None:
            raise OptionError(self._unknown(key))
        return work

    def shadows_a_range(self, key: str) -> bool:
        """Tell whether a key is taken as one of the kit's words, although it is also the name of a user's range."""
        if self._host is None or key not in _WORDS or self._host.named(f"^{key}$", kind="range").size == 0:
            return False
        return not (self._by_word(key) or Work()).is_nothing

    def of_kernels(self, is_chosen: Flags) -> Work:
        """Return the work of some kernels. On the CPU that is their operators' own time on the host."""
        if self._host is None or self._analyses.backend.has_device:
            return Work(kernels=is_chosen)
        is_operator = np.zeros(len(self._host.events) + 1, bool)
        is_operator[self._host.launcher[is_chosen]] = True
        is_operator[-1] = False
        return Work(kernels=is_chosen, events=is_operator)

    def _is(self, column: str, value: str) -> Flags:
        return self._kernels[column].isin([value]).to_numpy(bool)

    def _by_word(self, key: str) -> Work | None:
        if key in _KINDS:
            return self.of_kernels(self._is("kind", key))
        if key in CATEGORIES or self._is("category", key).any():
            return self.of_kernels(self._is("category", key))
        if key == _BACK_TO_BACK:
            return Work(gaps_before=True)
        if key not in _WORDS:
            return None
        host = self._host
        if host is None:
            if key in (HOST, UNKNOWN):
                return Work(events=True, unexplained=True)
            text = tr(
                "Only the host's trace can show {key}, and this profile has none that fits its kernels.", key=shown(key)
            )
            how = remedy_or_else(
                self._analyses.stated,
                needs.HOST,
                usual=tr('Capture with --level L1, or use the key "host" for all gaps.'),
                otherwise=tr('The key "host" stands for all gaps.'),
            )
            raise MissingDataError(sentences(text, how))
        if key in HOST_ACTIVITIES:
            return Work(events=host.activities[key])
        if key == RECOMPUTE:
            is_recomputed = np.append(host.descriptions["phase"].isin([RECOMPUTE]).to_numpy(bool), False)
            return _with_their_kernels(host, is_recomputed[host.described_by])
        if key == _TASK_QUEUE:
            return Work(events=np.append(host.is_on_queue, False))
        if key == SYNCHRONISATION:
            return Work(synchronisations=self._host_waits)
        if key in (DEVICE_WAIT, UNKNOWN):
            return Work(unexplained=True)
        is_meant = np.ones(len(host.events) + 1, bool)
        if not self._analyses.backend.has_device:  # Its operators stand in for kernels.
            is_meant[host.launcher[host.launcher >= 0]] = False
        if key == _LATE_LAUNCH:
            is_meant &= ~host.is_in_an_activity
        return Work(events=is_meant)

    def _by_kernel(self, key: str) -> Work | None:
        is_chosen = self._is("type", key) | self._is("name", key)
        if not is_chosen.any():
            return None
        if self._host is None or self._analyses.backend.has_device:
            return Work(kernels=is_chosen)
        return _with_their_kernels(self._host, self._host.within(self._host.launcher[is_chosen]))

    def _by_module(self, key: str) -> Work | None:
        """Find a module by its class, by a path of classes, or by the name of one instance."""
        host = self._host
        if host is None:
            return None
        modules = host.descriptions["module"].array
        fits = np.array([f"/{key}/" in f"/{path}/" for path in modules.categories] + [False])
        is_meant = np.append(fits[modules.codes], False)
        if not is_meant.any():
            instances = self._modules.index[
                self._modules["instance"].isin([key]) | self._modules["attribute"].isin([key])
            ]
            if instances.empty:
                return None
            # Backward work has the forward call of its module, and is not within that.
            is_meant = np.append(host.within(instances.to_numpy())[_module_calls(host)], False)
        return _with_their_kernels(host, is_meant[host.described_by])

    @cached_property
    def _modules(self) -> pd.DataFrame:
        assert self._host is not None
        events = self._host.events
        modules = events.loc[events["kind"].isin(["module"]), ["name", "attribute"]]
        return modules.assign(instance=modules["name"].str.removeprefix("nn.Module: "))

    def _by_event(self, key: str) -> Work | None:
        """Find a range, an operator or any other event of the host by its name."""
        host = self._host
        if host is None:
            return None
        events = np.flatnonzero(host.events["name"].isin([key]))
        if key == "optimizer" and not len(events):  # An unfused one has no kernel of that category.
            events = host.optimizer_steps
        if not len(events):
            return None
        return _with_their_kernels(host, host.within(events))

    def _names(self) -> Iterator[str]:
        yield from _WORDS
        yield from self._kernels["type"].dropna().unique()
        if self._host is not None:
            events = self._host.events
            yield from events["module"].dropna().unique()
            yield from events.loc[events["kind"].isin(["range", "operator"]), "name"].unique()

    def _unknown(self, key: str) -> str:
        """Return the error for a key that stands for nothing, with the names that are most like it."""
        by_lower_case = {name.lower(): name for name in self._names() if len(name) <= _LONGEST_SUGGESTED}
        alike = difflib.get_close_matches(key[:_LONGEST_SUGGESTED].lower(), by_lower_case, _SUGGESTIONS)
        text = f"Nothing in this profile is called {shown(key)}."
        if alike:
            text += f" Did you mean {' or '.join(shown(by_lower_case[name]) for name in alike)}?"
        text += ' A key is a kernel category or type, a module, a range, a gap\'s cause, "host" or "communication".'
        if self._host is None:
            text += " Modules and ranges need the host's trace."
        elif not self._host.is_of_kind("module").any():
            text += " This profile has no modules."
        return text


def _module_calls(host: Host) -> np.ndarray:
    return host.descriptions["module_event"].to_numpy("int64", na_value=-1)


def _with_their_kernels(host: Host, is_meant: Flags) -> Work:
    """Return the work of some events: their own time, and that of the kernels that they launch."""
    return Work(kernels=is_meant[host.launcher], events=is_meant, is_code=True)
