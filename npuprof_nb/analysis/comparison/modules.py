"""The modules of all profiles in one table, each paired with those of a reference as a diff pairs them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import pandas as pd

from npuprof_nb.analysis.comparison.entry import Entry
from npuprof_nb.analysis.comparison.overall import CHANGE_DTYPES
from npuprof_nb.analysis.diff import noise
from npuprof_nb.analysis.diff.comparison import DiffAnalysis
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import needs
from npuprof_nb.model.columns import TEXT
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.remedies import remedy_for_all

_PLACE = ["path", "phase"]
_FIGURES = ["self_us", "total_us", "calls"]
_DTYPES = {
    **dict.fromkeys([*_PLACE, "name", "own_path", "match"], TEXT),
    **dict.fromkeys(_FIGURES, "float64"),
    **CHANGE_DTYPES,
}


def modules(entries: Sequence[Entry], phase: str | None) -> pd.DataFrame:
    """Return a row for each module, pass and profile. The modules whose self time spreads most come first.

    The reference is the baseline, or where that has no modules, the first profile that has. Then no row has a ratio.
    """
    diffs = _diffs_of_modules(entries, phase)
    if not diffs:
        usual = tr("Capture with --modules, or with --level L2.")
        how = remedy_for_all([entry.side.info for entry in entries], needs.MODULES, usual)
        raise MissingDataError(sentences(tr("None of the profiles has module ranges."), how))
    row_paths = _row_paths(diffs.values())
    tables = {name: _by_place(compared.modules, row_paths) for name, compared in diffs.items()}
    places = _most_spread_first(tables)
    tables = {name: _at_places(table, places) for name, table in tables.items()}

    baseline = tables.get(entries[0].name)
    columns = []
    for entry in entries:
        table = tables.get(entry.name, pd.DataFrame(index=places))
        if baseline is not None and entry.name in tables and entry.is_compared:
            table = table.assign(**_change(table, baseline))
        else:
            table = table.drop(columns="noise_us", errors="ignore")
        columns.append(table.assign(name=entry.name, position=range(len(places))).reset_index())
    table = pd.concat(columns).sort_values("position", kind="stable", ignore_index=True)
    return table.reindex(columns=list(_DTYPES)).astype(_DTYPES)


def _change(table: pd.DataFrame, baseline: pd.DataFrame) -> pd.DataFrame:
    """Compare self times with the baseline's, but for the modules that neither has."""
    noise_us = float("nan") if table is baseline else table["noise_us"]
    change = noise.compared(table["self_us"], baseline["self_us"], noise_us)
    return change.assign(delta_us=change["delta_us"].where(table["self_us"].notna() | baseline["self_us"].notna()))


def _diffs_of_modules(entries: Sequence[Entry], phase: str | None) -> dict[str, DiffAnalysis]:
    """Return by name each diff against the reference that has modules in this phase."""
    comparable = [entry for entry in entries if entry.in_phase_against(entry.baseline, phase)]
    with_modules = [entry for entry in comparable if not entry.why_no_modules]
    diffs = {entry.name: entry.in_phase_against(with_modules[0], phase) for entry in with_modules}
    return {name: compared for name, compared in diffs.items() if compared and compared.has_modules}


def _row_paths(diffs: Iterable[DiffAnalysis]) -> dict[str, str]:
    """Return for each path of the reference that of its row. Paths that any diff folds into one row share theirs."""
    row_paths: dict[str, str] = {}
    for compared in diffs:
        for pair in compared.pairs:
            paths = [node.path for node in pair.sides[1]]
            rows = list(dict.fromkeys(row_paths.setdefault(path, path) for path in paths))
            if len(rows) > 1:
                row_paths = {path: rows[0] if row in rows else row for path, row in row_paths.items()}
    return row_paths


def _by_place(table: pd.DataFrame, row_paths: dict[str, str]) -> pd.DataFrame:
    """Return the profile's side of a diff's modules, indexed by the path of the row and the pass."""
    paths = table["baseline_path"].map(lambda path: row_paths.get(path, path)).fillna(table["path"])
    rows = table.reset_index(drop=True).assign(own_path=table["path"].array, path=paths.astype(TEXT).array)
    # A module that has a partner speaks for its row.
    places = rows.sort_values("match", key=lambda match: match == "none", kind="stable").groupby(_PLACE, sort=False)
    summed = places[_FIGURES].sum(min_count=1).join(places[["own_path", "match"]].first())
    # The noise of a sum does not follow from that of its terms.
    return summed.assign(noise_us=places["noise_us"].first().where(places.size() == 1))


def _most_spread_first(tables: dict[str, pd.DataFrame]) -> pd.MultiIndex:
    """Return every place, by how far its self time differs between the profiles, and then by its longest."""
    self_us = pd.concat([table["self_us"] for table in tables.values()], axis=1).fillna(0)
    longest_us = self_us.max(axis=1)
    keys = pd.DataFrame({"spread_us": longest_us - self_us.min(axis=1), "longest_us": longest_us})
    return keys.sort_values(["spread_us", "longest_us"], ascending=False, kind="stable").index


def _at_places(table: pd.DataFrame, places: pd.MultiIndex) -> pd.DataFrame:
    """Return a row for each place. A module that the profile has takes 0 in a backward pass that only others run."""
    paths = places.get_level_values("path")
    forward = table[table.index.get_level_values("phase") == "forward"].droplevel("phase").reindex(paths)
    forward = forward.set_axis(places)
    no_time = forward["self_us"] * 0
    return table.reindex(places).fillna(forward.assign(self_us=no_time, total_us=no_time).drop(columns="noise_us"))
