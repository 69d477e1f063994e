"""The other tests use an editable install, which finds files that the wheel may lack."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
INSTALLED_IN = {"tosa_lower": "", "converters": "tosa_lower/", "rescale": "tosa_lower/"}


def test_the_wheel_has_every_file_of_the_source(tmp_path):
    wanted = set()
    for name, parent in INSTALLED_IN.items():
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
        paths = (path for path in (tmp_path / name).rglob("*") if path.is_file())
        wanted |= {parent + path.relative_to(tmp_path).as_posix() for path in paths}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    subprocess.run([sys.executable, "-m", "build", "--wheel"], cwd=tmp_path, check=True)
    (wheel,) = tmp_path.glob("dist/*.whl")
    assert wanted - set(zipfile.ZipFile(wheel).namelist()) == set()
