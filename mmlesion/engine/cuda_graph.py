"""Capture and replay of a training step as a CUDA graph.

At the batch sizes of these models, the GPU finishes each kernel before Python has queued the next.
A graph queues the forward pass, target assignment, loss and backward pass in one call.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from mmengine.logging import print_log
from mmengine.model import BaseModel
from mmengine.optim import OptimWrapper
from torch import Tensor

Losses = dict[str, Tensor]

_MAX_GRAPH_COUNT = 8


@dataclass
class _Graph:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    losses: Losses
    gradients: list[Tensor | None]


class GraphedStep:
    """A ``model.train_step`` for batches of tensors, with one CUDA graph per set of input shapes.

    A model that synchronizes with the GPU during its step cannot be captured, and runs eagerly.
    Each replay returns the losses of the previous step, so that logging does not synchronize.
    """

    def __init__(
        self, model: BaseModel, optim_wrapper: OptimWrapper, *, compile_backbone: bool
    ) -> None:
        self.model = model
        self.optim_wrapper = optim_wrapper
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.backbone_forward: Callable = model.backbone.forward
        if compile_backbone:
            self.backbone_forward = torch.compile(self.backbone_forward, dynamic=False)
        self.graphs: dict[tuple, _Graph] = {}
        self.pool = torch.cuda.graph_pool_handle()
        self.is_capturable = True
        self.previous_losses: tuple[Tensor, torch.cuda.Event] | None = None

    @staticmethod
    def is_supported(model: Any, optim_wrapper: Any) -> bool:
        """Return whether a step can be captured: ``model`` must be an unwrapped GPU detector.

        ``optim_wrapper`` must use neither loss scaling nor gradient accumulation.
        """
        is_base_wrapper = (
            type(optim_wrapper) is OptimWrapper and optim_wrapper._accumulative_counts == 1
        )
        return is_base_wrapper and hasattr(model, "backbone") and next(model.parameters()).is_cuda

    def __call__(self, batch: dict[str, Any]) -> Losses:
        """Run one training step on ``batch``, and return the losses."""
        captured_step = None
        if self.is_capturable and isinstance(batch["data_samples"], Tensor):
            inputs = list(self.model.data_preprocessor(batch, True).values())
            shapes = tuple(tensor.shape for tensor in inputs)
            if shapes not in self.graphs and len(self.graphs) < _MAX_GRAPH_COUNT:
                self._capture_graph(shapes, inputs)
            captured_step = self.graphs.get(shapes)
        if captured_step is None:
            self.model.zero_grad()
            return self.model.train_step(batch, self.optim_wrapper)

        torch._foreach_copy_(captured_step.inputs, inputs)
        captured_step.graph.replay()
        for parameter, gradient in zip(self.parameters, captured_step.gradients, strict=True):
            parameter.grad = gradient
        self.optim_wrapper.optimizer.step()
        return self._get_previous_losses(captured_step.losses)

    def _compute_gradients(self, inputs: list[Tensor]) -> Losses:
        self.model.zero_grad()
        self.model.backbone.forward = self.backbone_forward  # not compiled in validation
        try:
            total_loss, losses = self.model.parse_losses(self.model(*inputs, mode="loss"))
        finally:
            del self.model.backbone.forward
        total_loss.backward()
        if self.optim_wrapper.clip_grad_kwargs:
            grad_norm = self.optim_wrapper.clip_func(
                self.parameters, **self.optim_wrapper.clip_grad_kwargs
            )
            losses |= {} if grad_norm is None else {"grad_norm": grad_norm}
        return {name: value.detach() for name, value in losses.items()}

    def _capture_graph(self, shapes: tuple, inputs: list[Tensor]) -> None:
        inputs = [tensor.clone() for tensor in inputs]
        stream = torch.cuda.Stream()
        saved_buffers = [buffer.clone() for buffer in self.model.buffers()]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self.is_capturable = self._run_warmup(inputs)
        torch.cuda.synchronize()
        for buffer, saved_buffer in zip(self.model.buffers(), saved_buffers, strict=True):
            buffer.copy_(saved_buffer)  # exclude the warmup from batch norm statistics
        if self.is_capturable:
            graph = torch.cuda.CUDAGraph()
            # The dataloader's pin-memory thread keeps running during capture.
            with torch.cuda.graph(graph, self.pool, stream, capture_error_mode="thread_local"):
                losses = self._compute_gradients(inputs)
            self.graphs[shapes] = _Graph(
                graph, inputs, losses, [parameter.grad for parameter in self.parameters]
            )

    def _run_warmup(self, inputs: list[Tensor]) -> bool:
        """Warm up cuDNN and the compiler, and return whether a step never synchronizes."""
        try:
            self._compute_gradients(inputs)
        except torch._dynamo.exc.TorchDynamoException as error:  # such as no C compiler
            print_log(f"torch.compile failed, so the backbone runs uncompiled: {error}", "current")
            self.backbone_forward = self.model.backbone.forward
            self._compute_gradients(inputs)
        with warnings.catch_warnings(record=True) as caught_warnings:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self._compute_gradients(inputs)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        sync_warnings = [
            warning
            for warning in caught_warnings
            if "called a synchronizing" in str(warning.message)
        ]
        if sync_warnings:
            print_log(
                "CUDA graph disabled by a synchronization at "
                f"{sync_warnings[0].filename}:{sync_warnings[0].lineno}",
                "current",
            )
        return not sync_warnings

    def _get_previous_losses(self, losses: Losses) -> Losses:
        current_losses = (
            torch.stack(list(losses.values())).to("cpu", non_blocking=True),
            torch.cuda.Event(),
        )
        current_losses[1].record()
        (values, copy_event) = self.previous_losses or current_losses
        self.previous_losses = current_losses
        copy_event.synchronize()
        return dict(zip(losses, values, strict=True))
