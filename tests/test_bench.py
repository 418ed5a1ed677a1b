"""The benchmark scripts work. No time is judged here."""

import json

import pytest
import torch

from bench import cases, gpu_check, run, scale
from fastgcl import Dataset


def results(folder):
    return [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]


def test_run_checks_and_reports_every_case(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(run, "YELP", (60, 80, 500))
    run.main(["--batch-size", "32", "--json", str(tmp_path / "all.json"), "--plot", str(tmp_path / "all.png")])
    assert list(json.loads((tmp_path / "all.json").read_text())["cases"]) == list(cases.CASES)
    assert (tmp_path / "all.png").read_bytes().startswith(b"\x89PNG")
    assert "papers' way" in capsys.readouterr().out


def test_a_wrong_result_is_never_timed(monkeypatch):
    monkeypatch.setattr(cases.ops, "info_nce", lambda a, b, temperature: (a * b).mean())
    with pytest.raises(AssertionError, match="differ from the reference"):
        cases.info_nce(cases.Workload(Dataset.generate(20, 30, 100), batch_size=8))


def test_scale_gives_its_figures():
    figures = scale.whole_run("tiny", 2) | scale.speed("tiny")
    assert all(value > 0 for value in figures.values())


def test_the_gpu_check_rehearses(tmp_path):
    assert gpu_check.main(["--out", str(tmp_path), "--rehearse", "--parts", "ops", "train", "sweep"]) == 0
    lines = results(tmp_path)
    assert {"spmm", "hop_mix", "info_nce_large"} <= {line.get("case") for line in lines}
    assert {"product", "info_nce"} <= {line.get("sweep") for line in lines}
    assert any(line.get("train") == "xsimgcl" and "best_epoch" in line for line in lines)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.txt", "results.jsonl"]


def test_the_gpu_check_goes_on_past_a_crash_and_a_hang(tmp_path):
    programs = {"crash": "print('last words'); raise SystemExit(3)", "hang": "import time; time.sleep(99)", "fine": ""}
    assert not gpu_check.run_part({name: ["-c", code] for name, code in programs.items()}, tmp_path, 3)
    assert [line["outcome"] for line in results(tmp_path)] == ["failed", "out of time", "ok"]
    assert "last words" in (tmp_path / "log.txt").read_text()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_the_gpu_check_gives_no_cpu_figure_as_a_gpus(tmp_path):
    assert gpu_check.main(["--out", str(tmp_path), "--data", str(tmp_path), "--parts", "ops"]) == 1
    assert "torch finds no GPU" in (tmp_path / "log.txt").read_text()
