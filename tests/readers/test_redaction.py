import io
import json
import shutil
import zipfile
from pathlib import Path

import pyarrow.parquet as parquet
import pytest

import npuprof_nb
from data_samples.generator.job import Job
from npuprof_nb.model.info import Info
from npuprof_nb.readers.redaction import Redactor
from tests.builders import kineto_file, span
from tests.samples import shared_sample

SECRETS = ["zhangwei", "npu-node-17", "10.42.7.19", "s3cr3t-t0ken", "moonshot", "/home/"]
FOLDER = "home/zhangwei/moonshot/npu-node-17_4242_20260115093000123_ascend_pt"


@pytest.fixture
def private(sample_copy, tmp_path):
    """The sample, with secrets in its path, its stacks, a kernel's and a module's name, its notes and its metadata."""
    folder = tmp_path / FOLDER
    shutil.move(sample_copy, folder)
    changes = {
        "train.py(": "/home/zhangwei/moonshot/my code/train.py(",
        "model.py(": "/mnt/nfs/zhangwei/moonshot/model.py(",
        "IndexPut": "IndexPut_zhangwei_10.42.7.19",
        "nn.Module: RMSNorm": "nn.Module: npu-node-17.RMSNorm",
    }
    for file in (folder / "ASCEND_PROFILER_OUTPUT").iterdir():
        text = file.read_text()
        for old, new in changes.items():
            text = text.replace(old, new)
        file.write_text(text)
    metadata = {"ENV_VARIABLES": {"TOKEN": "s3cr3t-t0ken"}, "parallel_group_info": {"10.42.7.19%eth0": {}}}
    (folder / "profiler_metadata.json").write_text(json.dumps(metadata))
    record = json.loads((folder / "npuprof_record.json").read_text())
    (folder / "npuprof_record.json").write_text(json.dumps(record | {"notes": [f"See {folder}, with s3cr3t-t0ken."]}))
    return npuprof_nb.load(folder)


def everything_in(file):
    if file.suffix == ".html":
        return file.read_text()
    with zipfile.ZipFile(file) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    tables = [parquet.read_table(io.BytesIO(data)) for name, data in parts.items() if name.endswith(".parquet")]
    dictionaries = [
        chunk.dictionary for table in tables for c in table for chunk in c.chunks if hasattr(chunk, "dictionary")
    ]
    return str(
        [parts["npuprof.json"], *(table.to_pydict() for table in tables), *(d.to_pylist() for d in dictionaries)]
    )


def leaked(file):
    text = everything_in(file)
    return [secret for secret in SECRETS if secret in text]


@pytest.mark.parametrize(("method", "name"), [("report", "r.html"), ("save", "s.npuprof")])
def test_no_secret_is_left_but_files_and_lines_are(private, tmp_path, method, name):
    write = getattr(private, method)
    assert leaked(write(tmp_path / name)) == SECRETS
    assert leaked(write(tmp_path / name, redact=True)) == []
    assert "/model.py(14)" in everything_in(tmp_path / name)


def test_the_figures_and_the_original_are_untouched(private, tmp_path):
    again = npuprof_nb.load(private.save(tmp_path / "s.npuprof", redact=True))
    for table in (lambda p: p.hotspots(by="source"), lambda p: p.modules()):
        assert table(again)["total_us"].tolist() == table(private)["total_us"].tolist()
    assert private.kernels["name"].str.contains("zhangwei").any()


