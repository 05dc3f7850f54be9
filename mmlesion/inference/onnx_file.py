"""ONNX export and loading of a detector.

The main graph maps preprocessed images to a fixed number of candidates, for use without mmlesion.
The metadata is that of a model file, plus one graph per stage that shares the main graph's weights,
so that mmlesion's inferers return the same findings on ONNX Runtime as on torch.
"""

import base64
import importlib
import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from mmengine.dataset import Compose
from torch import Tensor, nn

from mmlesion.checkpoint.model_file import ModelInfo, build_model, make_metadata, parse_model_info
from mmlesion.errors import InputError
from mmlesion.inference.backends import OnnxBackend, label_feature_maps
from mmlesion.inference.inferers.whole_graph import make_whole_graph_inferer
from mmlesion.io.files import StrPath, write_atomically
from mmlesion.models import GPN
from mmlesion.models.folding import fold_batch_norm
from mmlesion.models.task_modules.detections import flatten_outputs
from mmlesion.structures import ViewPairs

_STAGES = ("first_stage", "second_stage")
_EXAMPLE_SIDE_PX = 256

Tensors = dict[str, Tensor]


def is_onnx(path: StrPath) -> bool:
    """Return whether ``path`` has the suffix ``.onnx``."""
    return Path(path).suffix.lower() == ".onnx"


def save_onnx(path: StrPath, model: nn.Module, info: ModelInfo) -> None:
    """Write a ``GPN`` or ``EllipseRCNN`` to ``path``. Folds ``model``'s batch norm in place."""
    _import_extra("onnxscript")
    if not isinstance(model, GPN) or not model.is_exportable:
        raise InputError(
            "ONNX export supports GPN, and EllipseRCNN with an EllipseRoIHead; "
            f"this one is a {info.config['model']['type']} with unsupported components"
        )
    fold_batch_norm(model)
    model.to(memory_format=torch.contiguous_format)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        main_graph, *stages = (_export_graph(model, *graph) for graph in _iterate_graphs(model))
    names = {weight.raw_data: weight.name for weight in main_graph.graph.initializer}
    metadata = make_metadata(info)
    for key, stage in zip(_STAGES, stages, strict=False):
        for weight in stage.graph.initializer:
            if weight.raw_data and weight.raw_data in names:
                weight.doc_string, weight.raw_data = names[weight.raw_data], b""
        metadata[key] = base64.b64encode(stage.SerializeToString()).decode()
    for key, value in metadata.items():
        main_graph.metadata_props.add(key=key, value=value)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(main_graph.SerializeToString())


def load_onnx(path: Path) -> tuple[Any, Compose, ModelInfo]:
    """Return what ``load_model`` does, with a model whose inferer runs on ONNX Runtime."""
    onnx, runtime = map(_import_extra, ("onnx", "onnxruntime"))
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch runs between
    try:
        # Load from bytes, so that external data references cannot read other files.
        main_graph = onnx.load_from_string(path.read_bytes())
        metadata = {entry.key: entry.value for entry in main_graph.metadata_props}
        weights = {weight.name: weight.raw_data for weight in main_graph.graph.initializer}
        graphs = {
            key: onnx.load_from_string(base64.b64decode(metadata[key]))
            for key in _STAGES
            if key in metadata
        }
        for weight in (
            initializer for stage in graphs.values() for initializer in stage.graph.initializer
        ):
            weight.raw_data = weights.get(weight.doc_string, weight.raw_data)
        sessions = {
            key: runtime.InferenceSession(
                graph.SerializeToString(), options, ["CPUExecutionProvider"]
            )
            for key, graph in (graphs or {"graph": main_graph}).items()
        }
    except Exception as error:  # the errors of protobuf and ONNX Runtime share no class
        raise InputError(f"{path} is not a valid ONNX model ({type(error).__name__})") from None
    info = parse_model_info(metadata, path)
    model, pipeline = build_model(info, path)
    inferer_type, backend = type(model.inferer), OnnxBackend(model, sessions)
    model.inferer = (
        inferer_type(backend) if graphs else make_whole_graph_inferer(inferer_type, backend)
    )
    return model.eval(), pipeline, info


