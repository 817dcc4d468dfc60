"""What readers, rules and views may know of a backend. They ask for a trait, and never test a backend's name.

Each module in ``capture/backends`` declares its own traits, and is registered when the package is imported.
"""

from __future__ import annotations

from dataclasses import dataclass

from npuprof_nb.model.language import translatable


@dataclass(frozen=True, kw_only=True)
class BackendTraits:
    """The facts about one kind of device. The defaults describe an accelerator of which nothing else is known.

    Attributes
    ----------
    name
        As in ``--backend``, and in `Info.backend`. MindSpore's profiles have there the name of their device's.
    title
        What to call the device where the chip's name is unknown.
    platform
        The word for it in the names of a diff's files.
    has_device
        False where the host does the work, so that operators' self time stands in for kernels.
    runs_on_cann
        True where kernels have CANN's types, cores, shapes and counters, and torch_npu's remedies apply.
    matmul_alignment_bytes
        A matmul is slow if its inner axis is no multiple of this. None where that is unknown.
    allocator_variable
        The environment variable that configures PyTorch's allocator.
    graph_remedy
        How to launch a whole step at once, as the end of a sentence.
    short_float32, short_float32_code
        The name of the mode in which matmuls round float32 to a shorter mantissa, and the line of PyTorch that turns it
        on. None where there is none.
    """

    name: str
    title: str
    platform: str
    has_device: bool = True
    runs_on_cann: bool = False
    matmul_alignment_bytes: int | None = None
    allocator_variable: str = "PYTORCH_ALLOC_CONF"
    graph_remedy: str = translatable("use torch.compile")
    short_float32: str | None = None
    short_float32_code: str | None = None


KNOWN_BACKENDS: dict[str, BackendTraits] = {}


def register_backend(traits: BackendTraits) -> None:
    """Make a backend known under its name."""
    KNOWN_BACKENDS[traits.name] = traits


def traits_of(name: str) -> BackendTraits:
    """Return the traits of a backend, or the defaults for one that this release does not know."""
    return KNOWN_BACKENDS.get(name) or BackendTraits(name=name, title=name, platform="other")
