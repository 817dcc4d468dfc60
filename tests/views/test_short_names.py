import pytest

from npuprof_nb.views.short_names import short_source

SOURCE = "/very/long/site-packages/pkg/modeling_qwen3.py(1234): apply_rotary"


@pytest.mark.parametrize(
    ("width", "expected"),
    [
        (66, SOURCE),
        (45, ".../pkg/modeling_qwen3.py(1234): apply_rotary"),
        (44, ".../modeling_qwen3.py(1234): apply_rotary"),
        (37, "modeling_qwen3.py(1234): apply_rotary"),
        (34, "modeling_qwen3.py(1234): appl...ry"),
        (23, "modeling_qwen3.py(1234)"),
        (18, "modeli....py(1234)"),
    ],
)
def test_a_source_loses_its_folders_and_then_its_function(width, expected):
    assert short_source(SOURCE, width) == expected


def test_no_width_is_exceeded():
    assert all(len(short_source(SOURCE, width)) <= width for width in range(6, 70))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"C:\Users\someone\net.py(7): f", r"...\net.py(7): f"),
        ("/some/long/folder/a.py(7): \x1b[2J", ".../a.py(7):  [2J"),
        ("aclnnMatmul_MatMulCommon_MatMulV2", "aclnnMatmu...MulV2"),
        ("/some/long/folder/a.py: f (all lines)", "a.py: f (all...es)"),
        (None, "(unknown)"),
    ],
)
def test_other_texts(text, expected):
    assert short_source(text, 18) == expected
