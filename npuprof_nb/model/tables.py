"""The registry of tables. An entry says all that the kit knows of one table.

From it come the attribute of `Profile` and its help, the name in SQL, and how the table is derived, narrowed, joined,
redacted and saved.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pandas as pd

from npuprof_nb.model import needs
from npuprof_nb.model.columns import typed_columns, with_columns
from npuprof_nb.model.derived.communication import derive_collectives, derive_links
from npuprof_nb.model.derived.memory import derive_memory, derive_operator_memory, derive_segments
from npuprof_nb.model.derived.operators import derive_operators
from npuprof_nb.model.derived.statistics import derive_api_statistic, derive_op_statistic
from npuprof_nb.model.derived.step_marks import derive_step_marks
from npuprof_nb.model.derived.step_trace import derive_step_trace
from npuprof_nb.model.derived.syncs import derive_syncs
from npuprof_nb.model.language import translatable
from npuprof_nb.model.parts import CLOCK_ONLY, ROUGH_STARTS, SOME_COLUMNS, WITHOUT_HOST, Part


@dataclass(frozen=True)
class Derivation:
    """How to make a table that the files lack.

    Attributes
    ----------
    derive
        Takes the table `basis`, and then each of `helped_by` or None. It returns None if they do not give the table.
    or_else
        One of `helped_by` that is enough where the profile lacks `basis`. With it, `derive` gets an empty table in
        place of any that is absent.
    replaces_empty
        Derive it also where the files have it without a row.
    is_general
        False if it works only in special cases, so that it is no substitute for the files' own table.
    """

    derive: Callable[..., pd.DataFrame | None]
    basis: str
    helped_by: tuple[str, ...] = ()
    or_else: str | None = None
    replaces_empty: bool = False
    is_general: bool = True


@dataclass(frozen=True, kw_only=True)
class Table:
    """One table of a profile.

    Attributes
    ----------
    description, legend
        For ``help``: what a row is, and the meaning of the columns that their names do not give.
    holds, remedy
        For the error where it is absent: what it holds in a few words, and how to capture that. Both are in
        English, for the help. Give them to `tr` where they are shown.
    need
        The kind of data that it is, by which `remedy` gives way to one that fits the profile.
    columns
        The dtype of each column, in order. A format may add others after them.
    derivation
        How to make it from other tables.
    parts
        The cheaper forms in which it can be asked for.
    totals_over
        Which of ``steps`` and ``devices`` its rows do not tell apart, so that `select` cannot filter it. Otherwise
        rows are kept by their `step` and `device` columns.
    is_timeless
        True if it holds for any of the steps, so that `select` keeps it whole.
    timed_by
        For rows without a step: the column of their start, and that of their end or duration.
    references
        The columns that hold row numbers, and the table whose rows each one numbers.
    is_link
        True if a row only joins the rows that it refers to, and so goes with either of them.
    totalled_by
        For statistics: the columns by which the rows of several files or windows are added up.
    vocabulary
        Text columns with only the kit's or the vendor's words. All other text is redacted.
    is_public
        False for one that is saved with the rest, but is no attribute of `Profile` and has no name in SQL.
    """

    description: str
    holds: str
    remedy: str
    columns: dict[str, object]
    legend: str = ""
    need: needs.Need | None = None
    derivation: Derivation | None = None
    parts: tuple[Part, ...] = ()
    totals_over: tuple[str, ...] = ()
    is_timeless: bool = False
    timed_by: tuple[str, str] | None = None
    references: Mapping[str, str] = field(default_factory=dict)
    is_link: bool = False
    totalled_by: tuple[str, ...] = ()
    vocabulary: tuple[str, ...] = ()
    is_public: bool = True


_DEVICE_DATA = translatable(
    "Every level records device data, so either its files (kernel_details.csv, or a trace) were left out, or the "
    "profiled process ran nothing on the device."
)
_HOST_DATA = translatable("Capture with --level L1 (CPU activity), and keep the trace with the other files.")
_MEMORY_DATA = translatable("Capture with --level L2 (profile_memory=True).")
_SNAPSHOT_DATA = translatable(
    "On an NPU or a GPU, capture with %%npu_memory or --snapshot, or load a snapshot of the allocator."
)
_KITS_MEMORY_DATA = translatable("The kit records them beside a capture with --level L2 or --snapshot.")
_STACKS = {"call_stack": "category"}  # A few long texts, each repeated many times

TABLES = {
    "kernels": Table(
        description="One row for each kernel, collective and copy that ran on the device.",
        legend=(
            "kind is compute, communication or copy. category is a family such as matmul or attention, judged from "
            "the type. core is the kind of core that ran it, and wait_us the vendor's time since the task before. "
            "Shapes read 32,1024;1024, with ; between tensors. window numbers the repeats of a schedule. The vendor's "
            "further columns follow, in snake case."
        ),
        holds=translatable("kernels"),
        remedy=_DEVICE_DATA,
        need=needs.KERNELS,
        columns=typed_columns(
            "step device stream name type core kind category start_ns duration_us wait_us "
            "input_shapes input_dtypes output_shapes window",
            integers="stream window",
        ),
        parts=(SOME_COLUMNS,),
        vocabulary=("core", "kind", "category"),
    ),
    "op_statistic": Table(
        description="Compute time by kernel type and core: the vendor's table, else derived from the kernels.",
        legend="share is the row's part of all compute time. Communication is left out.",
        holds=translatable("kernel statistics"),
        remedy=_DEVICE_DATA,
        need=needs.KERNELS,
        columns=typed_columns("type core count total_us min_us mean_us max_us share", reals="share"),
        derivation=Derivation(derive_op_statistic, "kernels", replaces_empty=True),
        totals_over=("steps", "devices"),
        vocabulary=("core",),
    ),
    "steps": Table(
        description="Each step of each device in wall time. Every figure per step is a mean of the complete rows.",
        legend=(
            "A step starts at the later of the host's start of it and the end of the previous step's last kernel, and "
            "lasts until the next starts. computing_us, exposed_communication_us and free_us sum to step_us. "
            "overlapped_us is the communication that computing hides. complete is False for a step that is not whole, "
            "and a note says why. source is what gave its bounds: the host's marks, the kit's record, the kernels' own "
            "ids, a selected range, or inferred for a step that nobody marked. Rows without a step id are equal cuts "
            "of the time, or else the whole capture. phase is prefill, decode, mixed or train. It, the batch of "
            "requests and the tokens are NA where the profile does not tell them. In serving, means are of one phase."
        ),
        holds=translatable("step times"),
        remedy=_DEVICE_DATA,
        need=needs.KERNELS,
        columns=typed_columns(
            "device step start_ns step_us computing_us exposed_communication_us overlapped_us free_us complete source "
            "phase batch tokens",
            integers="batch tokens",
        )
        | {"complete": "bool"},
        parts=(WITHOUT_HOST,),
        vocabulary=("source", "phase", "flaw"),
    ),
    "step_trace": Table(
        description="The vendor's split of each step, from first kernel to first kernel. Its own table, else derived.",
        legend=(
            "computing_us, exposed_communication_us and free_us sum to step_us. overlapped_us is the part of "
            "communication_us that computing covers. The last three are the vendor's Stage, Bubble and Preparing "
            "times."
        ),
        holds=translatable("step times"),
        remedy=_DEVICE_DATA,
        need=needs.KERNELS,
        columns=typed_columns(
            "device step step_us computing_us communication_us overlapped_us exposed_communication_us free_us "
            "stage_us bubble_us preparing_us"
        ),
        derivation=Derivation(derive_step_trace, "kernels", replaces_empty=True),
    ),
    "events": Table(
        description="What the host did, nested: steps, modules, ranges, Python calls, operators and runtime calls.",
        legend=(
            "id is the event's row, and parent the innermost event around it on its thread. kind is step, module, "
            "range, python, operator or runtime. forward is, for a backward operator, its forward one. A module's "
            "range has its class in module, and in attribute the name under which its parent holds it. call_stack has "
            "one frame a line, innermost first. with_grad tells the operators that ran with autograd on."
        ),
        holds=translatable("host events"),
        remedy=_HOST_DATA,
        need=needs.HOST,
        columns=typed_columns(
            "id parent process thread kind name start_ns duration_us forward module attribute input_shapes level",
            integers="id parent process thread forward",
        )
        | _STACKS
        | {"with_grad": "boolean"},
        timed_by=("start_ns", "duration_us"),
        references={"id": "events", "parent": "events", "forward": "events"},
        vocabulary=("kind", "level"),
    ),
    "launches": Table(
        description="For each kernel (its row in `kernels`), the id of the event that launched it.",
        holds=translatable("links from kernels to the host events that launched them"),
        remedy=_HOST_DATA,
        need=needs.HOST,
        columns=typed_columns("kernel event", integers="kernel event"),
        references={"kernel": "kernels", "event": "events"},
        is_link=True,
    ),
    "syncs": Table(
        description="Each wait of a stream or of the host: what waited, for what, and when.",
        legend=(
            "waiter is host or stream, and awaited is stream, device, event or copy. The times are those of the "
            "device's task where there is one, and else of the host's call, whose id is in event. stream is the one "
            "that waited. awaited_kernel is the row in kernels whose end was waited for, even if it had ended already, "
            "and held_kernel the first that could not start before then. source is recorded where the profiler tells "
            "what was awaited, and inferred where that is judged from the order and the times of the calls."
        ),
        holds=translatable("waits of the host or of streams"),
        remedy=_HOST_DATA,
        need=needs.HOST,
        columns=typed_columns(
            "waiter name awaited start_ns duration_us device stream awaited_stream event awaited_kernel held_kernel "
            "source",
            integers="stream awaited_stream event awaited_kernel held_kernel",
        ),
        derivation=Derivation(
            derive_syncs, "events", helped_by=("kernels", "launches", "wait_calls", "wait_tasks"), or_else="wait_tasks"
        ),
        timed_by=("start_ns", "duration_us"),
        references={"event": "events", "awaited_kernel": "kernels", "held_kernel": "kernels"},
        vocabulary=("waiter", "awaited", "source"),
    ),
    "operators": Table(
        description="Each call of a host operator, with its host and device time.",
        legend=(
            "Self time leaves out the operators that it calls, and total time includes them. Device time is that of "
            "the kernels that it launched."
        ),
        holds=translatable("host operators"),
        remedy=_HOST_DATA,
        need=needs.HOST,
        columns=typed_columns("name input_shapes call_stack host_self_us host_total_us device_self_us device_total_us"),
        derivation=Derivation(derive_operators, "events", helped_by=("kernels", "launches")),
        totals_over=("steps", "devices"),
    ),
    "api_statistic": Table(
        description="Time in the calls of the device's runtime, by name.",
        legend="level is the layer of the runtime that was called, such as acl.",
        holds=translatable("runtime API calls"),
        remedy=_HOST_DATA,
        need=needs.HOST,
        columns=typed_columns("level name count total_us min_us mean_us max_us"),
        derivation=Derivation(derive_api_statistic, "events"),
        totals_over=("steps",),
        totalled_by=("level", "name"),
        vocabulary=("level",),
    ),
    "memory": Table(
        description="Allocated and reserved memory over time. Components overlap, so never sum them.",
        legend=(
            "On Ascend the component PTA is PyTorch, GE the graph engine, PTA+GE both, and APP the whole process. In "
            "Kineto they are PyTorch, on the device, and CPU. A snapshot gives the sizes that were requested, and adds "
            "event, the place in its history."
        ),
        holds=translatable("memory records"),
        remedy=_MEMORY_DATA,
        need=needs.MEMORY,
        columns=typed_columns("device component time_ns allocated_bytes reserved_bytes"),
        derivation=Derivation(derive_memory, "history", helped_by=("reserves",)),
        timed_by=("time_ns", "time_ns"),
        vocabulary=("component",),
    ),
    "component_memory": Table(
        description="The memory that each part of CANN reserves, over time.",
        holds=translatable("memory of CANN's components"),
        remedy=translatable(
            "It is npu_module_mem.csv, which CANN writes for an NPU capture with --level L2 (profile_memory=True)."
        ),
        need=needs.COMPONENT_MEMORY,
        columns=typed_columns("device component time_ns reserved_bytes"),
        timed_by=("time_ns", "time_ns"),
        vocabulary=("component",),
    ),
    "operator_memory": Table(
        description="Each allocation, with the operator that made it and its lifetime.",
        legend=(
            "allocated_ns is NA for a block from before the capture, and released_ns for one that outlived it. A "
            "snapshot names the innermost function, and adds allocated_event and released_event, the places in its "
            "history."
        ),
        holds=translatable("allocations"),
        remedy=_MEMORY_DATA,
        need=needs.ALLOCATIONS,
        columns=typed_columns("device name size_bytes allocated_ns released_ns"),
        derivation=Derivation(derive_operator_memory, "history"),
        timed_by=("allocated_ns", "released_ns"),
    ),
    "segments": Table(
        description="The stretches of memory that the allocator held when the snapshot was taken.",
        legend=(
            "Of reserved_bytes, allocated_bytes are handed out, in blocks that are rounded up from requested_bytes. "
            "largest_free_bytes is the largest block that could still be handed out."
        ),
        holds=translatable("segments of the allocator"),
        remedy=_SNAPSHOT_DATA,
        need=needs.SNAPSHOT,
        columns=typed_columns(
            "device address reserved_bytes allocated_bytes requested_bytes largest_free_bytes", integers="address"
        ),
        derivation=Derivation(derive_segments, "segment_blocks"),
        totals_over=("steps",),
    ),
    "collectives": Table(
        description="Each collective, with its transit, wait and idle time where those were recorded.",
        legend=(
            "type is in lower case, such as allreduce, and group is the id of its group of ranks. transit_us is spent "
            "moving data, wait_us waiting for other ranks, and idle_us in neither. size_bytes is what this rank moved "
            "over all of its links, and in a Kineto trace the size of the collective's input."
        ),
        holds=translatable("collectives"),
        remedy=_DEVICE_DATA,
        need=needs.KERNELS,
        columns=typed_columns("step name type group start_ns duration_us transit_us wait_us idle_us size_bytes"),
        derivation=Derivation(derive_collectives, "kernels"),
        parts=(ROUGH_STARTS,),
        totals_over=("devices",),
    ),
    "links": Table(
        description="The traffic between each pair of ranks.",
        legend=(
            "A row totals one step. Ranks are global where the metadata lists the group's members. transport is such "
            "as HCCS or RDMA."
        ),
        holds=translatable("traffic per link"),
        remedy=translatable("On an NPU, capture with --level L1."),
        need=needs.LINKS,
        columns=typed_columns(
            "step type group source_rank target_rank transport size_bytes transit_us bandwidth_gb_s",
            integers="source_rank target_rank",
        ),
        derivation=Derivation(derive_links, "kernels", is_general=False),
        totals_over=("devices",),
        vocabulary=("transport",),
    ),
    "l2_cache": Table(
        description="The L2 cache's hit and victim rate for each kernel.",
        holds=translatable("L2 cache rates"),
        remedy=translatable("On an NPU, capture with --l2-cache (l2_cache=True) and the text export."),
        need=needs.L2_CACHE,
        columns=typed_columns(
            "stream task_id name hit_rate victim_rate", integers="stream task_id", reals="hit_rate victim_rate"
        ),
        totals_over=("steps",),
    ),
    "counters": Table(
        description="Sampled counters of the device, such as its clock frequency.",
        legend="name is the counter, and metric says which of its figures the value is.",
        holds=translatable("sampled counters"),
        remedy=translatable("An Ascend capture has them in trace_view.json or its database."),
        need=needs.SAMPLES,
        columns=typed_columns("device name metric time_ns value", reals="value"),
        parts=(CLOCK_ONLY,),
        timed_by=("time_ns", "time_ns"),
    ),
    "step_marks": Table(
        description="When the host began each step, and how long it took over it.",
        holds=translatable("marks of steps"),
        remedy=_HOST_DATA,
        need=needs.HOST,
        columns=typed_columns("step start_ns duration_us window", integers="window"),
        derivation=Derivation(derive_step_marks, "events"),
        is_public=False,
    ),
    "left_out": Table(
        description="The device's tasks in the files that are not among the kernels, counted by the reason.",
        legend=(
            "reason is a few words that follow a count. effect is none for tasks that do no work of their own, such as "
            "waits for events, and lost for those that may be work."
        ),
        holds=translatable("count of the tasks that were left out"),
        remedy=translatable("A reader gives it only where it leaves tasks out."),
        columns=typed_columns("reason effect count total_us"),
        totals_over=("steps", "devices"),
        vocabulary=("reason", "effect"),
        is_public=False,
    ),
    "wait_calls": Table(
        description="What CUPTI recorded of the calls that wait, or that make a stream wait.",
        legend=(
            "event is the call, and stream the one that it makes wait. record is the call that recorded the awaited "
            "CUDA event on awaited_stream."
        ),
        holds=translatable("streams of the calls that wait"),
        remedy=translatable("Nsight records them, and torch.profiler with enable_cuda_sync_events."),
        columns=typed_columns(
            "event device stream awaited_stream record", integers="event stream awaited_stream record"
        ),
        totals_over=("steps", "devices"),
        references={"event": "events", "record": "events"},
        is_public=False,
    ),
    "wait_tasks": Table(
        description="The tasks in which a stream of an Ascend device waited for an event.",
        legend=(
            "event is the call that asked for it. The awaited and the held kernel are told by their starts, and the "
            "first also by its stream. pairing says whether the event's record was found by time or by order."
        ),
        holds=translatable("waits on the device"),
        remedy=translatable("An Ascend capture has them in trace_view.json or its database."),
        columns=typed_columns(
            "name start_ns duration_us device stream awaited_stream event awaited_start_ns awaited_kernel_stream "
            "held_start_ns pairing",
            integers="stream awaited_stream event awaited_kernel_stream",
        ),
        totals_over=("steps", "devices"),
        references={"event": "events"},
        vocabulary=("name", "pairing"),
        is_public=False,
    ),
    "gaps": Table(
        description="The idle gaps of steps selected from a wider profile, where their causes could still be seen.",
        holds=translatable("gaps of a wider profile"),
        remedy=translatable("Only the result of select has them."),
        columns=typed_columns("step device start_ns duration_us cause operator source after_type"),
        parts=(WITHOUT_HOST,),
        vocabulary=("cause",),
        is_public=False,
    ),
    "history": Table(
        description="Each block that was alive at some time in a snapshot's history, with the size that was requested.",
        legend=(
            "Events are numbered from 0 on each device. A block is alive from allocated_event until released_event, "
            "at which its memory can be used again. They are NA where they lie outside the history, and the times also "
            "where it has none. module is the path of the forward methods: their classes where the kit recorded "
            "those, and else their files."
        ),
        holds=translatable("history of the allocator"),
        remedy=_SNAPSHOT_DATA,
        need=needs.SNAPSHOT,
        columns=typed_columns(
            "device address size_bytes allocated_event released_event allocated_ns released_ns",
            integers="address allocated_event released_event",
        )
        | _STACKS
        | {"module": "category"},
        totals_over=("steps",),
        is_public=False,
    ),
    "reserves": Table(
        description="What the allocator had reserved after each event that changed it. The event -1 is the start.",
        holds=translatable("history of the allocator"),
        remedy=_SNAPSHOT_DATA,
        need=needs.SNAPSHOT,
        columns=typed_columns("device event time_ns reserved_bytes", integers="event"),
        totals_over=("steps",),
        is_public=False,
    ),
    "history_steps": Table(
        description="The last event of each step in a snapshot's history, where the kit counted the steps.",
        holds=translatable("steps of the allocator's history"),
        remedy=_SNAPSHOT_DATA,
        need=needs.SNAPSHOT,
        columns=typed_columns("device step end_event", integers="end_event"),
        totals_over=("steps",),
        is_public=False,
    ),
    "segment_blocks": Table(
        description="The blocks into which the segments were split when the snapshot was taken, in order of address.",
        legend=(
            "segment is the address of its segment. state is allocated, free, or pending where it was freed and still "
            "waits for another stream. pool is small, large, private for that of a graph or of a MemPool, or "
            "workspace for what torch_npu keeps for its kernels."
        ),
        holds=translatable("segments of the allocator"),
        remedy=_SNAPSHOT_DATA,
        need=needs.SNAPSHOT,
        columns=typed_columns(
            "device segment address size_bytes requested_bytes state pool stream", integers="segment address stream"
        )
        | {"is_expandable": "boolean"},
        totals_over=("steps",),
        vocabulary=("state", "pool"),
        is_public=False,
    ),
    "failures": Table(
        description="Each request that the allocator could not meet, in order.",
        legend=(
            "event is its place in a snapshot's history. device_free_bytes is what the card had free beside the "
            "allocator's segments. is_fatal is True for the one that ended the recorded code, and NA where that is "
            "unknown."
        ),
        holds=translatable("failed requests for memory"),
        remedy=_SNAPSHOT_DATA,
        need=needs.SNAPSHOT,
        columns=typed_columns("device event time_ns requested_bytes device_free_bytes stream", integers="event stream")
        | _STACKS
        | {"is_fatal": "boolean"},
        totals_over=("steps",),
        is_public=False,
    ),
    "cards": Table(
        description="The size of each card, and the most of it that the process could reserve.",
        holds=translatable("sizes of the cards"),
        remedy=_KITS_MEMORY_DATA,
        columns=typed_columns("device total_bytes usable_bytes"),
        is_timeless=True,
        is_public=False,
    ),
    "residents": Table(
        description="The weights, gradients and optimizer state that were there as a recording began or ended.",
        legend=(
            "moment is start or end. released_ns is when one from the start was freed. window is that of the "
            "profiler's files, and NA for a snapshot."
        ),
        holds=translatable("sizes of the weights and the optimizer's state"),
        remedy=_KITS_MEMORY_DATA,
        columns=typed_columns(
            "device address size_bytes role module moment released_ns window", integers="address window"
        )
        | {"is_sharded": "boolean"},
        is_timeless=True,
        vocabulary=("role", "moment"),
        is_public=False,
    ),
    "lines": Table(
        description="The line of the user's code that a thread ran from start_ns until the next row. NA is for none.",
        holds=translatable("times of the lines of code"),
        remedy=_KITS_MEMORY_DATA,
        columns=typed_columns("thread start_ns", integers="thread") | _STACKS,
        is_timeless=True,
        is_public=False,
    ),
}
PUBLIC_TABLES = [name for name, table in TABLES.items() if table.is_public]
# Those that only a snapshot of the allocator gives, and all that one can give
SNAPSHOT_TABLES = ("history", "reserves", "history_steps", "segment_blocks", "segments")
MEMORY_TABLES = (*SNAPSHOT_TABLES, "memory", "operator_memory", "failures", "cards", "residents", "lines")


def check_narrowing(name: str, table: Table) -> None:
    """Refuse an entry for which `select` would pass on the totals of the whole capture as those of a part."""
    tells_steps = "step" in table.columns or table.timed_by is not None or table.is_link or table.is_timeless
    mixes_devices = (
        table.derivation is not None
        and "device" in TABLES[table.derivation.basis].columns
        and "device" not in table.columns
    )
    if not tells_steps and "steps" not in table.totals_over:
        raise ValueError(f'The rows of {name} have no step. Give it timed_by, or put "steps" in its totals_over.')
    if mixes_devices and "devices" not in table.totals_over:
        raise ValueError(f'The rows of {name} have no device. Put "devices" in its totals_over.')


for _name, _table in TABLES.items():
    check_narrowing(_name, _table)


def conform(name: str, frame: pd.DataFrame | None = None) -> pd.DataFrame:
    """Return `frame` as the table `name`: its columns first, typed and NA where absent, and any others after them."""
    if frame is None:
        frame = pd.DataFrame()
    return with_columns(frame, TABLES[name].columns)
