import pytest

from npuprof_nb.model.units import size


@pytest.mark.parametrize(
    ("size_bytes", "text"), [(1536, "1.5 KiB"), (10_000_000, "9.5 MiB"), (3 << 29, "1.50 GiB"), (0, "0.0 MiB")]
)
def test_sizes_in_powers_of_1024_say_so(size_bytes, text):
    assert size(size_bytes) == text
