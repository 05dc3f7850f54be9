"""An mmengine ``Runner`` that supports CPUs and loads checkpoints safely."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, override

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import barrier
from mmengine.logging import MMLogger
from mmengine.model import MMDistributedDataParallel
from mmengine.runner import BaseLoop, EpochBasedTrainLoop, Runner
from torch import nn
from torch.utils.data import DataLoader

from mmlesion.checkpoint.model_file import load_weights
from mmlesion.checkpoint.reading import read_checkpoint
from mmlesion.checkpoint.run_record import LATEST_CHECKPOINT_FILE, RunRecord
from mmlesion.checkpoint.torch_files import use_safe_loaders
from mmlesion.config.loading import translate_config_errors
from mmlesion.config.resolving import Machine, resolve_config
from mmlesion.datasets import SeededDataset, StreamSampler
from mmlesion.engine import hardware, provenance
from mmlesion.engine.distributed import init_process_group
from mmlesion.engine.loops import ScheduleLoop
from mmlesion.errors import InputError, format_truncated_list
from mmlesion.modalities.input_spec import InputSpec
from mmlesion.models import build_detector
from mmlesion.models.backbones.timm_backbone import TimmBackbone
from mmlesion.models.finite import guard_heads
from mmlesion.models.folding import fold_batch_norm
from mmlesion.models.precision import get_half_dtype
from mmlesion.registry import RUNNERS, use_mmlesion_scope


@RUNNERS.register_module()
class LesionRunner(Runner):
    """An MMEngine ``Runner`` that supports CPUs and validates a resumed run against its record.

    It accepts the arguments of ``Runner``.

    Attributes:
        portable_cfg: The config before it was resolved for this machine, as the record stores it.
        resumed_from: The checkpoint that the run resumes from, if any.
        resumed_id: The id of that checkpoint's record, if it has one.
        expects: The input specification of the training images, for the model file.
    """

    resumed_from: Path | None = None
    resumed_id: str | None = None
    expects = InputSpec()

    @cached_property
    def record(self) -> RunRecord:
        """The provenance record of the training run. Only rank 0 needs it."""
        return provenance.make_run_record(self)

    @classmethod
    def from_cfg(cls, cfg: Config, datasets: Mapping[str, Any] | None = None) -> "LesionRunner":
        """Resolve a config for this machine, and build its runner.

        Args:
            cfg: The config.
            datasets: Prebuilt datasets, keyed by stage.
        """

        def use_dataset(loader_config: dict[str, Any], dataset: Any) -> dict[str, Any]:
            # Wrapped in a function, because mmengine would deep-copy the dataset.
            return {**loader_config, "dataset": {"type": lambda: dataset}}

        datasets = datasets or {}
        portable_cfg = resolve_config(cfg)
        machine = Machine(
            hardware.count_loader_workers(), get_half_dtype(get_device()) == torch.float16
        )
        if "train" in datasets:
            loader_config = resolve_config(cfg, machine=machine).train_dataloader
            train_loader = cls.build_dataloader(
                use_dataset(loader_config, datasets["train"]), seed=0
            )
            machine = replace(machine, steps_per_epoch=len(train_loader))
        runner = super().from_cfg(resolve_config(cfg, machine=machine))
        runner.portable_cfg = portable_cfg
        if runner.cfg.get("param_scheduler") != cfg.get("param_scheduler"):
            runner.logger.info(
                "The warmup in param_scheduler is longer than the run, and is shortened to 10% of "
                "the run"
            )
        for stage, dataset in datasets.items():
            name = f"_{stage}_dataloader"
            setattr(runner, name, use_dataset(getattr(runner, name), dataset))
        return runner

    @override
    def setup_env(self, env_cfg: dict) -> None:
        init_process_group(self.launcher, env_cfg.get("dist_cfg"))
        super().setup_env(env_cfg)

    def _log_env(self, env_cfg: dict) -> None:
        environment = hardware.describe_machine() | {"Ranks": self.world_size, "Seed": self.seed}
        self.logger.info(
            "\n    ".join(
                ["Environment:", *(f"{key}: {value}" for key, value in environment.items())]
            )
        )
        self.logger.info(f"Config:\n{self.cfg.pretty_text}")

    def dump_config(self) -> None:
        """Skip the dump, which would overwrite a previous config before this run is validated."""

    @override
    def build_logger(
        self, log_level: int | str = "INFO", log_file: str | None = None, **kwargs: Any
    ) -> MMLogger:
        logger = super().build_logger(log_level, log_file, **kwargs)
        for handler in logger.handlers:
            if not isinstance(handler, logging.FileHandler):  # ProgressHook prints progress
                handler.setLevel(max(handler.level, logging.WARNING))
                # mmengine warns about its own use of its deprecated file clients.
                handler.addFilter(lambda record: "deprecated in future" not in str(record.msg))
        return logger

    @override
    def build_model(self, model: nn.Module | dict) -> nn.Module:
        return model if isinstance(model, nn.Module) else build_detector(model)

    @override
    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        guard_heads(model)
        if self.distributed and self.world_size == 1:  # no gradients to synchronize
            return model.to(get_device())
        for module in model.modules() if self.distributed else ():
            if isinstance(module, TimmBackbone):
                module.freeze_unused_parameters()
        if self.distributed and get_device() != "cpu" and (sync_bn := self.cfg.get("sync_bn")):
            self.cfg.sync_bn = None  # or mmengine would convert the layers again
            try:
                return super().wrap_model(model_wrapper_cfg, convert_to_sync_bn(model))
            finally:
                self.cfg.sync_bn = sync_bn
        if not self.distributed or get_device() != "cpu":
            return super().wrap_model(model_wrapper_cfg, model)
        find_unused_parameters = self.cfg.get("find_unused_parameters", False)
        return MMDistributedDataParallel(
            model, broadcast_buffers=False, find_unused_parameters=find_unused_parameters
        )

    @staticmethod
    @override
    def build_dataloader(
        dataloader: DataLoader | dict, seed: int | None = None, diff_rank_seed: bool = False
    ) -> DataLoader:
        with translate_config_errors("the dataloader config"), use_mmlesion_scope():
            loader = Runner.build_dataloader(dataloader, seed, diff_rank_seed)
        if isinstance(loader.sampler, StreamSampler):
            # DataLoader forbids assignment to dataset after construction.
            object.__setattr__(loader, "dataset", SeededDataset(loader.dataset))
        return loader

    @override
    def build_train_loop(self, loop: Any) -> BaseLoop:
        with translate_config_errors("the config's train_cfg"):
            train_loop = super().build_train_loop(loop)
        is_infinite = isinstance(train_loop.dataloader.sampler, StreamSampler)
        if type(train_loop) is EpochBasedTrainLoop and is_infinite:
            raise InputError(
                "an EpochBasedTrainLoop would never finish an epoch of a StreamSampler: use "
                "ScheduleLoop, which takes the same max_epochs, or a DefaultSampler"
            )
        return train_loop

    @override
    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        with translate_config_errors("the config's optim_wrapper"):
            return super().build_optim_wrapper(optim_wrapper)

    def _build_param_scheduler(self, scheduler: Any, optim_wrapper: Any) -> list:
        with translate_config_errors("the config's param_scheduler"):
            return super()._build_param_scheduler(scheduler, optim_wrapper)

    def _init_model_weights(self) -> None:
        # A checkpoint to resume from contains every weight, so no download is needed.
        if self._resume:
            return
        if self._load_from is not None:
            self._skip_backbone_download(read_checkpoint(self._load_from)["state_dict"])
        with use_safe_loaders():
            super()._init_model_weights()

    def _skip_backbone_download(self, weights: dict) -> None:
        """Disable the download of each timm backbone whose weights are all in ``weights``."""
        model: Any = getattr(self.model, "module", self.model)
        for prefix, module in model.named_modules():
            if isinstance(module, TimmBackbone):
                expected_weights = module.state_dict(prefix=f"{prefix}.")
                if all(
                    name in weights and weights[name].shape == tensor.shape
                    for name, tensor in expected_weights.items()
                ):
                    module.pretrained = False

    @override
    def test(self) -> dict:
        self.load_or_resume()
        fold_batch_norm(self.model)
        return super().test()

    @override
    def load_or_resume(self) -> None:
        if self._has_loaded:
            return
        if self._resume:
            self.resumed_from = Path(
                self._load_from or Path(self.work_dir) / LATEST_CHECKPOINT_FILE
            )
            with translate_config_errors(f"{self.resumed_from} is not a valid checkpoint"):
                self.resume(str(self.resumed_from))
            _match_state_layout(self.optim_wrapper.optimizer)
        elif self._load_from is not None:
            self.load_checkpoint(self._load_from, strict=self._train_loop is None)

    @override
    def load_checkpoint(
        self,
        filename: str,
        map_location: Any = "cpu",
        strict: bool = False,
        revise_keys: Any = None,
    ) -> dict:
        checkpoint = read_checkpoint(filename)
        meta = checkpoint["meta"]
        if self._resume:
            if "schedule" not in meta:
                raise InputError(
                    f"{filename} contains only weights: pass a {LATEST_CHECKPOINT_FILE} to --resume"
                )
            if self.rank == 0:
                self.record = provenance.validate_resumed_record(
                    self.record, self, Path(filename), checkpoint
                )
            barrier()  # so that no other rank reports a secondary error if rank 0 raises
            self.resumed_id = meta["run_id"]
            if isinstance(self.train_loop, ScheduleLoop):
                self.train_loop.load_state_dict(meta["schedule"])
        elif self._train_loop is not None and self.rank == 0:
            self.record = provenance.merge_parent_record(self.record, Path(filename), meta)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        model: Any = getattr(self.model, "module", self.model)
        if strict or self._resume:
            load_weights(model, checkpoint["state_dict"], filename)
        else:
            self._load_matching_weights(model, checkpoint["state_dict"], filename)
        self._has_loaded = True
        return checkpoint

    def _load_matching_weights(self, model: nn.Module, weights: dict, filename: str) -> None:
        expected_weights = model.state_dict()
        matching_weights = {}
        for name, tensor in expected_weights.items():
            # Keys in MMDetection's checkpoints do not have the prefix of the detector wrapper.
            weight = weights.get(name, weights.get(re.sub(r"^detectors\.\d\.", "", name)))
            if weight is not None and weight.shape == tensor.shape:
                matching_weights[name] = weight
        if 2 * len(matching_weights) < len(expected_weights):
            raise InputError(
                f"{filename} matches only {len(matching_weights)} of the {len(expected_weights)} "
                "weights in the model's state_dict"
            )
        if missing_keys := model.load_state_dict(matching_weights, strict=False).missing_keys:
            self.logger.warning(
                f"These weights are newly initialized, since {filename} has no match for them: "
                f"{format_truncated_list(missing_keys)}"
            )


def convert_to_sync_bn(model: nn.Module) -> nn.Module:
    """Convert the batch norm layers of ``model`` to synchronized batch norm.

    mmengine's conversion would drop the activations inside timm's ``BatchNormAct2d``.
    """
    from timm.layers import convert_sync_batchnorm

    return convert_sync_batchnorm(model)


def _match_state_layout(optimizer: torch.optim.Optimizer) -> None:
    """Give each state tensor its parameter's strides: fused optimizers pair them by offset."""
    for parameter, state in optimizer.state.items():
        for name, value in state.items():
            if isinstance(value, torch.Tensor) and value.shape == parameter.shape and value.dim():
                state[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
