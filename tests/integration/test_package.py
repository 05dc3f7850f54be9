import inspect
import os
import re
import runpy
import shutil
import sys
from dataclasses import replace
from itertools import chain

import pytest
import torch
from helpers import ROOT, run_subprocess
from safetensors.torch import load_file

from mmlesion.apis import load_config
from mmlesion.checkpoint.model_file import load_model, read_info, save_model
from mmlesion.config.sections import SECTIONS
from mmlesion.errors import InputError

# Runs a page's commands sequentially with shortened schedules. Each runs in a forked process
# to isolate its imports.
RUN_COMMANDS = """
import gc, os, re, runpy, shlex, sys
import mmlesion.apis.demo, mmlesion.apis.inference
import mmlesion.visualization.figures, torch.utils.tensorboard
from mmlesion.cli import main

assert "site" in mmlesion.CONFIG_DIR.parts
gc.freeze()  # as the command line does after its imports
for line in sys.stdin.read().splitlines():
    program, *arguments = shlex.split(re.sub(" --minutes [^ ]+", "", line))
    if arguments[0] == "train":
        short = ["max_epochs=1", "epoch_steps=3", "minutes=None"]
        arguments += ["--cfg-options", *(f"train_cfg.{option}" for option in short)]
    if not os.fork():
        if program == "python":
            runpy.run_path(arguments[0])
        status = main(arguments) if program == "mmlesion" else 0
        sys.stdout.flush()
        os._exit(status)
    assert os.wait()[1] == 0, line
"""


@pytest.fixture(scope="module")
def wheel_env(tmp_path_factory):
    """Return environment variables that import mmlesion from its wheel, not the checkout."""
    source = tmp_path_factory.mktemp("source")
    site = tmp_path_factory.mktemp("wheel") / "site"
    for name in "mmlesion", "configs":
        shutil.copytree(ROOT / name, source / name)
    for name in "setup.py", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--target", site]
    run_subprocess(sys.executable, "-m", "pip", "install", *options, source)
    shutil.rmtree(source)
    assert not list(site.rglob("benchmark*"))
    libraries = [path for path in sys.path if path.endswith("-packages")]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join([str(site), *libraries]),
        "HF_HUB_OFFLINE": "1",
    }


def run_documentation_page(page, directory, environment):
    """Save the Python blocks of ``page`` and run its commands, with reduced phantom counts.

    The first line of each block gives its file name.
    """
    text = (ROOT / "docs" / page).read_text()
    for code, name in re.findall(r"```python\n(# (\S+\.py)\n.*?)```", text, re.DOTALL):
        reduced_code = code.replace('30, "val": 5, "test": 5', '4, "val": 1, "test": 2')
        (directory / name).write_text(reduced_code.replace('"train": 150', '"train": 20'))
    commands = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    return run_subprocess(
        sys.executable, "-c", RUN_COMMANDS, input=commands, cwd=directory, env=environment
    )


def test_tutorial_runs_unmodified(wheel_env, tmp_path):
    output = run_documentation_page("tutorial.md", tmp_path, wheel_env)
    assert "4 images" in output
    assert "| smooth_l1 " in output
    for result in "checked/overlays.jpg", "samples/samples.jpg", "report/figures/froc.pdf":
        assert (tmp_path / result).stat().st_size > 5000


def test_extension_examples_train_test_and_detect(wheel_env, tmp_path):
    output = run_documentation_page("extending.md", tmp_path, wheel_env)
    assert (output.count("Mean sensitivity"), output.count(" 0 failed")) == (7, 7)
    assert read_info(tmp_path / "work_dirs/circles/model.safetensors").classes == ["nodule"]
    model = tmp_path / "work_dirs/wasserstein/model.safetensors"
    with pytest.raises(InputError, match=r"WassersteinLoss.*--import MODULE"):
        load_model(model)


def test_components_document_arguments_and_reference_is_current():
    tool = runpy.run_path(str(ROOT / "tools/write_config_reference.py"))
    for component in chain.from_iterable(tool["group_components"]().values()):
        described = tool["parse_arguments"](component)
        if "__init__" in vars(component):
            parameters = inspect.signature(component).parameters.values()
            assert {p.name for p in parameters if p.kind is not p.VAR_KEYWORD} == set(described), (
                component
            )
    page = tool["PAGE"].read_text()
    assert page.partition(tool["MARK"])[2] == tool["make_reference"]()
    assert all(f"`{key}`" in page for key in SECTIONS)


def test_documentation_links_resolve():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("configs/*/README.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in slugs, (page, file, anchor)


def test_help_imports_no_heavy_dependency():
    code = (
        "import sys, contextlib, mmlesion.cli\n"
        "with contextlib.suppress(SystemExit): mmlesion.cli.main(['--help'])\n"
        "assert not {'torch', 'numpy', 'pandas', 'mmengine'} & set(sys.modules)"
    )
    assert "train" in run_subprocess(sys.executable, "-c", code)


def test_installed_wheel_runs_demo_and_inheriting_config(wheel_env, tmp_path):
    (tmp_path / "mine.py").write_text("_base_ = 'mmlesion::ellipse_rcnn/ellipse_rcnn_slim_ct.py'")
    code = (
        "import mmlesion.apis.demo as demo, mmlesion.cli, mmlesion.apis as apis\n"
        "print(mmlesion.CONFIG_DIR, apis.load_config('mine.py').model.type)\n"
        "demo._PATIENT_COUNTS = dict(ct=dict(train=4, val=2, test=3))\n"
        "assert mmlesion.cli.main(['demo', '--minutes', '0.03']) == 0"
    )
    assert "site/mmlesion/configs EllipseRCNN" in run_subprocess(
        sys.executable, "-c", code, cwd=tmp_path, env=wheel_env
    )
    page = (tmp_path / "work_dirs/demo_ct/report.html").read_text()
    assert "3 images" in page
    assert "data:image/svg+xml" in page
    assert "data:image/jpeg" in page


def test_documented_configs_load_and_differ_from_base(tmp_path):
    others = [page for page in ROOT.glob("docs/*.md") if page.stem not in ("tutorial", "extending")]
    pages = "".join(page.read_text() for page in [ROOT / "README.md", *others])
    examples = re.findall(r"```python\n((?:#.*\n)*_base_ = \"(.*?)\"\n(?s:.*?))```", pages)
    assert examples
    for text, base in examples:
        (tmp_path / "example.py").write_text(text)
        assert load_config(tmp_path / "example.py").to_dict() != load_config(base).to_dict()


def test_pretrained_model_equals_trained_model_in_float16(tmp_path):
    stored = ROOT / "mmlesion/checkpoint/pretrained/lung-nodule.safetensors"
    weights = {
        name: weight.float() if weight.is_floating_point() else weight
        for name, weight in load_file(stored).items()
    }
    info = read_info(stored)
    save_model(
        trained := tmp_path / "trained",
        weights,
        replace(info, expects=replace(info.expects, body_parts=())),
    )
    run_subprocess(
        sys.executable,
        ROOT / "tools/make_ready_model.py",
        trained,
        tmp_path / "ready",
        "--body-parts",
        "chest",
    )
    assert read_info(tmp_path / "ready") == info
    torch.testing.assert_close(load_file(tmp_path / "ready"), load_file(stored), rtol=0, atol=0)
