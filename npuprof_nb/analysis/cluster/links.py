"""The bandwidth between ranks, and links that are slow against their like."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import INTEGER

ENDS = ["source_rank", "target_rank"]
# Below this much a step, a link's rate shows its latency and not its bandwidth.
_TELLING_BYTES = 1e6
# Healthy links of one kind differ by about a tenth.
_SLOW = 0.7


def with_global_ranks(links: pd.DataFrame) -> pd.DataFrame:
    """Without metadata, a rank's file numbers the ends within their group. Each member's file gives its own number."""
    links = links.assign(**{end: links[end].where(links[end].between(0, 2**31 - 2)) for end in ENDS})
    seen = links.groupby(["group", "rank", "source_rank"]).size().sort_values(ascending=False, kind="stable")
    own = seen.index.to_frame(index=False).drop_duplicates(["group", "rank"])
    local = own[own["group"].isin(own.loc[own["rank"] != own["source_rank"], "group"])]
    if local.empty:
        return links
    members = local.drop_duplicates(["group", "source_rank"], keep=False).set_index(["group", "source_rank"])["rank"]
    inside = links["group"].isin(local["group"])
    for end in ENDS:
        overall = members.reindex(pd.MultiIndex.from_arrays([links["group"], links[end]])).set_axis(links.index)
        links[end] = links[end].mask(inside, overall)
    return links


def traffic(links: pd.DataFrame, steps: pd.Series) -> pd.DataFrame:
    """Per step, for each link and type of collective that moves enough to tell. `steps` divides each row."""
    rows = links.assign(
        size_bytes=links["size_bytes"].astype("float64") / steps, transit_us=links["transit_us"] / steps
    )
    rows = rows[(rows["source_rank"] != rows["target_rank"]).fillna(False) & (rows["transit_us"] > 0)]
    keys = [*ENDS, "transport", "type"]
    totals = rows.groupby([*keys, "rank"])[["size_bytes", "transit_us"]].sum().reset_index()
    totals = totals[totals["size_bytes"] >= _TELLING_BYTES]
    return totals.drop_duplicates(keys, ignore_index=True)  # Both ends may report it.


def _rate(rows: pd.DataFrame, time: str = "transit_us") -> pd.Series:
    return rows["size_bytes"] / rows[time] / 1000


def bandwidth(traffic: pd.DataFrame) -> pd.DataFrame:
    """One row for each link: what it moves per step, and how fast."""
    table = traffic.groupby([*ENDS, "transport"])[["size_bytes", "transit_us"]].sum().reset_index()
    return table.assign(bandwidth_gb_s=_rate(table))


def slow_links(traffic: pd.DataFrame) -> pd.DataFrame:
    """A link's like are those of its transport that carry the same type of collective, and about as much of it."""
    rate, bulk = _rate(traffic), (np.log2(traffic["size_bytes"]) // 3)
    like = rate.groupby([traffic["transport"], traffic["type"], bulk])
    usual = like.quantile(0.5, interpolation="higher").to_numpy()[like.ngroup().to_numpy("int64")]
    slow = traffic.assign(usual_us=traffic["size_bytes"] / usual / 1000)[rate < _SLOW * usual]
    table = slow.groupby([*ENDS, "transport"])[["size_bytes", "transit_us", "usual_us"]].sum().reset_index()
    table = table.assign(
        size_bytes=table["size_bytes"].round().astype(INTEGER),
        bandwidth_gb_s=_rate(table),
        usual_gb_s=_rate(table, "usual_us"),
        extra_us=table["transit_us"] - table["usual_us"],
    )
    columns = [*ENDS, "transport", "size_bytes", "bandwidth_gb_s", "usual_gb_s", "extra_us"]
    return table[columns].sort_values("extra_us", ascending=False, kind="stable", ignore_index=True)
