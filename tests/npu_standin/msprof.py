"""Stands in for CANN's msprof: invents one 600 us kernel for each millisecond of the capture.

STANDIN_MSPROF makes it misbehave: ``fail`` exits with an error, ``idle`` finds no kernel, and ``hang=FILE`` writes
its process id to FILE and waits.
"""

import json
import os
import sys
import time
from pathlib import Path

if "--export=on" not in sys.argv:
    sys.exit(0)

mode, _, pid_file = os.environ.get("STANDIN_MSPROF", "").partition("=")
if mode == "fail":
    sys.exit("the stand-in was told to fail")
if mode == "hang":
    Path(pid_file).write_text(str(os.getpid()))
    time.sleep(300)

capture = Path(sys.argv[-1].split("=", 1)[1])
out = capture / "mindstudio_profiler_output"
out.mkdir(exist_ok=True)
begin, end = (
    int(json.loads((capture / "host" / name).read_text())["collectionTimeBegin"]) for name in ("start_info", "end_info")
)
level0 = '"Level0"' in next(capture.parent.glob("profiler_info*.json")).read_text()

NAME = "aclnnAddmm_MatMulCommon_MatMulV2"
events = [{"ph": "M", "name": "process_labels", "pid": pid, "tid": 0, "args": {"labels": "NPU 0"}} for pid in (1, 2)]
events += [
    {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}}
    for pid, name in ((1, "Ascend Hardware"), (2, "Overlap Analysis"))
]
rows = []
for flow, launch in enumerate(range(begin, begin if mode == "idle" else end, 1000)):
    start = f"{launch + 50}.125"
    link = {"cat": "HostToDevice", "name": "flow", "id": flow}
    events += [
        {"ph": "s", **link, "pid": 9, "tid": 9, "ts": f"{launch}.000"},
        {"ph": "f", **link, "pid": 1, "tid": 1, "ts": start},
        {"ph": "X", "name": NAME, "pid": 1, "tid": 1, "ts": start, "dur": 600, "args": {"Task Type": "AI_CORE"}},
        {"ph": "X", "name": "Computing", "pid": 2, "tid": 1, "ts": start, "dur": 600},
        {"ph": "X", "name": "Free", "pid": 2, "tid": 2, "ts": f"{launch + 650}.125", "dur": 400},
    ]
    kind, details = ("N/A,N/A", "0,0,N/A,N/A") if level0 else ("MatMulV2,AI_CORE", '8,8,"""4,64;64,64""",0.5')
    rows.append(f"0,{NAME},{kind},{start}\t,600,400,{details}\n")

(out / "msprof_1.json").write_text(json.dumps(events))
if rows:
    (out / "op_summary_1.csv").write_text(
        "Device_id,Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us),Task Wait Time(us),"
        "Block Dim,Block Num,Input Shapes,aic_mac_ratio\n" + "".join(rows)
    )
    (out / "op_statistic_1.csv").write_text(
        "Device_id,OP Type,Core Type,Count,Total Time(us),Min Time(us),Avg Time(us),Max Time(us),Ratio(%)\n"
        f"0,MatMulV2,AI_CORE,{len(rows)},{len(rows) * 600},600,600,600,100\n"
    )
time.sleep(0.5)  # torch_npu polls for these files, and fails the parse if msprof exits at once.
