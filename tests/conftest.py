import gc
import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from mmlesion import compat  # noqa: F401  (before any test file imports mmdet)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
if "PYTEST_XDIST_WORKER" in os.environ:  # multithreaded workers would oversubscribe the CPU
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def pytest_collection_finish():
    # MMEngine runs gc.collect() per dataset, which would traverse all imported libraries.
    gc.freeze()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return request.param


@pytest.fixture(scope="session")
def get_real_dataset():
    """Return a function that maps the name of a real dataset to its directory."""

    def get_dataset_directory(name):
        root = os.environ.get("MMLESION_DATA")
        if not root or not Path(root, name).exists():
            pytest.skip(f"needs real data: set MMLESION_DATA to a folder that holds {name}/")
        return Path(root, name).resolve()

    return get_dataset_directory


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    from mmlesion.datasets.phantoms import write_ct_phantoms

    patients = {"train": 10, "val": 4, "test": 5}
    return write_ct_phantoms(tmp_path_factory.mktemp("phantoms"), patients)


@pytest.fixture(scope="session")
def mammo_phantoms(tmp_path_factory):
    from mmlesion.datasets.phantoms import write_mammo_phantoms

    return write_mammo_phantoms(tmp_path_factory.mktemp("pairs"), {"train": 8, "val": 4, "test": 5})


@pytest.fixture(autouse=True, scope="session")
def isolate_cache(tmp_path_factory):
    os.environ["MMLESION_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def write_csv(tmp_path):
    """Return a function that writes ``text`` to the file ``name`` in ``tmp_path``."""

    def write_file(text, name="lesions.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write_file


@pytest.fixture
def mmlesion(capsys):
    from helpers import CommandRunner

    return CommandRunner(capsys)


@pytest.fixture
def browser_page():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_context(offline=True).new_page()
        browser.close()
