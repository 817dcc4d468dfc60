"""The table of layers, whose rows tile the steps."""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from npuprof_nb.analysis.layers.finding import find_layers
from npuprof_nb.analysis.layers.roles import NO_ROLE, ROLES, roles_beside, roles_in
from npuprof_nb.analysis.layers.sequence import interval_of_each, run_starts
from npuprof_nb.analysis.layers.structure import Structure
from npuprof_nb.analysis.steps.narrowing import span_us
from npuprof_nb.analysis.steps.whole import Steps
from npuprof_nb.analysis.steps.work import TIMELINE, UNKNOWN, measured
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.columns import INTEGER, Flags, Integers, as_text, coded, retyped, typed_columns, with_columns
from npuprof_nb.model.language import tr
from npuprof_nb.model.timelines import end_ns

# A step that spans more than this many times its own time has holes, which a selection by range has left.
_MOST_SPAN_OVER_TIME = 1.01
_COLUMNS = typed_columns(
    "device step layer kind start_ns duration_us computing_us communication_us free_us kernels direction phase",
    integers="layer kernels",
) | {"complete": "bool"}


class Layers:
    """The layers within a profile's steps. It cannot be made, and raises MissingDataError, where none repeat.

    Attributes
    ----------
    rows
        A row for each layer, and for what lies before, between and after the passes, in order of device and time.
    explained
        The share of the steps' compute time that is within layers.
    """

    def __init__(self, structure: Structure, steps: Steps) -> None:
        _require_whole_timelines(structure, steps)
        spans = spans_of(steps)
        span_of_kernel = span_of_kernels(structure, steps, spans)
        self._structure = structure
        self._found = find_layers(structure, span_of_kernel[structure.sequence.rows])
        self._position, self._is_beside = _positions(structure)
        tiles = _tiled(structure, self._found, spans)

        span = span_of_kernel[structure.described.index]
        self._is_in_a_step = span >= 0
        width = len(structure.sequence) + 2
        tile_keys = (tiles["part"] * width + tiles["position"]).to_numpy()
        tile = tile_keys.searchsorted((span * width + self._position)[self._is_in_a_step], side="right") - 1
        tiles = _measured(tiles, structure).assign(kernels=np.bincount(tile, minlength=len(tiles)))
        is_kept = (tiles["layer"].notna() | (tiles["kernels"] > 0) | (tiles["duration_us"] > 0)).to_numpy()
        self.rows = with_columns(tiles.loc[is_kept, list(_COLUMNS)], _COLUMNS)
        self._row = (np.cumsum(is_kept) - 1)[tile]
        self._is_in_a_layer = tiles["layer"].notna().to_numpy()[tile]

        kernel_us = structure.kernels["duration_us"].to_numpy()[structure.described.index]
        compute_us = (kernel_us * structure.described["is_compute"].to_numpy())[self._is_in_a_step]
        self.explained = float(compute_us[self._is_in_a_layer].sum() / compute_us.sum())

    @cached_property
    def kernels(self) -> pd.DataFrame:
        """The kernels of the steps in order, by their labels.

        Each has the position of its `row`, its `role`, its `symbol`, and its `owner`, which on the CPU is the operator
        that it is a part of.
        """
        described, is_beside = self._structure.described, self._is_beside
        role = roles_in(self._structure.sequence, self._found)[self._position]
        layer = self._found["begin"].to_numpy().searchsorted(self._position[is_beside], side="right") - 1
        is_routed = self._found["is_routed"].to_numpy()[layer]
        role[is_beside] = roles_beside(described["cues"].to_numpy()[is_beside], role[is_beside], is_routed)
        role = np.where(self._is_in_a_layer, role[self._is_in_a_step], NO_ROLE)
        kernels = described.loc[self._is_in_a_step, ["symbol", "owner"]]
        return kernels.assign(row=self._row, role=as_text(pd.Series(coded(ROLES, role), index=kernels.index)))


def _require_whole_timelines(structure: Structure, steps: Steps) -> None:
    if structure.work.empty or steps.rows["start_ns"].hasnans:
        raise MissingDataError(
            tr("Layers are found from the order of the kernels, which needs their exact start times.")
        )
    if (span_us(steps.rows) > _MOST_SPAN_OVER_TIME * steps.rows["step_us"]).any():
        raise MissingDataError(
            tr(
                "This selection leaves out work between its kernels, so its layers are not whole. Ask the wider "
                "profile."
            )
        )


