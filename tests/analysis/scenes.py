"""Profiles built straight from canonical tables, in microseconds, for testing analyses apart from any format."""

from pathlib import Path

import pandas as pd

from npuprof_nb.api.profile import Profile
from npuprof_nb.model.info import Info
from npuprof_nb.model.tables import conform
from npuprof_nb.readers.build.host_events import build_events
from npuprof_nb.readers.build.kernel_names import classify
from npuprof_nb.readers.source import Source


class Tables(Source):
    def __init__(self, info, tables):
        super().__init__()
        self._info, self._given = info, tables

    def info(self):
        return self._info

    def read(self, name):
        return self._given.get(name)

    def recorded(self):
        return set()


class Scene:
    """Each kernel follows the last after `gap`, and is launched by an operator `lead` before it starts."""

    def __init__(self, **info):
        self.info = {"path": Path("scene"), "format": "test", "backend": "npu"} | info
        self.kernels, self.events, self.tables = [], [], {}
        self.now, self.step = 10_000, 1

    def host(self, name, start, length, kind="runtime", thread=1, **more):
        row = {
            "process": 1,
            "thread": thread,
            "kind": kind,
            "name": name,
            "start_ns": round(start * 1000),
            "duration_us": float(length),
        }
        self.events.append(row | more)
        return self

    def run(self, types, length=100, gap=0, lead=5, operator="aten::op", **columns):
        for type in types.split():
            self.now += gap
            self.host(operator, self.now - lead, 1, "operator", kernel=len(self.kernels))
            usual = {
                "step": self.step,
                "name": type,
                "type": type,
                "core": "AI_CORE",
                "start_ns": self.now * 1000,
                "duration_us": length,
            }
            self.kernels.append(usual | columns)
            self.now += length
        return self

    def pause(self, name, length, kind="runtime", before=0):
        """Host work from `before` ahead of the last kernel's end, after which the next kernel comes."""
        return self.host(name, self.now - before, before + length - 20, kind, thread=2).run("Exp", gap=length)

    def add(self, **tables):
        self.tables |= {name: pd.DataFrame(rows) for name, rows in tables.items()}
        return self

    def profile(self):
        return Profile(Tables(Info(**self.info), self.as_tables()))

    def as_tables(self):
        events = build_events(pd.DataFrame(self.events))
        launches = events.dropna(subset="kernel")[["kernel", "id"]].rename(columns={"id": "event"})
        kernels = conform("kernels", pd.DataFrame(self.kernels))
        kernels = classify(kernels, copies=kernels["name"] == "Memcpy")
        return {"kernels": kernels, "events": events, "launches": launches} | self.tables
