"""Console progress output. The log file in the work directory has the details."""

import time
from datetime import timedelta
from typing import Any, override

from mmengine.hooks import Hook
from mmengine.runner import Runner
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from mmlesion.datasets import TwoViewDataset, iterate_datasets
from mmlesion.registry import HOOKS

_PRINT_INTERVAL_SECONDS = 10


@HOOKS.register_module()
class ProgressHook(Hook):
    """A hook that shows a progress bar on a terminal, and periodic lines in a pipe or file."""

    # After IterTimerHook, whose estimate ignores the time budget, and before LoggerHook.
    priority = 55

    @override
    def before_run(self, runner: Runner) -> None:
        self.console = Console(
            stderr=True, quiet=runner.rank != 0, markup=False, highlight=False, soft_wrap=True
        )
        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        self.bar = Progress(*columns, console=self.console, transient=True, refresh_per_second=2)
        self.task = self.bar.add_task("starting", total=1)
        self.start_time = self.last_print_time = time.monotonic()
        if self.console.is_terminal:
            self.bar.start()

    def close(self) -> None:
        """Stop the progress bar and restore the cursor. Also called when a run fails."""
        if hasattr(self, "bar") and self.bar.live.is_started:
            self.bar.stop()

    @override
    def after_run(self, runner: Runner) -> None:
        self.close()

    @override
    def before_train(self, runner: Runner) -> None:
        self.minutes = getattr(runner.train_loop, "minutes", None)
        progress = getattr(runner.train_loop, "progress", runner.iter / runner.max_iters)
        duration_text = f"{self.minutes:g} min" if self.minutes else f"{runner.max_iters:,} steps"
        resume_text = f", resuming at step {runner.iter:,} ({progress:.0%})" if runner.iter else ""
        dataset = runner.train_dataloader.dataset
        sample_unit = (
            "breasts" if isinstance(next(iterate_datasets(dataset)), TwoViewDataset) else "images"
        )
        device = next(runner.model.parameters()).device.type
        self.console.print(
            f"Training on {len(dataset):,} {sample_unit} for {duration_text} "
            f"on {runner.world_size} x {device}{resume_text}"
        )
        self.start_time = time.monotonic()
        self.start_progress = progress

    @override
    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        progress = getattr(runner.train_loop, "progress", (runner.iter + 1) / runner.max_iters)
        message_hub = runner.message_hub
        if self.minutes:
            remaining_seconds = 60 * self.minutes * (1 - progress)
        else:
            remaining_seconds = self._estimate_remaining_seconds(progress, self.start_progress)
        message_hub.update_info("eta", remaining_seconds)
        loss = message_hub.get_scalar("train/loss").mean(20)
        learning_rate = message_hub.get_scalar("train/lr").current()
        step_text = f"epoch {runner.epoch + 1}/{runner.max_epochs}  step {runner.iter + 1:,}"
        self._show_progress(
            progress, f"{step_text}  loss {loss:.3f}  lr {learning_rate:.1e}", remaining_seconds
        )

    @override
    def after_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        progress = (batch_idx + 1) / len(runner.val_dataloader)
        self._show_progress(progress, "validating", runner.message_hub.get_info("eta"))

    @override
    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        progress = (batch_idx + 1) / len(runner.test_dataloader)
        self._show_progress(progress, "testing", runner.message_hub.get_info("eta"))

    @override
    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        summary_metrics = {
            name: value
            for name, value in (metrics or {}).items()
            if name.endswith(("/mean", "/iou"))
        }
        metrics_text = "  ".join(f"{name} {value:.3f}" for name, value in summary_metrics.items())
        self.console.print(f"val after epoch {runner.epoch} (step {runner.iter:,}): {metrics_text}")

    def _estimate_remaining_seconds(self, progress: float, start_progress: float) -> float:
        return (time.monotonic() - self.start_time) * (1 - progress) / (progress - start_progress)

    def _show_progress(self, progress: float, text: str, remaining_seconds: float) -> None:
        line = f"{progress:4.0%}  {text}  {timedelta(seconds=round(remaining_seconds))} left"
        self.bar.update(self.task, completed=progress, description=line)
        if (
            not self.console.is_terminal
            and time.monotonic() - self.last_print_time > _PRINT_INTERVAL_SECONDS
        ):
            self.last_print_time = time.monotonic()
            self.console.print(line)
