"""Run notebooks headless, in a kernel of this interpreter, and save them with their outputs."""

import argparse
import os
import tempfile
from pathlib import Path

import nbformat

from npuprof_nb.api.notebook import execute


def drop_ignored_streams(notebook: nbformat.NotebookNode) -> None:
    """Remove what the cells that nbval ignores have printed, since libraries' chatter names local paths."""
    for cell in notebook.cells:
        if "nbval-ignore-output" in cell.metadata.get("tags", []):
            cell.outputs = [output for output in cell.outputs if output.output_type != "stream"]


def print_summaries(notebook: nbformat.NotebookNode) -> None:
    """Print the text of each summary that an executed notebook shows."""
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            html = output.get("data", {}).get("text/html", "")
            if "npuprof-summary" in html:
                print(output.data["text/plain"], end="\n\n\n")


def main() -> None:
    """Run each notebook in an empty folder, and write it to the folder that --to names."""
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
        drop_ignored_streams(notebook)
        target = arguments.to / path.name
        nbformat.write(notebook, target)
        if arguments.print:
            print_summaries(notebook)
        print(f"The executed notebook is {target.resolve()}")


if __name__ == "__main__":
    main()
