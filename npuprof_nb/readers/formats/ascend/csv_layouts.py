"""The columns of the CSV files of torch_npu and msprof, in each of their dialects."""

from npuprof_nb.readers.decode.layouts import Field, Layout

# The device tasks that are kernels, as against events, copies and the like.
KERNEL_TASKS = r"AI_?CORE|AI_VECTOR_CORE|MIX_AI[CV]|AI_?CPU|DSA(_SQE)?|KERNEL_\w+"

_DEVICE = Field("Device_id", "integer")
_DEVICE_BY_ID_OR_LABEL = {"device": _DEVICE, "device_label": Field("Device Type|Device")}

# A file is taken for the first layout that its header fits.
LAYOUTS = {
    "kernels": Layout(
        "kernel_details",
        {
            "step": Field("Step Id", "integer"),
            "device": _DEVICE,
            "stream": Field("Stream ID", "integer"),
            "name": Field("Name|Op Name", required=True),
            "type": Field("Type|OP Type"),
            "core": Field("Accelerator Core|Task Type"),
            "start_ns": Field("Start Time(us)|Task Start Time(us)", "instant", required=True),
            "duration_us": Field("Duration(us)|Task Duration(us)", "real", required=True),
            "wait_us": Field("Wait Time(us)|Task Wait Time(us)", "real"),
            "input_shapes": Field("Input Shapes"),
            "input_dtypes": Field("Input Data Types"),
            "output_shapes": Field("Output Shapes"),
            "output_dtypes": Field("Output Data Types"),
            "input_formats": Field("Input Formats"),
            "output_formats": Field("Output Formats"),
            "model_id": Field("Model ID", "integer"),
            "task_id": Field("Task ID", "integer"),
            "context_id": Field("Context ID", "integer"),
            "block_dim": Field("Block Dim|Block Num", "integer"),
            "mix_block_dim": Field("Mix Block Dim|Mix Block Num", "integer"),
            "op_state": Field("OP State"),
            "hf32_eligible": Field("HF32 Eligible"),
        },
        keys="name start_ns",
        takes_time=True,
    ),
    "op_statistic": Layout(
        "op_statistic",
        {
            "device": _DEVICE,
            "type": Field("OP Type", required=True),
            "core": Field("Core Type"),
            "count": Field("Count", "integer", required=True),
            "total_us": Field("Total Time(us)", "real", required=True),
            "min_us": Field("Min Time(us)", "real"),
            "mean_us": Field("Avg Time(us)", "real"),
            "max_us": Field("Max Time(us)", "real"),
            "share": Field("Ratio(%)", "percent"),
        },
        keys="type core",
    ),
    "step_trace": Layout(
        "step_trace_time",
        {
            "device": _DEVICE,
            "step": Field("Step", "integer"),
            "computing_us": Field("Computing", "real", required=True),
            "exposed_communication_us": Field("Communication(Not Overlapped)", "real", required=True),
            "overlapped_us": Field("Overlapped", "real"),
            "communication_us": Field("Communication", "real"),
            "free_us": Field("Free", "real", required=True),
            "stage_us": Field("Stage", "real"),
            "bubble_us": Field("Bubble", "real"),
            "preparing_us": Field("Preparing", "real"),
            "communication_not_overlapped_and_exclude_receive_us": Field(
                "Communication(Not Overlapped and Exclude Receive)", "real"
            ),
        },
        keys="step",
    ),
    "operators": Layout(
        "operator_details",
        {
            "name": Field("Name", required=True),
            "input_shapes": Field("Input Shapes"),
            "call_stack": Field("Call Stack"),
            "host_self_us": Field("Host Self Duration(us)", "real"),
            "host_total_us": Field("Host Total Duration(us)", "real", required=True),
            "device_self_us": Field("Device Self Duration(us)", "real"),
            "device_total_us": Field("Device Total Duration(us)", "real"),
        },
        keys="name",
        is_unique=False,
    ),
    "api_statistic": Layout(
        "api_statistic",
        {
            "device_id": Field("Device_id"),  # It can be the word "host".
            "level": Field("Level"),
            "name": Field("API Name", required=True),
            "count": Field("Count", "integer", required=True),
            "total_us": Field("Time(us)", "real", required=True),
            "min_us": Field("Min(us)", "real"),
            "mean_us": Field("Avg(us)", "real"),
            "max_us": Field("Max(us)", "real"),
        },
        keys="level name",
    ),
    "memory": Layout(
        "memory_record",
        {
            **_DEVICE_BY_ID_OR_LABEL,
            "component": Field("Component", required=True),
            "time_ns": Field("Timestamp(us)", "instant", required=True),
            "allocated_bytes": Field("Total Allocated(MB)", "MB", required=True),
            "reserved_bytes": Field("Total Reserved(MB)", "MB"),
            "active_bytes": Field("Total Active(MB)", "MB"),
            "stream_ptr": Field("Stream Ptr"),
        },
        keys="component time_ns",
        is_unique=False,
    ),
    "component_memory": Layout(
        "npu_module_mem",
        {
            **_DEVICE_BY_ID_OR_LABEL,
            "component": Field("Component", required=True),
            "time_ns": Field("Timestamp(us)", "instant", required=True),
            "reserved_bytes": Field("Total Reserved(MB)", "MB", required=True),
        },
        keys="component time_ns",
        is_unique=False,
    ),
    "operator_memory": Layout(
        "operator_memory",
        {
            **_DEVICE_BY_ID_OR_LABEL,
            "name": Field("Name", required=True),
            "size_bytes": Field("Size(KB)", "KB", required=True),
            "allocated_ns": Field("Allocation Time(us)", "instant"),
            "released_ns": Field("Release Time(us)", "instant"),
            "active_released_ns": Field("Active Release Time(us)", "instant"),
            "allocation_total_allocated_bytes": Field("allocation total allocated(MB)", "MB"),
            "allocation_total_reserved_bytes": Field("allocation total reserved(MB)", "MB"),
            "allocation_total_active_bytes": Field("allocation total active(MB)", "MB"),
            "release_total_allocated_bytes": Field("release total allocated(MB)", "MB"),
            "release_total_reserved_bytes": Field("release total reserved(MB)", "MB"),
            "release_total_active_bytes": Field("release total active(MB)", "MB"),
            "stream_ptr": Field("Stream Ptr"),
        },
        keys="name allocated_ns released_ns",
    ),
    "l2_cache": Layout(
        "l2_cache",
        {
            "device": _DEVICE,
            "stream": Field("Stream Id", "integer"),
            "task_id": Field("Task Id", "integer"),
            "name": Field("Op Name", required=True),
            "hit_rate": Field("Hit Rate", "real"),
            "victim_rate": Field("Victim Rate", "real", required=True),
        },
        keys="name task_id",
        is_unique=False,
    ),
    # These two are no tables of the kit's. Tasks stand in for the kernels, and ranges add to the events.
    "tasks": Layout(
        "task_time",
        {
            "device": _DEVICE,
            "name": Field("kernel_name", required=True),
            "core": Field("kernel_type", required=True),
            "stream": Field("stream_id", "integer"),
            "task_id": Field("task_id", "integer"),
            "start_ns": Field("task_start(us)", "instant", required=True),
            "duration_us": Field("task_time(us)", "real"),
        },
        keys="core start_ns",
        takes_time=True,
        timed_kinds=("core", KERNEL_TASKS),
    ),
    "ranges": Layout(
        "msprof_tx",
        {
            "process": Field("pid", "integer", required=True),
            "thread": Field("tid", "integer", required=True),
            "start_ns": Field("Start_time(us)", "instant", required=True),
            "end_ns": Field("End_time(us)", "instant", required=True),
            "name": Field("message", required=True),
            "domain": Field("domain"),
        },
        keys="process start_ns",
    ),
}
