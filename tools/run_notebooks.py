"""Run notebooks headless, in a kernel of this interpreter, and save them with their outputs."""

import argparse
import os
import tempfile
from pathlib import Path

import nbformat

from npuprof_nb.api.notebook import execute


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="+", type=Path)
    parser.add_argument("--to", type=Path, required=True, help="the folder for the executed notebooks")
    parser.add_argument("--print", action="store_true", help="print the summaries that the notebooks show")
    arguments = parser.parse_args()
    arguments.to.mkdir(parents=True, exist_ok=True)

    os.environ.setdefault("OMP_NUM_THREADS", "1")  # On a few shared cores, threads only make the times erratic.
    for path in arguments.notebooks:
        notebook = nbformat.read(path, as_version=4)
        with tempfile.TemporaryDirectory() as scratch:
            execute(notebook, Path(scratch))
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
