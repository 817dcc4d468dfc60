"""A tiny model that shows in a profile which iteration each step holds."""

import torch


class Counting(torch.nn.Module):
    """Call n, from 0, takes n + 1 sines."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        for _ in range(self.calls):
            torch.sin(x)
        return self.layers(x).sum()


def per_step(profile, operator):
    kernels = profile.kernels
    return kernels[kernels["name"] == operator].groupby("step").size().to_dict()


def sines(profile):
    return per_step(profile, "aten::sin")


def codes(profile):
    return {note.code for note in profile.notes}


def nested_steps(profile):
    """The steps that began inside a range or another step, which costs torch_npu their ids."""
    events = profile.events
    steps, ranges = events.query("kind == 'step'"), events.query("kind in ('range', 'step') and name != 'loop'")
    assert len(steps) > 0
    ends = ranges["start_ns"] + (ranges["duration_us"] * 1000).astype("int64")
    return [
        name
        for name, start in steps[["name", "start_ns"]].to_numpy()
        if ((ranges["start_ns"] < start) & (start < ends)).any()
    ]
