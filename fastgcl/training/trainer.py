"""The training loop."""

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from fastgcl import checks
from fastgcl.backends import choose, memory
from fastgcl.data import Batches, Dataset
from fastgcl.folder import Manifest
from fastgcl.models import Recommender, footprint
from fastgcl.training import ranks
from fastgcl.training.checkpoint import Checkpoint
from fastgcl.training.evaluation import KS, METRICS, checked_ks, evaluate
from fastgcl.training.optimizer import Adam
from fastgcl.training.progress import Reporter
from fastgcl.training.stepper import Stepper

SELECTIONS = ("valid", "test", "last")
DEFAULTS = {"epochs": 100, "batch_size": 2048, "lr": 1e-3}
HELD_OUT_SHARE = 0.1
# What a folder records of a Trainer.
_SETTINGS = "epochs batch_size lr seed select metric patience min_epochs ks eval_every eval_users sampled_items"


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
    ``callback`` gets each epoch's record, and stops the run by returning True. ``refine`` may change the data once it
    is split, as denoising does.

    With ``out``, each epoch is saved to that folder. ``resume`` goes on from its last epoch, or starts if it has none.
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
        refine: Callable[[Dataset], Dataset] | None = None,
        out: str | os.PathLike[str] | None = None,
        resume: bool = False,
        overwrite: bool = False,
    ) -> None:
        if not isinstance(model, Recommender):
            raise TypeError(f"model is a {type(model).__name__}, but it must be a fastgcl.Recommender")
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise ValueError(
                f"this {type(model).__name__} has nothing to train; "
                "to train a saved model of your own class further, pass model_class to load"
            )
        if out is None and (resume or overwrite):
            raise ValueError(f"{'resume' if resume else 'overwrite'} needs a folder, but there is none; add --out DIR")
        if resume and overwrite:
            raise ValueError("resume keeps the folder's run and overwrite replaces it; use one of them")
        self.refine, self.out, self.resume, self.overwrite = refine, out, resume, overwrite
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
        self.reporter = Reporter(progress and ranks.is_first())

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SETTINGS.split()}

    def fit(self) -> Result:
        """Train, and leave the model with the chosen epoch's weights. Under ``torch.distributed``, on every rank."""
        model = self.model
        footprint.check_run(model.data, model.settings, self.batch_size, self.device, ranks.count())
        if ranks.count() > 1:
            model.shard_columns()
        with ExitStack() as stack:
            stack.callback(memory.release)
            checkpoint = None if self.out is None else Checkpoint(self.out, model)
            before = None if checkpoint is None else stack.enter_context(checkpoint.held(self.resume, self.overwrite))
            self._prepare()
            result = self.result
            if checkpoint is not None:
                self._go_on(checkpoint, before)
            self._loop(checkpoint)
            model.join_columns()
            scored = result.history[result.best_epoch - 1]
            for split in ("valid", "test"):
                if getattr(model.data, split).nnz:
                    setattr(result, split, scored.get(split) or self.evaluate(split))
            model.run = self._run(finished=True)
            if checkpoint is not None:
                checkpoint.commit(model.run, self.best_epoch)
        return result

    def evaluate(self, split: str = "test") -> dict[str, float]:
        """The metrics of the model as it is now."""
        options: dict[str, Any] = {"eval_users": self.eval_users, "sampled_items": self.sampled_items}
        return evaluate(*self.model.embeddings(), self.model.data, split, self.ks, seed=self.seed, **options)

    def _prepare(self) -> None:
        model = self.model
        model.run = None
        self.result = Result(choose("product", self.device, next(model.parameters()).dtype).backend, self.select)
        # The best of the regular evaluations. A last epoch that falls between two of them can be the result's best
        # but never this, so a run that is resumed with more epochs ends as an unbroken one does.
        self.best_epoch = 0
        self.best_weights: dict[str, Tensor] = {}
        data = self._split(model.data)
        if self.refine is not None:
            data = self.refine(data)
        if data is not model.data:
            model.bind(data)
        model.to(self.device)
        self.batches = Batches(data.train, self.batch_size, self.seed, self.device)
        if not len(self.batches):
            raise ValueError("there is nothing to train on: no user has both a train item and an unseen item")
        if self.batches.skipped:
            self._note(f"{self.batches.skipped} train pairs are skipped: their users have every item, so no negative")
        for note in sampling_notes(self.eval_users, self.sampled_items):
            self._note(note)
        self.optimizer = Adam(model.parameters(), self.lr)

    def _go_on(self, checkpoint: Checkpoint, before: Manifest | None) -> None:
        if before is None:
            if self.resume:
                self.reporter.say(f"{self.out} holds no finished epoch, so the run starts from the beginning")
            return
        self.best_weights = checkpoint.restore(before, self.settings, self.optimizer)
        self.best_epoch = before["checkpoint"]["best_epoch"]
        history = self.result.history = before["run"]["history"]
        if len(history) < self.epochs and len(history) % self.eval_every:
            history[-1].pop(self.select, None)
        self.result.best_epoch = self._chosen_epoch()
        self.reporter.say(f"resuming {self.out} after epoch {len(history)}")

    def _loop(self, checkpoint: Checkpoint | None) -> None:
        history, stepper, whole_epoch = self.result.history, self._stepper(), True
        try:
            while len(history) < self.epochs:
                if self._stalled():
                    self._note(f"stopped early: {self.metric} gained nothing in {self.patience} evaluations")
                    break
                whole_epoch = False
                record = self._epoch(stepper, len(history) + 1)
                whole_epoch = True
                if checkpoint is not None:
                    checkpoint.write(self._run(finished=False), self.best_epoch, self.optimizer)
                self.reporter.epoch(record, self.select, self.metric)
                if self.callback is not None and _agreed(self.callback(record) is True):
                    break
        finally:
            if self.best_weights and not (whole_epoch and self.result.best_epoch == len(history)):
                self.model.restore(self.best_weights)
            self.best_weights = {}
            self.model.eval()

    def _stepper(self) -> Stepper:
        if self.device.type == "cuda":
            from fastgcl.training.captured import make_stepper

            return make_stepper(self.model, self.optimizer, self.batches, note=self._note)
        return Stepper(self.model, self.optimizer, self.batches)

    def _run(self, finished: bool) -> dict[str, Any]:
        return {"settings": self.settings, "finished": finished, **asdict(self.result)}

    def _split(self, data: Dataset) -> Dataset:
        if self.select == "last":
            return data.train_on_all()
        if self.select == "test":
            self._note("the best epoch is chosen on the test split, as the papers do; the test figures are optimistic")
        missing = [split for split in dict.fromkeys([self.select, "test"]) if not getattr(data, split).nnz]
        if missing:
            shares = {split: HELD_OUT_SHARE * (split in missing) for split in ("valid", "test")}
            data = data.hold_out(**shares, seed=self.seed)
            for split in missing:
                self._note(
                    f"there is no {split} split, so {getattr(data, split).nnz:,} train pairs are held out as one"
                )
        if not getattr(data, self.select).nnz:
            self._note(f"the data is too small for a {self.select} split, so the last epoch is kept")
        return data

    def _note(self, text: str) -> None:
        if text not in self.result.notes:
            self.result.notes.append(text)
            self.reporter.say(f"note: {text}")

    def _epoch(self, stepper: Stepper, epoch: int) -> dict[str, Any]:
        start = time.perf_counter()
        # A user's model may draw from torch's generator. Seeding it by epoch makes that repeatable and resumable.
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed((self.seed + epoch * 0x9E3779B97F4A7C15) % 2**64)
            loss = self._train(stepper, epoch)
            self.model.after_epoch(epoch)
        record: dict[str, Any] = {"epoch": epoch, "loss": loss, "seconds": time.perf_counter() - start}
        self.model.eval()
        regular = epoch % self.eval_every == 0
        if (regular or epoch == self.epochs) and self.select != "last" and getattr(self.model.data, self.select).nnz:
            record[self.select] = _agreed(self.evaluate(self.select))
        self.result.history.append(record)
        if regular and self._score(epoch) > self._score(self.best_epoch):
            self.best_weights.clear()
            self.best_weights |= {k: v.to("cpu", copy=True) for k, v in self.model.state_dict().items()}
            self.best_epoch = epoch
        self.result.best_epoch = self._chosen_epoch()
        return record

    def _train(self, stepper: Stepper, epoch: int) -> float:
        self.model.train()
        total = torch.zeros((), dtype=torch.float64, device=self.device)
        for loss in self.reporter.track(stepper.epoch(epoch), len(self.batches), epoch, self.epochs):
            total += loss
            # On a GPU, looking would stall the device, so the check waits for the epoch's end.
            if self.device.type == "cpu" and not math.isfinite(total):
                break
        if not math.isfinite(total):
            raise FloatingPointError(
                f"the loss became non-finite ({total.item()}) in epoch {epoch}; lr is {self.lr}, so try a lower one"
            )
        return total.item() / len(self.batches)

    def _score(self, epoch: int) -> float:
        """Minus infinity for epoch 0, and for one that was not evaluated."""
        return self.result.history[epoch - 1].get(self.select, {}).get(self.metric, -math.inf) if epoch else -math.inf

    def _chosen_epoch(self) -> int:
        last = len(self.result.history)
        return self.best_epoch if self.best_epoch and self._score(self.best_epoch) >= self._score(last) else last

    def _stalled(self) -> bool:
        history, best = self.result.history, self.best_epoch
        return len(history) >= self.min_epochs and sum(self.select in r for r in history[best:]) >= self.patience


def sampling_notes(eval_users: int | None, sampled_items: int) -> list[str]:
    notes = [f"metrics are for a seeded sample of at most {eval_users:,} users"] if eval_users else []
    if sampled_items:
        notes.append(f"sampled_* metrics rank each held-out item against {sampled_items:,} sampled items only")
    return notes


def _agreed(value: ranks.Value) -> ranks.Value:
    """Rank 0's ``value``, so that all ranks take the same turn."""
    return ranks.from_first(lambda: value)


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
