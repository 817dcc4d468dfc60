import pytest

from npuprof_nb.model.columns import typed_columns
from npuprof_nb.model.tables import Derivation, Table, check_narrowing


def totals_by_stream(**fields):
    columns = typed_columns("stream total_us")
    derivation = Derivation(lambda kernels: kernels, "kernels")
    return Table(description="", holds="", remedy="", columns=columns, derivation=derivation, **fields)


@pytest.mark.parametrize(("totals_over", "lacking"), [((), "steps"), (("steps",), "devices")])
def test_totals_that_select_would_pass_on_whole_are_refused(totals_over, lacking):
    with pytest.raises(ValueError, match=f'"{lacking}" in its totals_over'):
        check_narrowing("streams", totals_by_stream(totals_over=totals_over))
