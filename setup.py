"""Ships the top-level configs/ folder inside the wheel, as mmlesion/configs."""

from setuptools import find_namespace_packages, setup

configs = find_namespace_packages("configs", exclude=["*__pycache__"])

setup(
    packages=[
        *find_namespace_packages(include=["mmlesion", "mmlesion.*"], exclude=["*__pycache__"]),
        "mmlesion.configs",
        *(f"mmlesion.configs.{name}" for name in configs),
    ],
    package_dir={"mmlesion": "mmlesion", "mmlesion.configs": "configs"},
    package_data={
        "": ["metafile.yml", "*.pyi"],
        "mmlesion": ["py.typed"],
        "mmlesion.checkpoint.pretrained": ["*.safetensors"],
        "mmlesion.visualization.reports.templates": ["*.html", "*.js"],
    },
)
