"""A trained model as a callable from image files or arrays to a lesion table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from mmlesion.checkpoint.model_file import DEFAULT_FP_RATE, SCAN_THRESHOLD_KEY, load_model
from mmlesion.checkpoint.pretrained import resolve_model_path
from mmlesion.config.loading import report_missing_keys
from mmlesion.datasets.transforms import get_loading_step
from mmlesion.errors import InputError, format_truncated_list, notify
from mmlesion.evaluation.slice_merging import MIN_SCORE_FRACTION, Findings, merge_slices
from mmlesion.inference.input_discovery import find_studies
from mmlesion.inference.metadata import apply_metadata, make_image_metadata
from mmlesion.inference.onnx_file import is_onnx, load_onnx
from mmlesion.io.files import StrPath
from mmlesion.io.images.patient_names import NameMask
from mmlesion.io.table.predictions import make_prediction_table, make_slice_table
from mmlesion.modalities import MODALITIES
from mmlesion.modalities.selection import DEFAULT_MODALITY
from mmlesion.modalities.study_list import FAILED
from mmlesion.models.finite import guard_heads
from mmlesion.models.folding import fold_batch_norm
from mmlesion.structures import Detections
from mmlesion.structures.study import ImageRecord, Study

Image = StrPath | np.ndarray


class LesionDetector:
    """``LesionDetector("lung-nodule")(path)``, preprocessed exactly as in training.

    ``model`` is a pretrained model's name, a model file, or an ONNX file from ``export``.
    ``threshold`` is the minimum score to return. It defaults to the score at 0.5 false positives
    per image or scan on val, and is required if the model stores none. With ``amp=False`` all
    arithmetic is float32.
    """

    def __init__(
        self,
        model: StrPath,
        *,
        threshold: float | None = None,
        device: str | None = None,
        amp: bool = True,
    ) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f"threshold (--threshold) must be in [0, 1], got {threshold}")
        self.path = resolve_model_path(model)
        self.model, self.pipeline, self.info = (load_onnx if is_onnx(self.path) else load_model)(
            self.path
        )
        fold_batch_norm(self.model)
        guard_heads(self.model)
        self.model.amp = amp and getattr(self.model, "amp", False)
        on_gpu = torch.cuda.is_available() and not is_onnx(self.path)
        self.model.to(device or ("cuda" if on_gpu else "cpu"))
        self._has_explicit_threshold = threshold is not None
        if threshold is None:
            threshold = self.info.thresholds.get(DEFAULT_FP_RATE)
        if threshold is None:
            raise InputError(
                f"{self.path} has no score threshold, because it had no val images or no "
                f"detections on them at {DEFAULT_FP_RATE} false positives per image: "
                "give --threshold"
            )
        self.threshold = threshold
        # At 0 every anchor would be a finding, so extend the count limits as test does.
        self.model.min_score = threshold or self.info.thresholds.get(DEFAULT_FP_RATE) or None
        self._loader = get_loading_step(self.pipeline.transforms)
        self.modality = MODALITIES.get(getattr(self._loader, "modality", DEFAULT_MODALITY))

    def __call__(
        self,
        source: Image | Sequence[StrPath] | Mapping[str, Image],
        *,
        spacing_mm: float | None = None,
        hu_range: tuple[float, float] | None = None,
        slice_interval_mm: float | None = None,
        body_part: str | None = None,
    ) -> pd.DataFrame:
        """Return one row per finding, by study and descending score, in source pixels.

        ``source`` is any input of ``mmlesion detect``, or a list of them; an ``[H, W]`` or ``[Z, H,
        W]`` array; or ``{"CC": ..., "MLO": ...}`` of one breast. ``spacing_mm``, ``hu_range`` and
        ``slice_interval_mm`` describe arrays and raster images, as a lesion table's columns do:
        signed and float values are HU, and ``hu_range`` is ``hu_min, hu_max``. ``body_part``
        overrides the DICOM header. A failed study raises ``InputError``.
        """
        metadata = make_image_metadata(spacing_mm, hu_range, slice_interval_mm, body_part)
        if isinstance(source, Mapping | np.ndarray):
            studies = [self.modality.make_array_study(source)]
            apply_metadata(self.modality, studies, metadata)
        else:
            studies = self._find_studies(source, metadata)
        tables = [self.predict_study(study, keep_empty=False).lesions for study in studies]
        for study in (study for study in studies if study.files and study.notes):
            name = NameMask.from_files(study.files).mask_text(study.source, study.files)
            notify(f"{name}: {format_truncated_list(study.notes)}")
        return tables[0] if len(tables) == 1 else pd.concat(tables, ignore_index=True)

    def get_threshold(self, study: Study) -> float:
        """Return the score threshold for ``study``.

        A scan has a separate one, since the per-image threshold would yield dozens of findings.
        """
        is_scan = study.is_volume and len(study.images) > 1
        if self._has_explicit_threshold or not is_scan or "froc/scans" in self.info.val:
            return self.threshold
        if SCAN_THRESHOLD_KEY not in self.info.thresholds:
            raise InputError(
                f"{self.path} has no score threshold for a whole scan: give --threshold, above "
                f"its {self.threshold:.3g} for {DEFAULT_FP_RATE} false positives per slice"
            )
        return self.info.thresholds[SCAN_THRESHOLD_KEY]

    @torch.inference_mode()
    def predict_study(self, study: Study, *, keep_empty: bool = True) -> Findings:
        """Return a study's lesions, and for a volume also their sections on each slice.

        With ``keep_empty``, an image or a volume with no finding has one row without a shape.
        """
        threshold = self.get_threshold(study)
        images = self._predict_images(study)
        if not study.is_volume:
            images = [detections.filter_by_score(threshold) for detections in images]
            lesions = make_prediction_table(images, self.info.classes, keep_empty)
            return Findings(lesions, pd.DataFrame(), list(images[0].attributes))
        # A lesion's end slices score lower than its center, so keep sections below the threshold.
        images = [
            detections.filter_by_score(MIN_SCORE_FRACTION * threshold) for detections in images
        ]
        slice_table = make_slice_table(images, range(len(images)), self.info.classes)
        lesions, sections, _ = merge_slices(slice_table, study.volume)
        lesions = lesions[lesions["score"] >= threshold].copy()
        sections = sections[sections["lesion_id"].isin(lesions["lesion_id"])]
        records = pd.DataFrame(study.images, columns=["image", "slice"])
        lesions["image"] = records["image"].to_numpy()[lesions["slice"].to_numpy(int)]
        for column in "slice", "first_slice", "last_slice":
            lesions[column] = records["slice"].to_numpy()[lesions[column].to_numpy(int)]
        if keep_empty and lesions.empty:
            lesions = lesions.reindex([0]).assign(image=records["image"][0])
        return Findings(lesions, sections, list(images[0].attributes))

    def list_files(self, study: Study) -> list[Path]:
        """Return the files of ``study``, and for a table row any others that the loader reads."""
        if study.is_volume or not hasattr(self._loader, "list_files"):
            return [*study.files, *study.data_files]
        return self._loader.list_files(study.images[0])

    def _predict_images(self, study: Study) -> list[Detections]:
        """Run the inferer. The loader validates images against ``InputSpec`` and may add notes."""
        context = {"expected": self.info.expects, "notes": study.notes}
        with report_missing_keys(f"the config in {self.path}"):
            images = self.model.inferer.predict_study(study, lambda x: self.pipeline(x | context))
        study.notes = list(dict.fromkeys(study.notes))
        return images

    def _find_studies(self, source: Any, metadata: ImageRecord) -> list[Study]:
        paths = source if isinstance(source, list | tuple) else [source]
        study_list = find_studies(paths, self.modality, metadata, input_spec=self.info.expects)
        if failures := [file.reason for file in study_list.unused if file.status == FAILED]:
            raise InputError(format_truncated_list(dict.fromkeys(failures), 3))
        skipped = format_truncated_list(
            (f"{file.path} ({file.reason})" for file in study_list.unused), 2
        )
        if not study_list.studies:
            raise InputError(f"`source` has no usable input: {skipped or 'it is empty'}")
        if skipped:
            notify(f"Skipped {skipped}")
        return study_list.studies
