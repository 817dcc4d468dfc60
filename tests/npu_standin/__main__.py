"""Runs a command over the stand-in: ``python -m tests.npu_standin COMMAND...``."""

import os
import sys

from tests.npu_standin import environment

if len(sys.argv) < 2:
    sys.exit(__doc__)
os.execvpe(sys.argv[1], sys.argv[1:], os.environ | environment(quick_parser=False))
