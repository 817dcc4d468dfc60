"""Frames of a notebook, in each form in which a profiler writes their files."""

import pandas as pd

from npuprof_nb.model.frames import user_frame
from npuprof_nb.readers.build.cell_names import with_cell_names

CELLS = {"/tmp/ipykernel_12/345.py": 7, "<ipython-input-8-0a1b>": 8}


def test_each_frame_of_a_cell_is_renamed_and_no_other():
    frames = {
        "torch/nn/modules/linear.py(9): forward": "torch/nn/modules/linear.py(9): forward",
        "/tmp/ipykernel_12/345.py(3): step": "cell 7, line 3: step",
        "ipykernel_12/345.py(4): step": "cell 7, line 4: step",
        "<ipython-input-8-0a1b>(5): <module>": "cell 8, line 5",
        "/mine/345.py(6): step": "/mine/345.py(6): step",
    }
    operators = pd.DataFrame({"call_stack": ["\n".join(frames), None]})
    stack, absent = with_cell_names("operators", operators, CELLS)["call_stack"]
    assert (stack.split("\n"), pd.isna(absent)) == (list(frames.values()), True)
    assert user_frame(stack.split("\n")) == "cell 7, line 3: step"