def spans_of(steps: Steps) -> pd.DataFrame:
    """Return the device, window, step, phase, complete, start and end of each step, or of each timeline without ids."""
    rows = retyped(steps.rows.fillna({"device": UNKNOWN, "window": 0}), device="int64", window="int64")
    rows = rows.assign(start=rows["start_ns"].to_numpy("int64"), end=end_ns(rows, "step_us"))
    if steps.has_ids:
        return rows[[*TIMELINE, "step", "phase", "complete", "start", "end"]].reset_index(drop=True)
    how = {"step": "first", "phase": "first", "complete": "any", "start": "min", "end": "max"}
    return rows.groupby(TIMELINE).agg(how).reset_index()


def span_of_kernels(structure: Structure, steps: Steps, spans: pd.DataFrame) -> Integers:
    """Return for each row of the kernels the position of its step among `spans`, or -1. Copies have none."""
    work = structure.described
    span = np.full(len(structure.kernels), -1)
    step = work["step"].to_numpy() if not steps.are_inferred else np.full(len(work), UNKNOWN)
    edges = np.append(run_starts(work["timeline"].to_numpy()), len(work))
    spans_of_timeline = spans.groupby(TIMELINE).indices
    device, window, start = (work[column].to_numpy() for column in (*TIMELINE, "start"))
    label, span_label = work.index.to_numpy(), spans.index.to_numpy()
    of_spans = [spans[column].to_numpy("int64", na_value=UNKNOWN) for column in ("step", "start", "end")]
    for begin, end in pairwise(edges):
        own = spans_of_timeline.get((device[begin], window[begin]))
        if own is None:
            continue
        found = np.zeros(end - begin, "int64")
        if steps.has_ids:
            found = _by_id_or_time([values[own] for values in of_spans], step[begin:end], start[begin:end])
        span[label[begin:end]] = np.append(span_label[own], -1)[found]
    return span


def _by_id_or_time(spans: list[Integers], step: Integers, start: Integers) -> Integers:
    """Return the position of each kernel's step among one timeline's, or -1. One without an id goes by its start.

    `spans` has the id, the start and the end of those steps.
    """
    span_step, span_start, span_end = spans
    found = interval_of_each(np.maximum.accumulate(span_start), start)
    found[start >= span_end[found]] = -1
    has_id = step != UNKNOWN
    if has_id.any():
        found[has_id] = pd.Index(span_step).get_indexer(step[has_id])
    return found


def _tiled(structure: Structure, layers: pd.DataFrame, spans: pd.DataFrame) -> pd.DataFrame:
    """Return the layers and what lies around them, each with its step's columns, its start and its end."""
    sequence = structure.sequence
    ends_a_pass = (layers["end"] != layers["begin"].shift(-1)) | (layers["part"] != layers["part"].shift(-1))
    after = layers.loc[ends_a_pass, ["part", "end"]]
    pieces = [
        pd.DataFrame({"part": spans.index, "position": -1, "at": spans["start"]}),
        pd.DataFrame({"part": after["part"], "position": after["end"], "at": sequence.end[after["end"] - 1]}),
        layers[["part", "layer", "kind", "direction"]].assign(
            position=layers["begin"], at=sequence.start[layers["begin"]]
        ),
    ]
    rows = pd.concat(pieces).sort_values(["part", "position"], kind="stable", ignore_index=True)
    rows = rows.join(spans, on="part")
    start = rows["at"].clip(rows["start"], rows["end"]).groupby(rows["part"]).cummax()
    ends_its_step = rows["part"] != rows["part"].shift(-1)
    return rows.assign(start=start, end=start.shift(-1, fill_value=0).mask(ends_its_step, rows["end"]))


def _measured(tiles: pd.DataFrame, structure: Structure) -> pd.DataFrame:
    """Return the tiles with the public columns of their times and their device."""
    tiles = measured(tiles, structure.work)
    tiles = tiles.rename(columns={"step_us": "duration_us", "exposed_communication_us": "communication_us"})
    return tiles.assign(device=tiles["device"].astype(INTEGER).mask(tiles["device"] == UNKNOWN))


def _positions(structure: Structure) -> tuple[Integers, Flags]:
    """Return each described kernel's position in the sequence, and whether it is beside that.

    A part of an operator has the position of its owner, and a kernel of a side stream that of the kernel before it.
    """
    position_of_label = np.full(len(structure.kernels), -1)
    position_of_label[structure.sequence.rows] = np.arange(len(structure.sequence))
    position = position_of_label[structure.described["owner"]]
    is_beside = position < 0
    return np.where(is_beside, np.maximum.accumulate(position), position), is_beside
