import os
import subprocess
import sys
from pathlib import Path


def test_kernels_stay_within_their_arrays(tmp_path):
    # Numba's cache does not tell checked code from unchecked. Optimising would take longer than it saves here.
    settings = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_OPT": "0"}
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", Path(__file__).with_name("checked.py")]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
