"""A real Jupyter kernel, driven as a front end drives it."""

import ast
import os
import re
from contextlib import contextmanager
from dataclasses import dataclass, field

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

TIMEOUT_S = 180

MODEL = """
import gc; gc.set_threshold(50_000)
%load_ext npuprof_nb
import os, time, torch, npuprof_nb
model = torch.nn.Linear(64, 64)
def work():
    model(torch.ones(4, 64)).sum().backward()
    time.sleep(0.004)
"""


@dataclass
class Reply:
    status: str = ""
    error: str = ""
    message: str = ""
    tracebacks: list = field(default_factory=list)
    stdout: str = ""
    stderr: str = ""
    displays: list = field(default_factory=list)
    value: str | None = None


class Kernel:
    def __init__(self, manager, folder):
        self.manager = manager
        self.folder = folder
        self.client = manager.blocking_client()
        self.client.start_channels()
        self.client.wait_for_ready(TIMEOUT_S)

    def run(self, code, *, interrupt_on=None, attended=True):
        """Run a cell. It is interrupted once `interrupt_on`, a function of the reply so far, holds.

        Unless `attended`, it is run as nbclient and nbval run it, with nobody there to answer ``input``.
        """
        reply = Reply()
        pending = [interrupt_on] if interrupt_on else []

        def receive(message):
            kind, content = message["msg_type"], message["content"]
            if kind == "stream":
                setattr(reply, content["name"], getattr(reply, content["name"]) + content["text"])
            elif kind == "display_data":
                reply.displays.append(content["data"])
            elif kind == "execute_result":
                reply.value = content["data"]["text/plain"]
            elif kind == "error":
                reply.tracebacks.append(re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"])))
            if pending and pending[0](reply):
                pending.clear()
                self.manager.interrupt_kernel()

        answer = self.client.execute_interactive(
            code, allow_stdin=attended, output_hook=receive, timeout=TIMEOUT_S, stop_on_error=False
        )
        content = answer["content"]
        reply.status, reply.error, reply.message = content["status"], content.get("ename"), content.get("evalue")
        return reply

    def ok(self, code):
        reply = self.run(code)
        assert reply.status == "ok", "\n".join([*reply.tracebacks, reply.stderr])
        return reply

    def value(self, expression):
        return ast.literal_eval(self.ok(f"print(repr({expression}))").stdout)

    def complete(self, code):
        """The line as each completion would leave it."""
        content = self.client.complete(code, reply=True, timeout=TIMEOUT_S)["content"]
        return [code[: content["cursor_start"]] + match for match in content["matches"]]


@contextmanager
def started(folder, variables=None, first_cell=MODEL):
    """A kernel of this interpreter, in `folder`, by default with the extension loaded and a small model."""
    manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    environment = os.environ | {"IPYTHONDIR": str(folder / ".ipython")} | (variables or {})
    environment.pop("PYTEST_CURRENT_TEST", None)  # With it, ipykernel would not show native output as it does to users.
    manager.start_kernel(cwd=str(folder), env=environment)
    try:
        kernel = Kernel(manager, folder)
        kernel.ok(first_cell)
        yield kernel
        kernel.client.stop_channels()
    finally:
        manager.shutdown_kernel(now=True)
