"""Training and evaluation."""

from fastgcl.training.denoising import Denoising, denoise
from fastgcl.training.evaluation import evaluate
from fastgcl.training.optimizer import Adam
from fastgcl.training.trainer import Result, Trainer

__all__ = ["Adam", "Denoising", "Result", "Trainer", "denoise", "evaluate"]
