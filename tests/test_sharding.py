import pathlib
import subprocess
import sys

import pytest


@pytest.mark.slow
def test_the_sharding_folder_passes_on_four_devices():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/sharding"]
    result = subprocess.run(command, cwd=pathlib.Path(__file__).parent.parent, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
