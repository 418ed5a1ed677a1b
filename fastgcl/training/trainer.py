"""The training loop."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from fastgcl import checks
from fastgcl.backends import choose, memory
from fastgcl.data import Batches, Dataset
from fastgcl.models import Recommender
from fastgcl.training.evaluation import KS, METRICS, checked_ks, evaluate
from fastgcl.training.optimizer import Adam
from fastgcl.training.progress import Reporter
from fastgcl.training.stepper import Stepper

SELECTIONS = ("valid", "test", "last")
DEFAULTS = {"epochs": 100, "batch_size": 2048, "lr": 1e-3}
HELD_OUT_SHARE = 0.1


@dataclass
class Result:
    """``history`` has a record per epoch: ``epoch``, ``loss``, ``seconds`` of training, and the split it was scored on.

    ``valid`` and ``test`` are the metrics of ``best_epoch``, whose weights the model now holds.
    """

    backend: str
    select: str
    best_epoch: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)
    valid: dict[str, float] = field(default_factory=dict)
    test: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Trainer:
    """Trains a model with Adam and keeps the epoch with the best ``metric``.

    ``select`` picks that epoch on the ``valid`` split, on the ``test`` split as the papers do, or takes the ``last``.
    A run stops early after ``patience`` evaluations with no gain, but not before ``min_epochs``: contrastive models
    get worse for ten epochs or so before they get better. ``epochs``, ``batch_size`` and ``lr`` default to the model's.
    ``callback`` gets each epoch's record, and stops the run by returning True.
    """

    def __init__(
        self,
        model: Recommender,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        seed: int = 0,
        *,
        select: str = "valid",
        metric: str = "recall@20",
        patience: int = 10,
        min_epochs: int = 20,
        ks: Sequence[int] = KS,
        eval_every: int = 1,
        eval_users: int | None = None,
        sampled_items: int = 0,
        device: str | torch.device | None = None,
        progress: bool = True,
        callback: Callable[[dict[str, Any]], bool | None] | None = None,
    ) -> None:
        if not isinstance(model, Recommender):
            raise TypeError(f"model is a {type(model).__name__}, but it must be a fastgcl.Recommender")
        given = {"epochs": epochs, "batch_size": batch_size, "lr": lr}
        chosen = DEFAULTS | model.training_defaults | {name: v for name, v in given.items() if v is not None}
        self.model, self.callback, self.seed = model, callback, checks.seed(seed)
        self.epochs = checks.whole("epochs", chosen["epochs"], 1)
        self.batch_size = checks.whole("batch_size", chosen["batch_size"], 1)
        self.lr = checks.positive("lr", chosen["lr"])
        self.select = checks.one_of("select", select, SELECTIONS)
        self.metric, self.ks = metric, checked_ks([*ks, _metric_k(metric)])
        self.patience = checks.whole("patience", patience, 1)
        self.min_epochs = checks.whole("min_epochs", min_epochs)
        self.eval_every = checks.whole("eval_every", eval_every, 1)
        self.eval_users = None if eval_users is None else checks.whole("eval_users", eval_users, 1)
        self.sampled_items = checks.whole("sampled_items", sampled_items)
        self.device = _checked_device(device)
        self.sharded = dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1
        self.reporter = Reporter(progress and not (self.sharded and dist.get_rank()))

    def fit(self) -> Result:
        self._prepare()
        result = self.result
        try:
            while len(result.history) < self.epochs and not self._stalled():
                record = self._epoch(len(result.history) + 1)
                self.reporter.epoch(record, self.select, self.metric)
                if self.callback is not None and self.callback(record) is True:
                    break
        finally:
            if self.best_weights:
                self.model.load_state_dict(self.best_weights)
            self.model.eval()
            memory.release()
        if not self.best_weights:
            result.best_epoch = len(result.history)
        scored = result.history[result.best_epoch - 1]
        for split in ("valid", "test"):
            if getattr(self.model.data, split).nnz:
                setattr(result, split, scored.get(split) or self.evaluate(split))
        memory.release()
        return result

    def evaluate(self, split: str = "test") -> dict[str, float]:
        """The metrics of the model as it is now."""
        options = {"eval_users": self.eval_users, "sampled_items": self.sampled_items, "seed": self.seed}
        return evaluate(*self.model.embeddings(), self.model.data, split, self.ks, **options)  # type: ignore[arg-type]

    def _prepare(self) -> None:
        model = self.model
        if self.sharded:
            model.shard_columns()
        self.result = Result(choose("product", self.device, next(model.parameters()).dtype).backend, self.select)
        self.best_weights: dict[str, Tensor] = {}
        data = self._split(model.data)
        if data is not model.data:
            model.bind(data)
        model.to(self.device)
        self.batches = Batches(data.train, self.batch_size, self.seed, self.device)
        if not len(self.batches):
            raise ValueError("there is nothing to train on: no user has both a train item and an unseen item")
        if self.batches.skipped:
            self._note(f"{self.batches.skipped} train pairs are skipped: their users have every item, so no negative")
        if self.eval_users is not None:
            self._note(f"metrics are for a seeded sample of at most {self.eval_users} users")
        if self.sampled_items:
            self._note(f"sampled_* metrics rank each held-out item against {self.sampled_items} sampled items only")
        self.optimizer = Adam(model.parameters(), self.lr)
        if self.device.type == "cuda":
            from fastgcl.training.captured import make_stepper

            self.stepper: Stepper = make_stepper(model, self.optimizer, self.batches)
        else:
            self.stepper = Stepper(model, self.optimizer, self.batches)

    def _split(self, data: Dataset) -> Dataset:
        if self.select == "last":
            return data.train_on_all() if data.valid.nnz else data
        if self.select == "test":
            self._note("the best epoch is chosen on the test split, as the papers do; the test figures are optimistic")
        missing = [split for split in dict.fromkeys([self.select, "test"]) if not getattr(data, split).nnz]
        if missing:
            shares = {split: HELD_OUT_SHARE * (split in missing) for split in ("valid", "test")}
            data = data.hold_out(**shares, seed=self.seed)
            for split in missing:
                self._note(f"there is no {split} split, so {getattr(data, split).nnz} train pairs are held out as one")
        if not getattr(data, self.select).nnz:
            self._note(f"the data is too small for a {self.select} split, so the last epoch is kept")
        return data

    def _note(self, text: str) -> None:
        self.result.notes.append(text)
        self.reporter.say(f"note: {text}")

    def _epoch(self, epoch: int) -> dict[str, Any]:
        start = time.perf_counter()
        # A user's model may draw from torch's generator. Seeding it by epoch makes that repeatable and resumable.
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed((self.seed + epoch * 0x9E3779B97F4A7C15) % 2**64)
            loss = self._train(epoch)
            self.model.after_epoch(epoch)
        record: dict[str, Any] = {"epoch": epoch, "loss": loss, "seconds": time.perf_counter() - start}
        self.model.eval()
        due = epoch % self.eval_every == 0 or epoch == self.epochs
        if due and self.select != "last" and getattr(self.model.data, self.select).nnz:
            record[self.select] = self.evaluate(self.select)
            if record[self.select][self.metric] > self._best_score():
                self.result.best_epoch = epoch
                self.best_weights.clear()
                self.best_weights |= {k: v.to("cpu", copy=True) for k, v in self.model.state_dict().items()}
        self.result.history.append(record)
        return record

    def _train(self, epoch: int) -> float:
        self.model.train()
        total = torch.zeros((), dtype=torch.float64, device=self.device)
        for loss in self.reporter.track(self.stepper.epoch(epoch), len(self.batches), epoch, self.epochs):
            total += loss
            # On a GPU, looking would stall the device, so the check waits for the epoch's end.
            if self.device.type == "cpu" and not math.isfinite(total):
                break
        if not math.isfinite(total):
            raise FloatingPointError(
                f"the loss became non-finite ({total.item()}) in epoch {epoch}; lr is {self.lr}, so try a lower one"
            )
        return total.item() / len(self.batches)

    def _best_score(self) -> float:
        best = self.result.best_epoch
        return self.result.history[best - 1][self.select][self.metric] if best else -math.inf

    def _stalled(self) -> bool:
        history, best = self.result.history, self.result.best_epoch
        return len(history) >= self.min_epochs and sum(self.select in r for r in history[best:]) >= self.patience


def _metric_k(metric: str) -> int:
    name, _, k = str(metric).partition("@")
    if name not in METRICS or not k.isdecimal() or k != str(int(k)):
        raise ValueError(f"metric is {metric!r}; write it as NAME@K, with NAME one of {', '.join(METRICS)}")
    return int(k)


def _checked_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(device)
    except RuntimeError as error:
        raise ValueError(f"device is {device!r}; use cpu, cuda or cuda:N") from error
    if device.type == "cpu":
        return torch.device("cpu")
    count = torch.cuda.device_count()
    if device.type != "cuda" or (device.index or 0) >= count:
        raise ValueError(f"device is {str(device)!r}, but torch sees {count} CUDA GPUs; use cpu or one of those")
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
