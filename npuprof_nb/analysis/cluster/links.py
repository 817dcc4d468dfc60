"""The bandwidth between ranks, and links that are slow against similar ones."""

from __future__ import annotations

import numpy as np
import pandas as pd
from pandas.api.indexers import BaseIndexer

from npuprof_nb.model.columns import INTEGER, Integers, distinct_rows

ENDS = ["source_rank", "target_rank"]
_LINK = [*ENDS, "transport"]
_AMOUNTS = ["size_bytes", "transit_us"]
# An end beyond this is a placeholder, and no rank.
_HIGHEST_RANK = 2**31 - 2
# The bytes that 1 GB/s moves in a microsecond.
_BYTES_PER_US = 1000
# Below this much a step, a link's rate shows its latency and not its bandwidth.
_TELLING_BYTES = 1e6
# Two links carry a similar volume if theirs are at most this many doublings apart.
_SIMILAR_DOUBLINGS = 2
# No volume has this many doublings, so it keeps the kinds of links apart on one axis.
_DOUBLINGS_PER_KIND = 128
# A link is slow below this share of the usual rate. Healthy links of one kind differ by about a tenth.
_SLOW_SHARE = 0.7


def with_global_ranks(links: pd.DataFrame) -> pd.DataFrame:
    """Return the links with global ranks at both ends, or NA where that takes the file of an absent rank.

    Without metadata, a rank's file numbers the ends within their group. Each member's file gives its own number.
    """
    links = links.assign(**{end: links[end].where(links[end].between(0, _HIGHEST_RANK)) for end in ENDS})
    own_numbers = _own_numbers(links)
    local_groups = own_numbers.loc[own_numbers["rank"] != own_numbers["source_rank"], "group"]
    if local_groups.empty:
        return links
    local_numbers = own_numbers[own_numbers["group"].isin(local_groups)]
    unambiguous = local_numbers.drop_duplicates(["group", "source_rank"], keep=False)
    rank_by_number = unambiguous.set_index(["group", "source_rank"])["rank"]
    is_local = links["group"].isin(local_groups)
    for end in ENDS:
        numbers = pd.MultiIndex.from_arrays([links["group"], links[end]])
        links[end] = links[end].mask(is_local, rank_by_number.reindex(numbers).set_axis(links.index))
    return links


def _own_numbers(links: pd.DataFrame) -> pd.DataFrame:
    """Return group, rank and source_rank: the source that the rank's file names most often in that group."""
    counts = links.groupby(["group", "rank", "source_rank"]).size()
    commonest_first = counts.sort_values(ascending=False, kind="stable").index.to_frame(index=False)
    return commonest_first.drop_duplicates(["group", "rank"])


def traffic(links: pd.DataFrame, steps: pd.Series) -> pd.DataFrame:
    """Return the bytes and time per step of each link and type of collective that moves enough to tell.

    `steps` holds the number of steps by which to divide each row.
    """
    rows = links.assign(
        size_bytes=links["size_bytes"].astype("float64") / steps, transit_us=links["transit_us"] / steps
    )
    between_ranks = (rows["source_rank"] != rows["target_rank"]).fillna(False)
    rows = rows[between_ranks & (rows["transit_us"] > 0)]
    keys = [*_LINK, "type"]
    totals = rows.groupby([*keys, "rank"])[_AMOUNTS].sum().reset_index()
    totals = totals[totals["size_bytes"] >= _TELLING_BYTES]
    return totals.drop_duplicates(keys, ignore_index=True)  # Both ends may report it.


def bandwidth(traffic: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each link: what it moves per step, and how fast."""
    table = traffic.groupby(_LINK)[_AMOUNTS].sum().reset_index()
    return table.assign(bandwidth_gb_s=_gb_s(table))


def bandwidth_matrix(rows: pd.DataFrame) -> pd.DataFrame:
    """Turn rows of `bandwidth` into the GB/s from each rank (rows) to each rank (columns)."""
    totals = rows.groupby(ENDS)[_AMOUNTS].sum()
    return _gb_s(totals).unstack()


def slow_links(traffic: pd.DataFrame) -> pd.DataFrame:
    """Return the links that are slow against similar ones, the costliest first."""
    rate = _gb_s(traffic)
    usual_rate = usual_rates(traffic, rate)
    rows = traffic.assign(usual_us=traffic["size_bytes"] / usual_rate / _BYTES_PER_US)
    slow = rows[rate < _SLOW_SHARE * usual_rate]
    table = slow.groupby(_LINK)[[*_AMOUNTS, "usual_us"]].sum().reset_index()
    table = table.assign(
        size_bytes=table["size_bytes"].round().astype(INTEGER),
        bandwidth_gb_s=_gb_s(table),
        usual_gb_s=_gb_s(table, "usual_us"),
        extra_us=table["transit_us"] - table["usual_us"],
    )
    columns = [*_LINK, "size_bytes", "bandwidth_gb_s", "usual_gb_s", "extra_us"]
    return table[columns].sort_values("extra_us", ascending=False, kind="stable", ignore_index=True)


def usual_rates(links: pd.DataFrame, rates: pd.Series) -> pd.Series:
    """Return for each link the median of the `rates` of similar links, itself included. Of two, that is the faster.

    Similar links have the same transport, and carry the same type of collective and about as much of it. One that
    moves far more than any other is set against those that move less, since a larger volume is no reason to be slower.
    """
    kinds, _ = distinct_rows([links["transport"], links["type"]])
    start_of_kind = kinds * float(_DOUBLINGS_PER_KIND)
    position = start_of_kind + np.log2(links["size_bytes"].to_numpy("float64"))
    order = np.argsort(position, kind="stable")
    position = position[order]
    first = position.searchsorted(position - _SIMILAR_DOUBLINGS, "left")
    stop = position.searchsorted(position + _SIMILAR_DOUBLINGS, "right")
    in_order = pd.Series(rates.to_numpy("float64")[order])
    among_similar = in_order.rolling(_Windows(first=first, stop=stop), min_periods=1)
    among_smaller = in_order.rolling(
        _Windows(first=position.searchsorted(start_of_kind[order]), stop=stop), min_periods=1
    )
    usual = among_similar.quantile(0.5, "higher").where(stop - first > 1, among_smaller.quantile(0.5, "higher"))
    return pd.Series(usual.to_numpy()[np.argsort(order)], index=links.index)


class _Windows(BaseIndexer):
    """Rolling windows that reach from the rows in `first` to before those in `stop`."""

    first: Integers
    stop: Integers

    def get_window_bounds(
        self,
        num_values: int = 0,
        min_periods: int | None = None,
        center: bool | None = None,
        closed: str | None = None,
        step: int | None = None,
    ) -> tuple[Integers, Integers]:
        """Return the bounds. pandas requires these parameters."""
        return self.first, self.stop


def _gb_s(rows: pd.DataFrame, time_column: str = "transit_us") -> pd.Series:
    return rows["size_bytes"] / rows[time_column] / _BYTES_PER_US
