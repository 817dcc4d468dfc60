"""The work of every compute kernel, worked out once for each distinct description of one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd

from npuprof_nb.analysis.device import convolution_flops, counters, work
from npuprof_nb.analysis.device.peak import speedup
from npuprof_nb.analysis.device.tensors import Shape, Tensors
from npuprof_nb.model.columns import TEXT, as_text, distinct_rows, retyped
from npuprof_nb.model.families import Formula
from npuprof_nb.model.vocabulary import ON_THE_CUBE, OTHER, family_of

# All that a kernel's work depends on, besides its operator.
_DESCRIPTION_COLUMNS = [
    "type",
    "category",
    "input_shapes",
    "input_dtypes",
    "input_formats",
    "input_values",
    "output_shapes",
    "output_dtypes",
    "output_formats",
]
_AMOUNTS = ["flops", "bytes", "written_bytes"]
_FIGURES = [*_AMOUNTS, "width", "on_cube", "is_a_bound", "least_flops", "repeated_share", "padding_share"]


def implied_work(kernels: pd.DataFrame, launched: pd.DataFrame | None) -> pd.DataFrame:
    """Return the work that each compute kernel's shapes imply, with NaN for what is unknown.

    The columns are flops, bytes and written_bytes, duration_us, the width of an element in bytes, on_cube, and the
    repeated_share and the padding_share of the FLOPs. `launched` names each kernel's operator, for formats whose shapes
    are the operator's.
    """
    compute = kernels.filter([*_DESCRIPTION_COLUMNS, "duration_us"])[kernels["kind"].isin(["compute"])]
    descriptions = compute.filter(_DESCRIPTION_COLUMNS)
    shares = None
    if launched is not None:
        launches = launched[["call", "operator"]].loc[compute.index]
        shares = _shares_of_calls(compute, launches)
        descriptions = descriptions.assign(operator=launches["operator"].where(shares > 0))
    row_numbers, first_rows = distinct_rows(column for _, column in descriptions.items())
    distinct = descriptions.iloc[first_rows].reindex(columns=[*_DESCRIPTION_COLUMNS, "operator"])
    distinct = pd.DataFrame({name: as_text(column).fillna("") for name, column in distinct.items()}, dtype=TEXT)
    unpadded = _unpadded_elements(distinct)
    figures = [_figures(kernel, unpadded) for kernel in distinct.itertuples(index=False)]
    table = retyped(pd.DataFrame(figures, columns=_FIGURES, dtype="float64"), on_cube=bool, is_a_bound=bool)
    table = table.take(row_numbers).set_axis(compute.index)
    table["duration_us"] = compute["duration_us"]
    if shares is not None:
        table[_AMOUNTS] = table[_AMOUNTS].mul(shares, axis=0)

    is_a_bound, least_flops = table.pop("is_a_bound"), table.pop("least_flops")
    if is_a_bound.any():
        most_flops = counters.most_flops(kernels).reindex(compute.index) * speedup(table["width"])
        flops = np.minimum(table["flops"], most_flops)
        table["flops"] = table["flops"].mask(is_a_bound, flops)
        table.loc[(least_flops > 0) & ~(flops >= least_flops), _AMOUNTS] = np.nan
    return table


def _figures(kernel: Any, unpadded: dict[Shape, int]) -> tuple[float | None, ...]:
    """Return the `_FIGURES` of one description."""
    inputs = Tensors.parse(kernel.input_shapes or None, kernel.input_dtypes, kernel.input_formats)
    if kernel.operator:
        done = work.of_operator(kernel.operator, inputs, kernel.input_values)
    else:
        outputs = Tensors.parse(kernel.output_shapes or None, kernel.output_dtypes, kernel.output_formats)
        done = work.on_ascend(kernel.type, _formula(kernel.type, kernel.category), inputs, outputs, unpadded)
    width = inputs.first_width()
    if kernel.type.startswith("Conv2DBackpropInput"):  # Its first input only holds a shape.
        width = Tensors(inputs.shapes[1:], inputs.dtypes[1:], inputs.formats[1:]).first_width()
    on_cube = kernel.category in ON_THE_CUBE or family_of(kernel.type).category in ON_THE_CUBE
    if kernel.operator and done.flops is not None:  # A library may give its kernel any name.
        on_cube = family_of(kernel.operator).category in ON_THE_CUBE
    more = done.arithmetic
    amounts = (done.flops, done.bytes, done.written_bytes)
    return (*amounts, width, on_cube, more.is_a_bound, more.least_flops, more.repeated_share, more.padding_share)


def _formula(kernel_type: str, category: str) -> Formula | None:
    """Return how to count a type's work. An unknown one that the user calls a matmul counts if its shapes fit one."""
    family = family_of(kernel_type)
    if family is OTHER and category == "matmul":
        return "matmul"
    return family.work


def _unpadded_elements(distinct: pd.DataFrame) -> dict[Shape, int]:
    """Return the true size of each shape of convolution weights in Ascend's padded format, as TransData shows it.

    Where weights of several sizes get the same shape, the largest counts.
    """
    elements: dict[Shape, int] = {}
    for kernel in distinct[distinct["type"].isin(["TransData"])].itertuples(index=False):
        plain = Tensors.parse(kernel.input_shapes, None, kernel.input_formats)
        padded = Tensors.parse(kernel.output_shapes, None, kernel.output_formats)
        if plain.shapes and padded.formats[:1] == ["FRACTAL_Z"]:
            elements[padded.shapes[0]] = max(math.prod(plain.shapes[0]), elements.get(padded.shapes[0], 0))
    return elements


def _shares_of_calls(compute: pd.DataFrame, launches: pd.DataFrame) -> pd.Series:
    """Return the share of its operator's work that each kernel gets, so that the work counts once.

    The longest kernel of a call gets all of it. A convolution can have a kernel for each gradient, and longer ones that
    only transpose, so its work is shared by time among its kernels on the cube.
    """
    calls, duration_us = launches["call"], compute["duration_us"]
    is_longest = (duration_us.groupby(calls).transform("max") == duration_us).fillna(False)
    is_repeat = calls.where(is_longest).duplicated()  # Two kernels of a call can be equally long.
    shares = (is_longest & ~is_repeat).astype("float64")
    is_convolution = launches["operator"].isin(convolution_flops.OPERATORS)
    if not is_convolution.any():
        return shares
    cube_us = duration_us.where(compute["category"].isin(ON_THE_CUBE), 0)
    return shares.mask(is_convolution, (cube_us / cube_us.groupby(calls).transform("sum")).fillna(0))