def _iterate_graphs(model: Any) -> Iterator[tuple[Callable[[Tensors], Tensors], Tensors]]:
    """Yield the function and the example inputs of the main graph, and then of each stage."""
    divisor = model.data_preprocessor.pad_size_divisor
    channel_count = model.backbone.in_channels * (model.fusion.slices if model.fusion else 1)
    height = divisor * max(2, _EXAMPLE_SIDE_PX // divisor)
    images = torch.zeros(1 + model.relates_views, channel_count, height, height + divisor)
    views: Tensors = {}
    if model.relates_views:
        views = {"nipples": torch.ones(2, 2), "paired": torch.ones(2, dtype=torch.bool)}
        if getattr(model.roi_head.relation, "depth_unit", None):
            views["axes"] = torch.rand(2, 2, 2)
    inferer = model.inferer

    def make_pairs(inputs: Tensors) -> ViewPairs | None:
        if not views:
            return None
        empty = torch.zeros(2, 0, dtype=torch.bool)
        fields = torch.tensor([1, 0]), inputs["paired"], inputs["nipples"], empty, empty
        return ViewPairs(*fields, axis=inputs.get("axes"))

    def run_end_to_end(inputs: Tensors) -> Tensors:
        return flatten_outputs(inferer.find_candidates(inputs["images"], make_pairs(inputs)))

    def run_first_stage(inputs: Tensors) -> Tensors:
        maps, logits, deltas = inferer.backend.run_first_stage(inputs["images"])
        return {"logits": logits, "deltas": deltas} | label_feature_maps(maps)

    def run_second_stage(inputs: Tensors) -> Tensors:
        maps = [x for name, x in inputs.items() if name.startswith("map_")]
        arguments = inputs["images"], maps, inputs["regions"], make_pairs(inputs)
        return flatten_outputs(inferer.backend.run_second_stage(*arguments))

    yield run_end_to_end, {"images": images} | views
    yield run_first_stage, {"images": images[:1]}
    if head := getattr(model, "roi_head", None):
        maps = model.extract_feat(images) if head.reads_feature_maps else ()
        regions = torch.ones(len(images), head.keys + 3, 5)
        yield (
            run_second_stage,
            {"images": images, "regions": regions} | views | label_feature_maps(maps),
        )


class _Graph(nn.Module):
    def __init__(self, model: nn.Module, run: Callable[[Tensors], Tensors]) -> None:
        super().__init__()
        self.model = model  # so that the exporter finds its weights
        self.run = run

    def forward(self, inputs: Tensors) -> Tensors:
        return self.run(inputs)


def _export_graph(model: nn.Module, run: Callable[[Tensors], Tensors], inputs: Tensors) -> Any:
    """Return a graph's ``ModelProto``. The sizes of images and the number of regions may vary."""
    dynamic = torch.export.Dim.DYNAMIC
    sizes = {name: {2: dynamic, 3: dynamic} if x.ndim == 4 else {} for name, x in inputs.items()}
    sizes |= {"regions": {1: dynamic}} if "regions" in inputs else {}
    program: Any = torch.onnx.export(
        _Graph(model, run).eval(),
        (inputs, {}),  # a trailing dict would be read as keyword arguments
        input_names=list(inputs),
        output_names=list(run(inputs)),
        dynamic_shapes=(sizes,),
        custom_translation_table={torch.ops.prims.hypot.default: _translate_hypot},
        dynamo=True,
        verbose=False,
    )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they contain local file paths
    return program.model_proto


def _import_extra(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError:
        raise InputError(
            "ONNX requires the extra mmlesion[onnx]. In mmlesion's source directory, "
            "run: pip install '.[onnx]'"
        ) from None


def _translate_hypot(x: Any, y: Any) -> Any:
    from onnxscript import opset18 as op

    return op.Sqrt(op.Add(op.Mul(x, x), op.Mul(y, y)))
