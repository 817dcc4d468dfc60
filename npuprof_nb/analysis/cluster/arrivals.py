"""Who arrives last at collectives.

All members of a collective finish together, so the one with the shortest duration arrived last. No two clocks are
ever compared.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import distinct_rows


def is_point_to_point(collectives: pd.DataFrame) -> pd.Series:
    types = [name for name in collectives["type"].dropna().unique() if "send" in name or "rec" in name]
    return collectives["type"].isin(types)


def arrivals(collectives: pd.DataFrame, stages: pd.Series) -> pd.DataFrame:
    """The collectives that several ranks of one stage share, with three more columns.

    `late_us` is how long after the first quarter of the members this one arrived, `last` whether it was the last, and
    `transfer_us` how long the collective took from then on. Stages have their own loads, so each is judged apart.
    """
    rows = collectives[~is_point_to_point(collectives) & collectives["duration_us"].notna()]
    namesakes, _ = distinct_rows([rows["rank"].map(stages), rows["step"], rows["group"], rows["name"]])
    # GPU kernels repeat their names, and pair by their order. That holds only if all members ran as many.
    own = rows["rank"].groupby([namesakes, rows["rank"]])
    counts = own.transform("size").groupby(namesakes)
    even = (counts.transform("min") == counts.transform("max")).to_numpy(bool)
    instance, _ = distinct_rows([pd.Series(namesakes), own.cumcount()])

    durations, members = rows["duration_us"].to_numpy(), np.bincount(instance)
    ordered, first = durations[np.lexsort((durations, instance))], np.cumsum(members) - members
    shortest, early = ordered[first][instance], ordered[first + members - 1 - (members - 1) // 4][instance]
    late = np.maximum(early - durations, 0)
    rows = rows.assign(late_us=late, last=(durations == shortest) & (late > 0), transfer_us=shortest)
    return rows[even & (members[instance] > 1)]
