"""The three snapshots of torch_npu: a ResNet-50 under Adam, for three steps."""

import pytest

import npuprof_nb

# A ResNet-50 with 10 classes has 23,528,522 parameters in 161 tensors.
PARAMETER_BYTES = 4 * 23_528_522


@pytest.mark.parametrize(
    ("name", "peak_bytes", "leaking_line"),
    [("whole-history", 471_498_368, None), ("expandable", 597_327_488, 12), ("empty-cache", 597_327_488, 11)],
)
def test_the_peak_its_roles_and_the_leak(real, name, peak_bytes, leaking_line):
    profile = npuprof_nb.load(real / "snapshots" / f"{name}.pickle")
    for by in (None, "source", "module", "role"):
        assert profile.peak_memory(by)["size_bytes"].sum() == peak_bytes
    roles = profile.peak_memory("role").set_index("role")["size_bytes"]
    assert (roles["gradients"], roles["optimizer"]) == (PARAMETER_BYTES, 2 * PARAMETER_BYTES)
    assert "expandable_segments" not in " ".join(profile.advise()["action"])

    leaks = profile.leaks()
    if leaking_line is None:  # This version of the script frees each block that it allocates.
        assert leaks.empty
    else:
        [(source, *figures)] = leaks.values.tolist()
        assert source.endswith(f"memory_leaks_demo.py({leaking_line}): train_one_step")
        assert figures == [40 * 2**20, 120 * 2**20, 3]
