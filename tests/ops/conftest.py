import pytest

from fastgcl import backends
from fastgcl.backends import cpu


@pytest.fixture(params=["reference", *cpu.instruction_sets()])
def backend(request):
    """The reference, and the CPU kernels on each instruction set that this processor has."""
    reference = request.param == "reference"
    with backends.use("reference") if reference else cpu.use_instruction_set(request.param):
        yield request.param
