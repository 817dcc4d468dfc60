"""Write tests/readers/formats/mindspore_cpu again, with MindSpore's profiler alone.

After `make mindspore`: build/mindspore/bin/python -m tests.real_mindspore.make_sample
"""

import shutil
import tempfile
from pathlib import Path

from mindspore import profiler

from tests.real_mindspore.programs import Training

SAMPLES = Path(__file__).parents[1] / "readers/formats/mindspore_cpu"


def main():
    shutil.rmtree(SAMPLES, ignore_errors=True)
    for style in ("jit", "eager"):  # Memory stays on once it has been asked for.
        training = Training(style)
        with tempfile.TemporaryDirectory() as scratch:
            with profiler.profile(
                activities=[profiler.ProfilerActivity.CPU],
                profile_memory=style == "eager",
                schedule=profiler.schedule(wait=0, warmup=1, active=2, repeat=1),
                on_trace_ready=profiler.tensorboard_trace_handler(scratch),
            ) as running:
                for _ in range(3):
                    training.step().asnumpy()
                    running.step()
            (capture,) = Path(scratch).iterdir()
            # The folder's name and the log tell of the machine.
            shutil.copytree(capture, SAMPLES / f"{style}_ascend_ms", ignore=shutil.ignore_patterns("logs"))


if __name__ == "__main__":
    main()
