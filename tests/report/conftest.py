import json
import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest

import tosa_lower
from support.onnx_models import Net

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--allow-file-access-from-files",
)


@pytest.fixture(scope="session")
def names():
    """Of the layers, in order."""
    return [
        "</script><script>document.title='hacked'</script>",
        "\"'><img src=x> &amp;",
        "卷积 שכבה",
    ]


@pytest.fixture(scope="session")
def float_model(names):
    rng, net = np.random.default_rng(0), Net()
    x = net.input(np.zeros((1, 3, 32, 32), np.float32), "<b>image</b>")
    for name, shape in zip(names, [(16, 3, 3, 3), (40, 16, 3, 3), (8, 40, 1, 1)], strict=True):
        x = net.op("Conv", x, rng.standard_normal(shape, np.float32), name=name)
    return net.model(net.op("MaxPool", x, name="pool", kernel_shape=[2, 2]))


@pytest.fixture(scope="session")
def compiled(float_model):
    samples = np.random.default_rng(1).standard_normal((2, 1, 3, 32, 32), np.float32)
    return tosa_lower.compile(float_model, "ethos-u55-128", calibrate=samples)


@pytest.fixture
def browse(tmp_path):
    """Shows a page in headless Chromium, and returns what a script finds in its `page`."""
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0

    def run(html, script):
        # The page's policy would refuse a script of ours, so it is driven from a frame's parent.
        (tmp_path / "page.html").write_bytes(html)
        (tmp_path / "driver.html").write_text(
            '<meta charset="utf-8"><iframe src="page.html" width="1200" height="900"></iframe>'
            "<output></output><script>onload = () => document.querySelector('output').textContent ="
            f"JSON.stringify((page => {{{script}}})(frames[0].document));</script>",
            "utf-8",
        )
        flags = [*_FLAGS, *["--no-sandbox"] * as_root, f"--user-data-dir={tmp_path / 'profile'}"]
        command = [chromium, *flags, "--dump-dom", (tmp_path / "driver.html").as_uri()]
        dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
        return json.loads(unescape(re.search("<output>(.*?)</output>", dom, re.DOTALL)[1]))

    return run