def test_reports_of_a_diff_and_a_cluster(private, tmp_path):
    d = npuprof_nb.diff(shared_sample(), private)
    job = Job(dp=1).write(private.info.path.with_name("job"))
    (job / "rank1_ascend_pt/ASCEND_PROFILER_OUTPUT/communication.json").write_text("{")
    for each in (d, npuprof_nb.load_cluster(job)):
        assert "zhangwei" in leaked(each.report(tmp_path / "r.html"))
        assert leaked(each.report(tmp_path / "r.html", redact=True)) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/li/.local/lib/python3.9/site-packages/torch/nn/a.py(3): f", ".../site-packages/torch/nn/a.py(3): f"),
        ("/home/li/conda/lib/python3.9/json/decoder.py(3): f", ".../lib/python3.9/json/decoder.py(3): f"),
        ("/home/li/src/pytorch/torch/nn/a.py(3): f", ".../torch/nn/a.py(3): f"),
        (r"C:\Users\Li Na\x\train.py(12): main", ".../train.py(12): main"),
        ("read /data/team/x.csv and /root/runs", "read .../x.csv and ..."),
        ("tcp://master.corp:29500 fe80::1 li@corp.example", "tcp://address1 address2 address3"),
        ("10.0.0.1%eth0 10.0.0.2 10.0.0.1", "address1%eth0 address2 address1"),
        ("../../home/li/x/t.py(1): f", ".../t.py(1): f"),
        ("gpu7.corp.com:29500 s3://bucket/x.bin?key=1 train.py:120", "address1 s3://address2 train.py:120"),
        ("load /lustre/ann/weights", "load ..."),
        ("load /mnt/Team Share/ann.lee/w.pt, then /gpfs/ann.lee", "load .../w.pt, then ..."),
        (r"open c:\Program Files (x86)\O'Neil\x.json now", "open .../x.json now"),
        (r"\\nas01\share\ann\t.py(3): f", ".../t.py(3): f"),
        (r"read \\nas01\share\ann and D:/runs/Li Na", "read ... and ..."),
        ("read //nas01/ann/a.csv ~ann/runs", "read .../a.csv ..."),
        ("<module 'm' from '/opt2/ann/my runs'>", "<module 'm' from '...'>"),
        ("f(lambda at /build/ann/k.cu:12:3)", "f(lambda at .../k.cu:12:3)"),
        ("加载/lustre/ann/weights", "加载..."),
        ("/jfs/deepspeed/ann/train.py(3): f", ".../deepspeed/train.py(3): f"),
        ("/lustre/ann/Weights", "..."),
        *((same, same) for same in ("Transformer/Linear", "Default/network/Conv2D-op1", "torch/nn/a.py(3): f")),
        *((same, same) for same in ("/model/layers.0/q_proj/MatMul_1", "a / b in GB/s", "Net/(0)/Linear", "模型/块")),
        *((same, same) for same in ("c10::add", "aten::add_", "/model/layer1/Conv", "Net/data/Linear", "1,2.5;3")),
    ],
)
def test_texts(tmp_path, text, expected):
    assert Redactor([Info(path=tmp_path, format="", backend="npu")], [])(text) == expected


def test_names_go_in_any_case_and_environment_values_only_in_their_own():
    info = Info(path=Path("/data/run"), format="", backend="npu", metadata={"ENV_VARIABLES": {"DECAY": "linear"}})
    redactor = Redactor([info], [r"c:\users\Zorbak\x"])
    assert redactor("ZORBAK::scale zorbak linear Net/Linear") == "redacted::scale redacted redacted Net/Linear"
    assert redactor("/data/run_of_ann/x /data/run/ann/k.csv, /data/run.") == "... .../k.csv, ...."


def test_names_are_learnt_from_a_traces_header(tmp_path):
    header = {"host_name": "quux-07", "traceName": "/home/zorbak/t.json"}
    trace = kineto_file(tmp_path / "t.json", [span("cpu_op", "sync quux-07 zorbak", 0, 5)], **header)
    text = everything_in(npuprof_nb.load(trace).save(tmp_path / "s.npuprof", redact=True))
    assert ("sync redacted redacted" in text, "quux" in text, "zorbak" in text) == (True, False, False)


def test_a_real_profile_keeps_its_lines(real, tmp_path):
    profile = npuprof_nb.load(real / "ascend/alexnet-text-level1", 0)
    assert "/home/" in everything_in(profile.save(tmp_path / "whole.npuprof"))
    file = profile.save(tmp_path / "s.npuprof", redact=True)
    assert "/home/" not in everything_in(file)
    ours, theirs = (each.hotspots(by="source") for each in (npuprof_nb.load(file), profile))
    assert ours["total_us"].tolist() == theirs["total_us"].tolist()
    assert ours["source"].str.contains(".../main.py(", regex=False).any()
