"""The CUDA kernels, their bindings and their launchers, on an emulated warp under the sanitizers."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[2]


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs g++ on Linux")
def test_the_lanes_match_the_reference_under_address_sanitizer(tmp_path):
    pybind11 = pytest.importorskip("pybind11")
    module, sources = tmp_path / "_cuda.so", ROOT / "csrc" / "cuda"
    compiler = ["g++", "-std=c++20", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-Werror", f"-I{sources}"]
    includes = ["-isystem", pybind11.get_include(), "-isystem", sysconfig.get_paths()["include"]]
    subprocess.run([*compiler, *includes, "-c", sources / "bindings.cpp"], cwd=tmp_path, check=True)
    sanitized = ["-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    objects = [HERE / "emulated_gpu.cpp", tmp_path / "bindings.o"]
    subprocess.run([*compiler, *sanitized, "-shared", *objects, "-o", module], check=True)

    # Loaded first, the sanitizer puts its guards around torch's tensors too.
    runtimes = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = os.environ | {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:detect_stack_use_after_return=0",
        "CUDA_VISIBLE_DEVICES": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "FASTGCL_EMULATED_CUDA": str(module),
    }
    tests = [HERE / "test_sparse.py", HERE / "test_training.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-s", "-p", "no:cacheprovider", "-k", "cuda", *tests]
    run = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "skipped" not in run.stdout
