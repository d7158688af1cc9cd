"""The real W&B client, in a process that has only loopback wherever the system allows that."""

import json
import signal
import socket
import struct
import time

import pytest
from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7


def read_records(run):
    """An offline run is a LevelDB log of the client's protocol buffers."""
    (path,) = run.folder.glob("wandb/offline-run-*/*.wandb")
    content, at, pending, records = path.read_bytes(), HEADER, b"", {}
    while at < len(content):
        if (left := BLOCK - at % BLOCK) < HEADER:
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", content, at)
        pending += content[at + HEADER : at + HEADER + length]
        at += HEADER + length
        if kind in (1, 4):  # whole, or the last part
            record, pending = Record.FromString(pending), b""
            name = record.WhichOneof("record_type")
            records.setdefault(name, []).append(getattr(record, name))
    return records


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_an_offline_run_records_the_sweep(run, spawn):
    process = spawn(run, "logger=wandb", "logger.tags=[small]")
    process.join()
    assert process.exitcode == 0
    records = read_records(run)
    (started,), (ended,) = records["run"], records["exit"]
    assert values(started.config.update)["model"]["hidden"] == 8
    assert (started.tags, ended.exit_code) == (["small"], 0)
    summary = values(item for record in records["summary"] for item in record.update)
    assert summary["test_accuracy"] == run.summary["test"]["accuracy"]
    history = [values(record.item) for record in records["history"]]
    last = [row for row in history if "stage1/kl" in row][-1]
    assert last["stage1/kl"] == pytest.approx(run.members.kl[:4].mean(), rel=1e-5)
    assert last["stage1/elbo"] == pytest.approx(last["stage1/log_likelihood"] - last["stage1/kl"])
    (table,) = run.folder.glob("wandb/offline-run-*/files/media/table/members*")
    elbos = [row[3] for row in json.loads(table.read_text())["data"]]
    assert elbos == pytest.approx(run.members.elbo.tolist())
    assert any(key.startswith("dimensions") for key in history[-1])
    (model,) = (artifact for artifact in records["artifact"] if artifact.type == "model")
    assert {entry.path for entry in model.manifest.contents} == {"model.json", "arrays.safetensors"}
    assert "stats" not in records


def test_sigterm_closes_the_run_as_failed(run, spawn):
    process = spawn(run, "logger=wandb", "trainer.max_epochs=1000000")
    while process.is_alive() and not list(run.folder.glob("jobs/*.started")):
        time.sleep(0.01)
    process.terminate()
    process.join()
    assert process.exitcode == 128 + signal.SIGTERM
    assert read_records(run)["exit"][0].exit_code == 1
    assert list(run.folder.glob("checkpoints/*"))


@pytest.mark.slow
def test_an_unreachable_server_falls_back_to_an_offline_run(run, spawn):
    with socket.socket() as deaf:  # holds a port on which nothing listens
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        prelude = (
            f"os.environ.update(WANDB_BASE_URL={url!r}, WANDB_API_KEY='0' * 40)\n"
            "from rpvbnn.sweep import tracking; tracking._SECONDS_TO_CONNECT = 2"
        )
        process = spawn(run, "logger=wandb", "logger.mode=online", prelude=prelude)
        process.join()
    assert process.exitcode == 0
    assert run.summary["complete"]
    assert "wandb sync" in run.folder.with_suffix(".log").read_text()
    assert read_records(run)["exit"][0].exit_code == 0
