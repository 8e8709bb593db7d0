"""Reads a run's event files with TensorBoard, and holds its traces to the Trace Event Format that Perfetto imports."""

import json
import os
import subprocess
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

import numpy
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

WEFT = os.environ.get("WEFT", "build/weft")
MIXTURE = "examples/moe.json"
FIELDS = {
    "X": {"ph", "pid", "tid", "name", "args", "cat", "ts", "dur"},
    "C": {"ph", "pid", "tid", "name", "args", "ts"},
    "M": {"ph", "pid", "tid", "name", "args"},
}


def train(out, options):
    words = [WEFT, "train", "--data", "README.md", "--tokenizer", "bytes", "--seq", "32", "--batch", "4", "--out", out]
    done = subprocess.run([*words, *options.split()], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def assert_holds_the_metrics(reader, out):
    expected = defaultdict(list)
    for line in (out / "metrics.jsonl").read_text().splitlines():
        record = json.loads(line)
        for name, value in record.items():
            if name != "step" and isinstance(value, int | float):
                expected[name].append((record["step"], float(numpy.float32(value))))
    reader.Reload()
    assert {name: [(s.step, s.value) for s in reader.Scalars(name)] for name in reader.Tags()["scalars"]} == expected
    times = [scalar.wall_time for scalar in reader.Scalars("loss")]
    assert times == sorted(times)


def test_tensorboard_reads_each_step_once_after_a_resume(tmp_path):
    options = "--model tiny --steps 8 --eval-every 2 --save-every 2 --resume "
    train(tmp_path, options + "--stop-after 5")
    watching = EventAccumulator(str(tmp_path / "tensorboard"))
    assert_holds_the_metrics(watching, tmp_path)

    # As if the run had died after step 5, and before its checkpoint.
    (tmp_path / "checkpoints/step-5").rename(tmp_path / "lost")
    train(tmp_path, options + "--lr 0.01")
    assert_holds_the_metrics(watching, tmp_path)
    assert_holds_the_metrics(EventAccumulator(str(tmp_path / "tensorboard")), tmp_path)
    [file] = [file for file in (tmp_path / "tensorboard").iterdir() if file.stat().st_size > 0]
    events = LegacyEventFileLoader(str(file)).Load()
    assert [event.step for event in events if any(v.tag == "loss" for v in event.summary.value)] == list(range(1, 9))


def check_trace(path):
    """Returns the names of the processes."""
    trace = json.loads(path.read_bytes().decode(), parse_float=Decimal, parse_constant=pytest.fail)
    assert set(trace) == {"displayTimeUnit", "otherData", "traceEvents"}
    processes, ends, counted = {}, {}, defaultdict(int)
    for event in trace["traceEvents"]:
        assert set(event) == FIELDS[event["ph"]], event
        assert isinstance(event["name"], str) and isinstance(event["args"], dict), event
        track = event["pid"], event["tid"]
        assert all(isinstance(number, int) and 0 < number < 2**31 for number in track), event
        if event["ph"] == "M":
            if event["name"] == "process_name":
                processes[event["pid"]] = event["args"]["name"]
            else:
                assert event["name"] == "thread_name" and track not in ends, event
                ends[track] = 0
        elif event["ph"] == "C":
            assert all(isinstance(value, int) and value >= 0 for value in event["args"].values()), event
            assert event["ts"] >= counted[event["pid"]], event
            counted[event["pid"]] = event["ts"]
        else:
            # Perfetto counts in nanoseconds, and drops a slice that overlaps another without nesting in it.
            assert event["ts"] * 1000 % 1 == 0 and event["dur"] * 1000 % 1 == 0, event
            assert event["dur"] >= 0 and event["ts"] >= ends[track], event
            ends[track] = event["ts"] + event["dur"]
    assert set(processes) == set(counted) == {pid for pid, _ in ends}
    return list(processes.values())


@pytest.mark.parametrize(
    ("options", "ranks"),
    [
        ("--model tiny", 1),
        ("--model tiny --tp 2 --sp --transport net", 2),
        ("--model tiny --cp 2 --dp 2 --zero 3", 4),
        ("--model tiny --pp 2 --pipeline zb-v --micro-batch 1", 2),
        (f"--model {MIXTURE} --ep 2 --pp 2 --pipeline dualpipe-v --micro-batch 1 --batch 8", 4),
    ],
)
def test_traces_keep_to_the_format(options, ranks, tmp_path):
    train(tmp_path, options + " --steps 4 --no-save --trace")
    assert check_trace(Path(tmp_path, "trace.json")) == [f"rank {rank}" for rank in range(ranks)]
    assert "rank 0" in check_trace(Path(tmp_path, "trace-predicted.json"))
