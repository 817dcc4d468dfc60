"""Conditions on a column of integers, which SQLite and NumPy can both test."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from npuprof_nb.model.columns import Flags, Integers


@dataclass(frozen=True)
class Condition:
    """What a row must have in a column: in SQL, and as a test of its integers. NULL meets no condition."""

    column: str
    sql: str
    holds: Callable[[Integers], Flags]


def not_null(column: str) -> Condition:
    """Return the condition that a column has any value."""
    return Condition(column, f"{column} IS NOT NULL", lambda values: np.ones(len(values), bool))


def among(column: str, wanted: Collection[int]) -> Condition:
    """Return the condition that a column has one of these values."""
    listed = np.array(wanted, "int64")
    return Condition(column, f"{column} IN ({', '.join(map(str, wanted))})", lambda values: np.isin(values, listed))


def between(column: str, lowest: int, highest: int) -> Condition:
    """Return the condition that a column's value is one of these two, or lies between them."""
    sql = f"{column} BETWEEN {lowest} AND {highest}"
    return Condition(column, sql, lambda values: (values >= lowest) & (values <= highest))


def sql_of(conditions: Collection[Condition]) -> str:
    """Return the SQL for meeting all of these conditions, of which there may be none."""
    return " AND ".join(condition.sql for condition in conditions) or "1"
