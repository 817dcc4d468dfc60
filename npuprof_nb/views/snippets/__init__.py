"""The configuration that switches profiling on in frameworks which start the profiler themselves.

`request` holds what they share. Each other module words the keys of one project, and docs/frameworks.md says what
those were checked against. None of them imports its framework.
"""

from __future__ import annotations

import re

from npuprof_nb.model.arguments import choose
from npuprof_nb.model.language import tr
from npuprof_nb.model.options import CaptureOptions
from npuprof_nb.views.snippets import mindformers, mindspeed, tensorflow, verl
from npuprof_nb.views.snippets.request import Framework, Request, Snippet

FRAMEWORKS = {
    framework.name: framework
    for project in (tensorflow, mindspeed, mindformers, verl)
    for framework in project.FRAMEWORKS
}


def snippet_for(name: str, options: CaptureOptions) -> Snippet:
    """Return the snippet with which a framework records what these options ask for, or raise OptionError."""
    framework = framework_named(name)
    return framework.write(Request(framework, options))


def framework_named(name: str) -> Framework:
    """Return the framework of this name or alias, whatever its case and punctuation, or raise OptionError."""
    for framework in FRAMEWORKS.values():
        if _bare(name) in map(_bare, (framework.name, *framework.aliases)):
            return framework
    return FRAMEWORKS[choose(tr("The framework"), name, FRAMEWORKS)]


def _bare(name: str) -> str:
    return re.sub(r"[-_.\s]", "", name.lower())
