"""Registration of mmlesion's components with MMDetection and MMEngine."""

from mmlesion import registry

# isort: split
import mmdet.utils
import mmengine.registry

from mmlesion.checkpoint.torch_files import register_checkpoint_loaders


def register_all_modules(init_default_scope: bool = True) -> None:
    """Register all components of mmlesion and MMDetection, and the loaders for model files.

    Args:
        init_default_scope: Make ``mmlesion`` the default scope, in which a config can name the
            components of both. Defaults to True.
    """
    mmdet.utils.register_all_modules(init_default_scope=False)
    for child in registry.MODELS, registry.DATASETS, registry.METRICS, registry.HOOKS:
        child.import_from_location()
    register_checkpoint_loaders()
    if init_default_scope:
        mmengine.registry.init_default_scope("mmlesion")
