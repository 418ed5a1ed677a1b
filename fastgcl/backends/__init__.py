"""The kernels, one module per backend, and the choice between them."""

from fastgcl.backends.choice import BACKENDS, Choice, SlowPathWarning, choose, fusions, kernels, use

__all__ = ["BACKENDS", "Choice", "SlowPathWarning", "choose", "fusions", "kernels", "use"]
