"""Run notebooks headless, in a kernel of this interpreter, and save them with their outputs."""

import argparse
import tempfile
from pathlib import Path

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="+", type=Path)
    parser.add_argument("--to", type=Path, required=True, help="the folder for the executed notebooks")
    parser.add_argument("--print", action="store_true", help="print the summaries that the notebooks show")
    arguments = parser.parse_args()
    arguments.to.mkdir(parents=True, exist_ok=True)

    for path in arguments.notebooks:
        notebook = nbformat.read(path, as_version=4)
        with tempfile.TemporaryDirectory() as scratch:
            specs = KernelSpecManager(kernel_dirs=[])
            kernel = AsyncKernelManager(kernel_spec_manager=specs, transport="ipc", ip=f"{scratch}/kernel")
            client = NotebookClient(notebook, km=kernel, timeout=600, record_timing=False, coalesce_streams=True)
            client.execute(cwd=scratch, cleanup_kc=True)
        for cell in notebook.cells:
            if "nbval-ignore-output" in cell.metadata.get("tags", []):  # Libraries' chatter names this machine's paths.
                cell.outputs = [output for output in cell.outputs if output.output_type != "stream"]
        nbformat.write(notebook, arguments.to / path.name)
        for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
            if arguments.print and "npuprof-summary" in output.get("data", {}).get("text/html", ""):
                print(output.data["text/plain"], end="\n\n\n")
        print(f"The executed notebook is {(arguments.to / path.name).resolve()}")


if __name__ == "__main__":
    main()
