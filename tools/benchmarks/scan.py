"""End-to-end time of ``detect`` on a chest scan, compared with MONAI's LUNA16 network."""

import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks import get_synchronized_time, measure_seconds
from benchmarks.commands import measure_time_and_memory
from mmlesion.apis import LesionDetector
from mmlesion.io.table.scans import open_scan

_REPEATS = 5
_MONAI_VOXEL_MM = 0.703 * 0.703 * 1.25
_MONAI_PATCH = (192, 192, 80)


def run_benchmark(directory: Path, scan: Path, device: str) -> Iterator[str]:
    """Yield the time of the command, of ``LesionDetector`` and of MONAI's network on ``scan``."""
    volume = open_scan(scan)
    output_directory = directory / "scan"
    runs = []
    for _ in range(_REPEATS):
        shutil.rmtree(output_directory, ignore_errors=True)
        import_seconds, _ = measure_time_and_memory("-c", "import torch")
        runs.append(
            (
                import_seconds,
                *measure_time_and_memory(
                    "-m", "mmlesion", "detect", "lung-nodule", scan, "--out", output_directory
                ),
            )
        )
    import_seconds, command_seconds, gigabytes = map(statistics.median, zip(*runs, strict=True))
    yield (
        f"detect, {len(volume.locations)} slices: {command_seconds:.1f} s and {gigabytes:.2f} GB, "
        f"{command_seconds / import_seconds:.1f} times the "
        f"{import_seconds:.2f} s of importing torch"
    )
    detector = LesionDetector("lung-nodule", device=device)
    detector_seconds = measure_seconds(lambda: detector(scan), 3)
    yield f"LesionDetector, from the files to the findings: {detector_seconds:.2f} s"

    volume_mm3 = np.prod([*volume.shape, *volume.spacing]) * np.ptp(volume.depths)
    patch_count = volume_mm3 / _MONAI_VOXEL_MM / np.prod(_MONAI_PATCH)
    for dtype, patch_seconds in _measure_monai_patch(device):
        monai_seconds = patch_seconds * patch_count
        yield (
            f"MONAI in {dtype}, {patch_seconds:.2f} s a patch times {patch_count:.1f}: "
            f"{monai_seconds:.0f} s; "
            f"{monai_seconds / command_seconds:.0f} times the command, "
            f"{monai_seconds / detector_seconds:.0f} times LesionDetector"
        )


@torch.inference_mode()
def _measure_monai_patch(device: str) -> Iterator[tuple[str, float]]:
    """Yield seconds per patch by dtype: network only, random weights, no window overlap."""
    vars(torch.jit).setdefault("interface", lambda cls: cls)  # removed, but MONAI's import uses it
    from monai.apps.detection.networks import retinanet_network as retinanet
    from monai.networks.nets import resnet

    backbone = resnet.resnet50(
        spatial_dims=3, n_input_channels=1, conv1_t_stride=[2, 2, 1], conv1_t_size=[7, 7, 7]
    )
    features = retinanet.resnet_fpn_feature_extractor(backbone, 3, returned_layers=[1, 2])
    network = retinanet.RetinaNet(3, 1, 3, features, size_divisible=[16, 16, 8]).eval().to(device)
    patch = torch.randn(1, 1, *_MONAI_PATCH, device=device)
    for dtype in torch.float32, torch.bfloat16:
        with torch.autocast(device, torch.bfloat16, enabled=dtype == torch.bfloat16):
            network(patch[..., :32, :32, :16])
            start = get_synchronized_time()
            network(patch)
            yield str(dtype).removeprefix("torch."), get_synchronized_time() - start
