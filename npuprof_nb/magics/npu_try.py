"""``%%npu_try``: keep each cell as a variant, and run an experiment on all that there are so far."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from IPython.core.magic import Magics, cell_magic, magics_class, no_var_expand
from IPython.display import display

from npuprof_nb.capture.backends import import_torch
from npuprof_nb.errors import OptionError
from npuprof_nb.magics.cell import Cell
from npuprof_nb.magics.parsing import PARSERS, documented, parse_line
from npuprof_nb.magics.results import plain_errors
from npuprof_nb.model.language import listed, tr
from npuprof_nb.model.notes import Note

# The variables in which IPython keeps its history, such as _, _i3 and _oh.
_HISTORY = re.compile(r"_+|_i+|_i?\d+|_[iod]h|__\w+__")
_MOST_NAMED = 5


@dataclass(frozen=True)
class _KeptCell:
    """A cell, the words in its text, and the user's variables as they stood when it was added."""

    body: Cell
    words: set[str]
    variables: dict[str, Any]
    namespace: dict[str, Any]

    @contextmanager
    def in_its_surroundings(self) -> Iterator[None]:
        """Give the cell its own variables, and drop what it assigns and prints, since it runs many times."""
        present = dict(self.namespace)
        try:
            self.namespace.update(self.variables)
            with Path(os.devnull).open("w", encoding="utf-8") as nowhere, redirect_stdout(nowhere):
                yield
        finally:
            for name in self.namespace.keys() - present.keys():
                del self.namespace[name]
            self.namespace.update(present)


@magics_class
class NpuTry(Magics):
    """``%%npu_try``, and the cells that it has been given. The first is the baseline."""

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._cells: dict[str, _KeptCell] = {}

    @no_var_expand
    @cell_magic
    @documented(PARSERS["%%npu_try"])
    def npu_try(self, line: str, cell: str) -> None:
        """Add a cell as a variant of a step, and show how all variants so far compare with the first.

        Usage::

            %%npu_try fused -o e
            train_step(model, fused_optimizer, batch)

        The cell is one step, and its last line gives the result to compare. It runs many times, so set things up in an
        ordinary cell. It keeps the variables as they stand now, and leaves none behind. The notebook's models and
        optimizers end as they began. A name that is used again replaces its variant.
        """
        __tracebackhide__ = True
        namespace = self.shell.user_ns
        with plain_errors():
            flags, _ = parse_line("%%npu_try", line, namespace)
            if not flags["name"].strip():
                raise OptionError("Give the variant a name, as in %%npu_try base.")
            earlier = {} if flags["reset"] else self._cells
            cells = earlier | {flags["name"]: self._keep(line, cell)}
            result = _run(cells, flags, namespace)
        self._cells = cells
        if flags["output"]:
            namespace[flags["output"]] = result
        display(result)

    def _keep(self, line: str, cell: str) -> _KeptCell:
        __tracebackhide__ = True
        try:
            body = Cell(self.shell, f"%%npu_try {line}", cell, needs_value=True)
        except SyntaxError as error:
            raise error.with_traceback(None) from None
        if body.awaits:
            raise OptionError("A cell that uses await cannot be timed as a variant. Time the work that it awaits.")
        namespace = self.shell.user_ns
        variables = {name: value for name, value in namespace.items() if not _HISTORY.fullmatch(name)}
        return _KeptCell(body, set(re.findall(r"\w+", cell)), variables, namespace)


def _run(cells: dict[str, _KeptCell], flags: dict[str, Any], namespace: dict[str, Any]) -> Any:
    """Return the Experiment on these cells."""
    import_torch()
    from npuprof_nb.experiments.experiment import DEFAULT_SECONDS, run_experiment
    from npuprof_nb.experiments.variants import Variant

    named = None
    if flags["state"] is not None:
        named = set(re.findall(r"[^,\s]+", flags["state"]))
        if absent := sorted(named - namespace.keys()):
            raise OptionError(f"--state takes names of variables, such as model,optimizer. There is no {absent[0]!r}.")
    variants = [Variant(name, kept.body.run, kept.in_its_surroundings) for name, kept in cells.items()]
    seconds = DEFAULT_SECONDS if flags["seconds"] is None else flags["seconds"]
    return run_experiment(variants, _state(cells, named), seconds, flags["profile"], _on_other_variables(cells))


def _state(cells: dict[str, _KeptCell], named: set[str] | None) -> dict[str, Any]:
    """Return the variables to restore, as each cell knows them: those that are named, or else those a step may change.

    Those are the models, optimizers and their like, the tensors that are trained, and those that a cell names.
    """
    from npuprof_nb.experiments.layout import holds_state
    from npuprof_nb.experiments.state import state_entries

    torch = import_torch()
    found: dict[int, tuple[str, Any]] = {}
    for kept in cells.values():
        for name, value in kept.variables.items():
            if named is not None:
                is_state = name in named
            elif isinstance(value, torch.Tensor):
                is_state = name in kept.words or (value.is_leaf and value.requires_grad)
            else:
                is_state = holds_state(value)
            if is_state:
                found.setdefault(id(value), (name, value))
    state: dict[str, Any] = {}
    for name, value in found.values():
        state_entries([value])
        while name in state:  # Two cells know different things by this name.
            name += "'"
        state[name] = value
    return state


def _on_other_variables(cells: dict[str, _KeptCell]) -> list[Note]:
    """Return a note on each variant for which a variable holds something else than for the baseline."""
    from npuprof_nb.experiments.layout import holds_state

    (baseline_name, baseline), *others = cells.items()
    notes = []
    for variant_name, kept in others:
        rebound = [
            name
            for name, value in baseline.variables.items()
            if kept.variables.get(name, value) is not value
            and (name in baseline.words | kept.words or holds_state(value))
        ]
        if rebound:
            text = tr(
                "{variant} has another {variables} than {baseline}, since each cell keeps the variables that it was "
                "added with. If that is not meant, run both cells again.",
                variant=variant_name,
                variables=listed(rebound[:_MOST_NAMED]),
                baseline=baseline_name,
            )
            notes.append(Note("variables_differ", text))
    return notes
