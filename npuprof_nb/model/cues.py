"""What a kernel's name tells of its place in a model, as data. Steps and layers are found from these cues."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntFlag, auto
from functools import cached_property, lru_cache

from npuprof_nb.model.families import CARRIER, COMMUNICATION, FUSED_COMMUNICATION
from npuprof_nb.model.words import Terms, phrases


class Cue(IntFlag):
    """The things that a kernel can be. One kernel can be several."""

    MATMUL = auto()
    CONVOLUTION = auto()
    ATTENTION = auto()
    SOFTMAX = auto()
    SHORT_CONVOLUTION = auto()  # It stands in the place of attention in state-space and hybrid models.
    NORM = auto()
    RSQRT = auto()
    ACTIVATION = auto()
    ADD = auto()
    EXPERTS = auto()  # Routing, the exchange of tokens, or the matmul of many experts
    CHOICE = auto()  # Picking the largest, as a router or a sampler does
    SAMPLER = auto()
    EMBEDDING = auto()
    LOOKUP = auto()  # What may be a model's first work on its input
    LOSS = auto()
    BACKWARD = auto()
    OPTIMIZER = auto()
    COMMUNICATION = auto()
    HANDOVER = auto()  # A transfer between the stages of a pipeline
    KV_CACHE = auto()
    FOR_DECODE = auto()
    FOR_PREFILL = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class _Sign:
    """A kernel has the cue if it is of one of the `categories`, has one of the `words` and has none of `unless`.

    Without categories any will do, and without words any name. Words are terms as in `families`.
    """

    cue: Cue
    categories: tuple[str, ...] = ()
    words: str = ""
    unless: str = ""

    @cached_property
    def _terms(self) -> tuple[Terms, Terms]:
        return Terms.parse(self.words), Terms.parse(self.unless)

    def fits(self, category: str, found: frozenset[str]) -> bool:
        """Tell whether a kernel of this category, whose name has these phrases, shows the sign."""
        wanted, unwanted = self._terms
        if self.categories and category not in self.categories:
            return False
        return (not self.words or wanted.are_in(found)) and not unwanted.are_in(found)


_MATMULS = ("matmul", FUSED_COMMUNICATION)
_SMALL_WORK = ("elementwise", "quantization", "other")
# An engine's planning for attention, which runs once a step.
_PLANNING = "metadata preparevarlen plan indptr"

_SIGNS = [
    _Sign(Cue.MATMUL, _MATMULS, unless="splitkreduce reducesplitk"),
    _Sign(Cue.CONVOLUTION, ("convolution",)),
    _Sign(Cue.ATTENTION, ("attention",), unless=_PLANNING),
    _Sign(Cue.SOFTMAX, ("normalization",), "softmax", unless="logsoftmax"),
    _Sign(Cue.SHORT_CONVOLUTION, ("convolution",), "conv1d"),
    _Sign(Cue.NORM, ("normalization",), unless="softmax"),
    _Sign(Cue.NORM, ("reduction",), "^tritonred ^tritonper"),  # Inductor does not always name what it fused.
    _Sign(Cue.NORM | Cue.RSQRT, ("elementwise",), "rsqrt"),
    _Sign(
        Cue.ACTIVATION,
        _SMALL_WORK,
        "gelu fastgelu relu silu swish swiglu geglu glu mish tanh actandmul activation thresholdbackward",
    ),
    _Sign(Cue.ACTIVATION, ("elementwise",), "launchclampscalar"),  # ReLU on a GPU
    _Sign(Cue.ADD, ("elementwise",), "add adds axpy"),
    _Sign(Cue.EXPERTS, ("routing",)),
    _Sign(Cue.EXPERTS, _MATMULS, "grouped|group+matmul|gemm|mm gmm moe fmoe moewna16 ogs dispatch"),
    _Sign(Cue.EXPERTS, (COMMUNICATION,), "moe dispatch combine deepep"),
    _Sign(Cue.CHOICE, ("indexing", "reduction", "sampling"), "topk sort argsort argmax multinomial"),
    _Sign(Cue.SAMPLER, ("sampling",)),
    _Sign(Cue.EMBEDDING, words="embedding embeddings", unless="rotary rope mrope"),
    _Sign(Cue.LOOKUP, ("indexing",), "gather index indexselect", unless="put add"),
    _Sign(Cue.LOOKUP, ("convolution",)),
    _Sign(Cue.LOOKUP, ("reduction",), "argmax"),
    _Sign(Cue.LOSS, words="loss crossentropy"),
    _Sign(Cue.BACKWARD, words="grad backward bwd backprop dgrad wgrad", unless="nograd gradmode requiresgrad"),
    _Sign(Cue.OPTIMIZER, ("optimizer",), unless="copy"),
    _Sign(Cue.OPTIMIZER, ("elementwise",), "addcdiv"),  # Adam's update, where it is not fused
    _Sign(Cue.COMMUNICATION, (COMMUNICATION, CARRIER)),
    _Sign(Cue.HANDOVER, (COMMUNICATION,), "send recv receive sendrecv"),
    _Sign(Cue.KV_CACHE, ("kv cache",)),
    _Sign(Cue.KV_CACHE, ("attention",), "paged pagedkv kvcache infer incre unified decode"),
    _Sign(Cue.FOR_DECODE, ("attention",), "decode decoding incre pagedattention", unless="prefill"),
    # FlashInfer also decodes with the kernel that it names after prefill.
    _Sign(Cue.FOR_PREFILL, ("attention",), "prefill promptflash unpad extend", unless="batchprefillwithpaged"),
    _Sign(Cue.UNKNOWN, ("other",)),
]
# The start of a C++ name says what it does. The rest lists types.
_TELLING_CHARACTERS = 250
_REMEMBERED_NAMES = 1 << 14


@lru_cache(maxsize=_REMEMBERED_NAMES)
def cues_of(name: str, kernel_type: str, category: str) -> Cue:
    """Return the cues in a kernel's name, type and category."""
    found = phrases(kernel_type[:_TELLING_CHARACTERS])
    # The template arguments of a matmul or of attention list options, and not what it does.
    if category not in ("matmul", "attention") or not _spells(found, category):
        found |= phrases(name[:_TELLING_CHARACTERS])
    cues = Cue(0)
    for sign in _SIGNS:
        if sign.fits(category, found):
            cues |= sign.cue
    return cues


_OWN_WORDS = {
    "matmul": Terms.parse("matmul gemm mm cijk nvjet"),
    "attention": Terms.parse("attention attn flash fmha"),
}


def _spells(found: frozenset[str], category: str) -> bool:
    return _OWN_WORDS[category].are_in(found)
