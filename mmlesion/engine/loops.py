"""The training loop: one learning rate schedule, advanced by steps or by wall-clock time."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, override

import numpy as np
import torch
from mmengine.dist import broadcast, get_rank
from mmengine.runner import EpochBasedTrainLoop, Runner
from mmengine.runner.loops import _InfiniteDataloaderIterator

from mmlesion.datasets import StreamSampler
from mmlesion.engine.cuda_graph import GraphedStep
from mmlesion.errors import InputError
from mmlesion.models.finite import NotFiniteError
from mmlesion.registry import LOOPS

# Under a time budget, intermediate validation is skipped while it exceeds this fraction of the
# time.
_MAX_VAL_TIME_FRACTION = 0.05
_DIVERGENCE_HINT = "start a new run with a lower learning rate (optim_wrapper.optimizer.lr)"


@LOOPS.register_module()
class ScheduleLoop(EpochBasedTrainLoop):
    """A loop that trains for ``max_epochs`` of ``epoch_steps``, or scales that to ``minutes``.

    ``position`` counts the schedule's steps. Without ``minutes``, each optimizer step increments
    it. With ``minutes``, it follows rank 0's clock, so an epoch is a fraction of the time budget
    and any mmengine scheduler works unchanged.

    Args:
        runner: Set by the runner.
        dataloader: Set by the runner.
        max_epochs: The number of epochs in the schedule. A checkpoint is written after each.
        epoch_steps: The number of steps per epoch. Defaults to one pass over the data.
        val_interval: Epochs between validations. The last epoch is always validated. Defaults to 1.
        minutes: The time budget. Set by ``--minutes``. Defaults to None.
        cuda_graph: Replay steps as CUDA graphs where supported. Defaults to True.
        compile_backbone: Also compile the backbone for the CUDA graphs, which saves time only in a
            long run. Defaults to False.
    """

    def __init__(
        self,
        runner: Runner,
        dataloader: dict,
        max_epochs: int,
        epoch_steps: int | None = None,
        val_interval: int = 1,
        minutes: float | None = None,
        cuda_graph: bool = True,
        compile_backbone: bool = False,
    ) -> None:
        super().__init__(runner, dataloader, max_epochs, val_interval=val_interval)
        self.epoch_steps = epoch_steps or len(self.dataloader)
        self._max_iters = self.max_epochs * self.epoch_steps
        if self._max_iters < 1 or val_interval < 1 or not (minutes is None or 0 < minutes < np.inf):
            raise InputError(
                "max_epochs, epoch_steps, val_interval and minutes must be positive, got "
                f"{max_epochs}, {self.epoch_steps}, {val_interval} and {minutes}"
            )
        self.minutes = minutes
        self.cuda_graph = cuda_graph
        self.compile_backbone = compile_backbone
        self.position = 0
        self.position_delta = 0  # of the last step
        self._val_seconds = 0.0

    @property
    def progress(self) -> float:
        """The completed fraction of the schedule."""
        return self.position / self.max_iters

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore ``position``, and ``minutes`` unless it is set, from a checkpoint's schedule."""
        self.position = state["position"]
        self.minutes = self.minutes or state["minutes"]

    @override
    def run(self) -> torch.nn.Module:
        self.runner.call_hook("before_train")
        if self.minutes:  # gradient accumulation relies on the step count, which is unknown
            self.runner.optim_wrapper.initialize_count_status(self.runner.model, self._iter, -1)
        # A checkpoint is written before its epoch's validation, which may have been interrupted.
        self._validate_if_due()
        self._batches = self._make_batch_iterator()
        self._train_step = self._make_train_step()
        self._start_time: float | None = None
        while self._epoch < self._max_epochs and not self.stop_training:
            self.run_epoch()
            self._validate_if_due()
        del self._batches  # shuts down the dataloader's workers
        self.runner.call_hook("after_train")
        return self.runner.model

    @override
    def run_epoch(self) -> None:
        # Seeding each epoch makes a resumed run sample the same anchors as an uninterrupted run.
        seed = np.random.SeedSequence([self.runner.seed, self._epoch, get_rank()])
        torch.manual_seed(int(seed.generate_state(1)[0]))
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        end_position = (self._epoch + 1) * self.epoch_steps
        first_iter = self._iter
        while self.position < end_position:
            batch_index = self._iter - first_iter
            batch = next(self._batches)
            self.runner.call_hook("before_train_iter", batch_idx=batch_index, data_batch=batch)
            outputs = self._train_step(batch)
            if not outputs["loss"].isfinite():
                raise InputError(
                    f"the loss is not finite at step {self._iter + 1}: {_DIVERGENCE_HINT}"
                )
            new_position = (
                min(self._compute_clock_position(), end_position)
                if self.minutes
                else self.position + 1
            )
            self.position_delta = new_position - self.position
            self.position = new_position
            self.runner.call_hook(
                "after_train_iter", batch_idx=batch_index, data_batch=batch, outputs=outputs
            )
            self._iter += 1
        if self._epoch + 1 == self._max_epochs:
            self._check_outputs(batch)
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1

    @torch.no_grad()
    def _check_outputs(self, batch: Any) -> None:
        """Raise if the final outputs are not finite.

        No later loss reveals a divergence in the last step, and a run may have no val split.
        """
        model = getattr(self.runner.model, "module", self.runner.model).eval()
        is_padded = isinstance(batch["data_samples"], torch.Tensor)  # valid only in loss mode
        try:
            model(
                **model.data_preprocessor(batch, is_padded), mode="loss" if is_padded else "predict"
            )
        except NotFiniteError:
            raise InputError(
                f"the trained model's outputs are not finite: {_DIVERGENCE_HINT}"
            ) from None

    def _make_batch_iterator(self) -> Iterator[Any]:
        if isinstance(self.dataloader.sampler, StreamSampler):
            self.dataloader.sampler.start = self._iter * self.dataloader.batch_size
        return _InfiniteDataloaderIterator(self.dataloader)

    def _make_train_step(self) -> Callable[[Any], dict[str, torch.Tensor]]:
        model = self.runner.model
        optim_wrapper = self.runner.optim_wrapper
        if self.cuda_graph and GraphedStep.is_supported(model, optim_wrapper):
            return GraphedStep(model, optim_wrapper, compile_backbone=self.compile_backbone)
        return partial(model.train_step, optim_wrapper=optim_wrapper)

    def _compute_clock_position(self) -> int:
        assert self.minutes
        budget_seconds = 60 * self.minutes
        now = time.monotonic()
        if self._start_time is None:  # the first step is warmup, and is not timed
            self._start_time = now - self.progress * budget_seconds
        return max(
            self.position,
            _broadcast_int(int((now - self._start_time) / budget_seconds * self.max_iters)),
        )

    def _validate_if_due(self) -> None:
        is_last_epoch = self._epoch == self._max_epochs
        is_due = is_last_epoch or (self._epoch > 0 and self._epoch % self.val_interval == 0)
        if self.runner.val_loop is None or not is_due:
            return
        is_over_budget = (
            self.minutes
            and self._val_seconds > _MAX_VAL_TIME_FRACTION * 60 * self.minutes * self.progress
        )
        if is_last_epoch or not _broadcast_int(bool(is_over_budget)):
            start_time = time.monotonic()
            self.runner.val_loop.run()
            self._val_seconds += time.monotonic() - start_time


def _broadcast_int(value: int) -> int:
    tensor = torch.tensor(int(value))
    broadcast(tensor)
    return int(tensor)
