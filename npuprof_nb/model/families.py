"""The families of kernels, one row for each. `vocabulary` looks a kernel up in them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from npuprof_nb.model.words import Terms

COMMUNICATION = "communication"
CARRIER = "carrier"
FUSED_COMMUNICATION = "fused communication"

Formula = Literal["matmul", "grouped matmul", "convolution", "attention", "cached attention", "pointwise", "traffic"]


@dataclass(frozen=True)
class KernelFamily:
    """Kernels that do the same job, and the whole words by which their names show it.

    Attributes
    ----------
    category
        ``communication`` and ``carrier`` are of the kind communication, and all others of the kind compute.
    words
        Terms with spaces between them, of which one must be in the name. A term is a phrase, as `words` describes.
        ``^a`` begins the name, ``a$`` ends it, and ``a+b|c`` needs a, and also b or c.
    work
        How the shapes tell the work. It is None where they do not, as for a kernel that reads a part of its inputs.
    collective
        The type of a collective whose name does not spell it.
    """

    category: str
    words: str
    work: Formula | None = None
    collective: str | None = None

    @property
    def kind(self) -> str:
        """``communication`` or ``compute``."""
        if self.category in (COMMUNICATION, CARRIER):
            return COMMUNICATION
        return "compute"

    @cached_property
    def terms(self) -> Terms:
        """The words, ready for matching."""
        return Terms.parse(self.words)


_COLLECTIVE = "allreduce|allgather|allgatherv|reducescatter|reducescatterv|alltoall|alltoallv|alltoallvc|all2all"
_HCCL_CALL = f"{_COLLECTIVE}|reduce|scatter|broadcast|send|recv|receive|sendrecv|batchwrite|dispatch|combine"
# Inductor names a kernel after its sort, and then after the operators that it fused.
_POINTWISE_INDUCTOR = "^tritonpoi|^tritonunk|^cppfused"
_REDUCING_INDUCTOR = "^tritonred|^tritonperfused|^tritonper$|^tritonspl"
_INDUCTOR = f"{_POINTWISE_INDUCTOR}|{_REDUCING_INDUCTOR}"
_NORMS = "layernorm|rmsnorm|batchnorm|groupnorm|instancenorm|deepnorm|softmax"
_POINTWISE = (
    "add adds addn addcmul addcdiv addrelu assignadd assignsub biasadd$ axpy sub$ subs rsub mul muls div divs realdiv "
    "floordiv floordivide floormod fmod mod remainder pow pows power sqrt rsqrt square squareddifference reciprocal "
    "exp expm log$ log1p logaddexp logit neg abs sign ceil floor round trunc erf erfc erfinv sin cos tan asin acos "
    "atan sinh cosh tanh asinh acosh atanh frac xlogy signbit softshrink hardshrink maskedscale "
    "clip clamp lerp select$ where maximum minimum equal notequal greater less eq$ ne$ ge$ gt$ "
    "le$ lt$ logical bitwise invert leftshift rightshift isfinite isnan isinf isclose nantonum tril triu relu "
    "leakyrelu prelu elu celu selu gelu fastgelu silu swish mish sigmoid softplus hardswish hardsigmoid hardtanh "
    "threshold glu swiglu geglu"
)


def _any(choices: str) -> str:
    """Return the choices of a combination, such as ``a|b``, as terms of their own."""
    return choices.replace("|", " ")


def _at_the_start(phrases: str) -> str:
    return " ".join(f"^{phrase}" for phrase in phrases.split())


def _whole_names(phrases: str) -> str:
    return " ".join(f"^{phrase}$" for phrase in phrases.split())


# The kernels of communication libraries, which profilers themselves keep apart from computing.
HCCL_COLLECTIVES = KernelFamily(COMMUNICATION, "^hcom")  # Some name their carrier, as hcom_allGather_AicpuKernel does.
CARRIERS = KernelFamily(CARRIER, f"^aivkernel ^aiv+{_HCCL_CALL} aicpukernel|aivkernel+hccl|mc2|kfc|{_HCCL_CALL}")
LIBRARY_COLLECTIVES = KernelFamily(COMMUNICATION, "^hccl ^lccl ^lcal ^gloo nccl rccl msccl mscclpp")

# These are looked for in a kernel's own name with its namespaces, before all else. The first match wins.
BY_NAME = [
    HCCL_COLLECTIVES,
    CARRIERS,
    LIBRARY_COLLECTIVES,
    KernelFamily("routing", "getdispatchlayout"),  # It only counts this rank's tokens.
    KernelFamily(COMMUNICATION, "^deepep ^dpskep ^quickreduce ^nvshmem ^nvshmemi ^rocshmem ^mori+dispatch|combine"),
]

# These are looked for in a kernel's type. The first match wins.
FAMILIES = [
    KernelFamily("normalization", f"{_INDUCTOR}+{_NORMS} {_INDUCTOR}+mean+rsqrt"),
    KernelFamily("reduction", _any(_REDUCING_INDUCTOR)),
    KernelFamily("elementwise", _any(_POINTWISE_INDUCTOR)),
    KernelFamily("attention", "^tritontem+attention"),
    KernelFamily("convolution", "^tritontem+convolution"),
    KernelFamily("matmul", "^tritontem"),
    KernelFamily("optimizer", "^tritonfor"),
    # Matmuls that overlap their own exchange. Their time cannot be split, and holds real arithmetic.
    KernelFamily(FUSED_COMMUNICATION, "matmulallreduce", work="matmul"),
    KernelFamily(
        FUSED_COMMUNICATION,
        f"matmul|gemm|gmm+{_COLLECTIVE} dispatch+combine+ffn|gmm fuseddeepmoe megamoe",
    ),
    # What waits for other ranks, whatever core runs it.
    KernelFamily("routing", "dispatchlayout"),
    KernelFamily("memory", f"{_COLLECTIVE}+copyin|copyout"),
    KernelFamily(
        COMMUNICATION,
        f"{_any(_COLLECTIVE)} moedistribute notifydispatch moe+dispatchnormal|combinenormal epdispatch epcombine "
        "moe+lowlatency|a2a+dispatch|combine distributebarrier ^barrier$",
    ),
    KernelFamily(COMMUNICATION, "crossdevicereduce multimem|oneshot|twoshot+reduce", collective="allreduce"),
    KernelFamily(COMMUNICATION, "attentiontoffn", collective="dispatch"),
    KernelFamily(COMMUNICATION, "ffntoattention", collective="combine"),
    KernelFamily(
        "kv cache",
        "reshapeandcache concatandcache scatterpacache scatterpakvcache gatherpakvcache pagedcacheload ropecache "
        "append|store|set|write|copy|gather|transpose|quant+kvcache|kvbuffer kvindices slotmapping slotmappings "
        "blocktable blocktables copyblocks swapblocks reqtotoken cachelocs cacheloc allocextend allocdecode "
        "advancestep",
    ),
    KernelFamily("attention", "^flashattentionscore", work="attention"),
    KernelFamily("attention", "^fusedinferattentionscore ^promptflashattention", work="cached attention"),
    KernelFamily(
        "attention",
        "attention attn fmha mha sdpa mla flashmla flashfwd flashbwd pagedkv pagedkvcache raggedkvcache "
        "prefill|decode+kvcache mergestate mergestates lightningindexer ^compressor ^nsa ^fwdkernel$ ^fwdkernelstage "
        "^fwdgroupedkernel deltarule gdn kda selectivescan selectivestateupdate chunkscan chunkstate "
        "chunk+fwd|bwd|kkt recomputewu solvetril ^triinv ssm indexer$ mqa qsa qkscore kpool preparevarlen",
    ),
    KernelFamily("convolution", "^conv2d", work="convolution"),
    KernelFamily(
        "convolution",
        "conv convolution convolve fprop xmma|cudnn|tensorop|simt|cutlass+dgrad|wgrad ^dgrad ^wgrad scudnn bwdweight "
        "bwddata winograd im2col col2im ^igemm implicitgemm fft2d+r2c|c2r",
    ),
    KernelFamily("routing", "finalizematmulscatter"),
    # The shapes of these give a capacity: a padded buffer, and the weights of every expert or adapter.
    KernelFamily("matmul", _whole_names("groupedmatmul"), work="grouped matmul"),
    KernelFamily(
        "matmul",
        "grouped|group|sparse|transpose|moe+matmul|gemm gmm ^ffn fusedmoe$ fusedmoekernel fmoe moewna16 "
        "bgmv sgmv lora+shrink|expand|add",
    ),
    KernelFamily(
        "matmul",
        "matmul gemm sgemm dgemm hgemm cgemm zgemm bgemm gcgemm gemmk gemv sgemv nvjet cijk splitkreduce reducesplitk "
        "wvsplitk mulmat mmad marlin machete mm bmm addmm addbmm baddbmm " + _whole_names("mv addmv linear dot"),
        work="matmul",
    ),
    KernelFamily("routing", "moe routing router gating expert experts groupedtopk topksoftmax topksigmoid bitmatrix"),
    KernelFamily("indexing", "embedding+codegen|lookup"),  # Some also name the optimizer that they have fused.
    KernelFamily(
        "optimizer",
        "adam adamw adamax adagrad adadelta rmsprop sgd lamb lars ftrl ^foreach multitensorapply applymomentum "
        "gradientdescent",
    ),
    KernelFamily(
        "pooling",
        "pool pooling maxpool avgpool unpool upsample downsample gridsample gridsampler interpolate roialign "
        "resize+nearest|bilinear|bicubic",
    ),
    KernelFamily(
        "sampling",
        "sampling sample ^sampler multinomial topp minp topk+mask|renorm gumbel penalty penalties temperature "
        "logprob logprobs grammar tokenbitmask speculative verifytree buildtree rejection badwords",
    ),
    KernelFamily("normalization", f"{_NORMS}|norm+rope|rotary|cache ^hcpre ^mhcpre sinkhorn"),
    KernelFamily("normalization", f"{_any(_NORMS)} l2norm ^bn", work="traffic"),
    KernelFamily("quantization", _at_the_start("dynamicquant ascendquant ascendantiquant quantize"), work="traffic"),
    KernelFamily("quantization", "quant quantize quantization dequant dequantize antiquant requant"),
    KernelFamily("layout", _whole_names("cast transdata transpose"), work="traffic"),
    KernelFamily(
        "layout",
        "cast transdata transpose permute nchwtonhwc nhwctonchw " + _whole_names("to tocopy t contiguous"),
    ),
    KernelFamily(
        "random",
        "dropout genbitmask random distribution bernoulli exponential randperm "
        + _at_the_start("rand randn randint normal uniform truncatednormal"),
    ),
    KernelFamily(
        "elementwise",
        _whole_names("rotarymul rotarypositionembedding applyrotaryposemb interleaverope"),
        work="pointwise",
    ),
    KernelFamily("elementwise", "rotary rope mrope"),  # Others read a few rows of a table of angles.
    KernelFamily(
        "indexing",
        "index indexing indices gather scatter embedding nonzero maskedselect sort argsort topk unique onehot "
        "searchsorted bucketize kthvalue ^take$ ^put$",
    ),
    KernelFamily(
        "reduction",
        "reduce argmax argmin loss crossentropy cumsum cumprod cummax cummin scan lpnorm vectornorm logsumexp "
        "bincount histogram histc biasaddgrad squaresum segmentsum "
        + _whole_names("sum mean max min amax amin aminmax var std varmean prod any all median norm"),
    ),
    KernelFamily(
        "memory",
        "tensormove memset memcpy atomicaddrclean concat catarray chunkcat slice broadcastto fill fills copy pad "
        "zeroslike oneslike asstrided repeat subtensoropwithscalar "
        + _at_the_start("split tile pack unpack cat stack clone empty zero zeros ones view reshape expand resize")
        + " "
        + _whole_names("detach assign identity range arange linspace eye roll flip reverse squeeze unsqueeze"),
    ),
    KernelFamily("elementwise", _at_the_start(_POINTWISE), work="pointwise"),
    KernelFamily(
        "elementwise",
        "elementwise pointwise activation actandmul gelu relu silu swish swiglu geglu sigmoid tanh ^hcpost ^mhcpost",
    ),
]
