"""The shipped model finds the tissues of a phantom, through the example that users run."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

ROOT = Path(__file__).parents[2]
INTENSITIES = np.array([0.0, 166, 214])  # of background, grey matter and white matter in the training volume


def phantom():
    """A slab through white matter with a folded cortex around it, in about as much background as a scan has."""
    x, y, z = np.ogrid[-48:48, -48:48, -4:5]
    radius = np.sqrt(x**2 + y**2 + z**2)
    labels = np.where(radius < 19 + 4 * np.sin(7 * np.arctan2(y, x)), 2, radius < 27).astype(np.uint8)
    noise = np.random.default_rng(0).normal(0, 4, labels.shape) * (labels > 0)
    return gaussian_filter(INTENSITIES[labels] + noise, 0.6).astype(np.uint8), labels


def test_the_example_segments_a_volume(tmp_path):
    t1, labels = phantom()
    np.savez(tmp_path / "slab.npz", t1=t1, labels=labels)
    command = [sys.executable, "-m", "examples.segment_brain", tmp_path / "slab.npz", "-o", tmp_path / "slices.png"]
    done = subprocess.run([*command, "--backend", "cpu"], capture_output=True, text=True, check=True, cwd=ROOT)
    assert [float(line[-5:]) > 0.6 for line in done.stdout.splitlines() if "Dice" in line] == [True, True], done.stdout
    assert (tmp_path / "slices.png").read_bytes().startswith(b"\x89PNG")
