"""Compiles the Triton kernels for a GPU that is not there: ``python compile_triton.py ARCH`` prints a JSON report.

The real launchers run on CPU tensors, so each kernel is specialised exactly as a GPU would have it. Nothing executes.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

from fastgcl.backends import triton as kernels
from fastgcl.backends.contract import AdamState, Dropout, Noise
from fastgcl.graph import Graph

NODES = 300


class AbsentGpu:
    def __init__(self, arch):
        self.arch = arch

    def get_current_target(self):
        return GPUTarget("cuda", self.arch, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_instead_of_launching(arch):
    """Returns the dict that the compiled kernels will gather in."""
    compiled, run = {}, triton.JITFunction.run

    def warm_up(self, *args, grid, warmup, **options):
        kernel = run(self, *args, grid=grid, warmup=True, **options)
        compiled[kernel.hash] = kernel

    triton.runtime.driver.set_active(AbsentGpu(arch))
    triton.JITFunction.run = warm_up
    return compiled


def star():
    return Graph.from_pairs([0] * NODES, range(NODES), (NODES, NODES))


def launch_by_width(width):
    graph, seed, some = star(), torch.tensor(1), torch.ones(NODES, dtype=torch.bool)
    x, rows = torch.zeros(3, NODES, width), torch.zeros(2048, dtype=torch.int64)
    half, batch = x.bfloat16(), torch.zeros(2048, width)
    noise = Noise((0.0, 0.1, 0.1), seed, 1, 0, width)
    kernels.product(graph, x[:1])
    kernels.product(graph, x[:1], noise=noise)
    kernels.product(graph, x[:1], live=some, dropout=Dropout(0.1, seed, 1, transposed=True))
    kernels.product(graph, half, needed=some, noise=noise, dropout=Dropout(0.6, seed, 1), dtype=torch.bfloat16)
    kernels.gather([x[0], half[1], half[2]], [0.5] * 3, rows)
    kernels.scatter_add(x[0], rows, batch, 0.5)
    kernels.drop_messages(x, Dropout(0.1, seed, 1), 0)
    kernels.candidate_scores(batch, x[0], rows[:, None].repeat(1, 64))
    for precision in ("ieee", "tf32"):
        torch.backends.cuda.matmul.fp32_precision = precision
        kernels.info_nce(batch, batch, 0.2, rows.bool(), True)


def launch_the_rest():
    graph, seed, x = star(), torch.tensor(1), torch.zeros(NODES, 64)
    kernels.info_nce(x, x, 0.2, None, False)
    kernels.topk(x, x, 20, graph, None)
    kernels.sample_negatives(graph, torch.zeros(2048, dtype=torch.int64), 64, seed)
    kernels.adam(x, x, AdamState(x, x, seed, torch.tensor(1e-3), (0.9, 0.999), 1e-8))


def describe(kernel):
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin.name]
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
    constants = {kernel.src.fn.arg_names[path[0]]: value for path, value in kernel.src.constants.items()}
    return {
        "name": kernel.name,
        "constants": {name: value for name, value in constants.items() if name.isupper()},
        "registers": int(usage["REG"]),
        "spilled_bytes": int(usage["STACK"]) + int(usage["LOCAL"]),
        "shared_bytes": kernel.metadata.shared,
        "tensor_cores": bool(re.search(r"\b(wg)?mma\.", kernel.asm["ptx"])),
        "vector_loads": bool(re.search(r"ld\.global\S*\.v[24]\.", kernel.asm["ptx"])),
    }


if __name__ == "__main__":
    compiled = compile_instead_of_launching(int(sys.argv[1]))
    launch_by_width(64)
    launch_by_width(128)
    launch_the_rest()
    print(json.dumps([describe(kernel) for kernel in compiled.values()]))
