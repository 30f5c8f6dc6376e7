"""Segments a T1 brain MRI into grey and white matter with an INT8 nnU-Net, and saves a picture of slices.

python examples/segment_brain.py VOLUME [-o slices.png]    # .npy, .npz or .nii.gz

The model is a demonstration, trained briefly on the ICBM152 2009a template (McConnell Brain Imaging Centre, Montreal
Neurological Institute). It is not for clinical use. An .npz file may hold `labels` beside `t1`, to score against.
"""

import argparse
import hashlib
import time
from pathlib import Path

import numpy as np

import gpu
import samebits
from layouts import ArgumentTypeError
from layouts.dtypes import Array
from layouts.files import read_arrays, scalar_volume
from layouts.saving import check_replaceable, replacing

MODEL = Path(__file__).with_name("brain_unet_int8.onnx")
PATCH = 128
TISSUES = {1: "grey matter", 2: "white matter"}
COLOURS = np.array([(0, 0, 0), (230, 120, 40), (90, 170, 255)])


def dice(found: Array, truth: Array) -> float:
    return 2 * int((found & truth).sum()) / max(1, int(found.sum() + truth.sum()))


def picture(volume: Array, labels: Array) -> Array:
    """The middle slice across each axis, and below it the same slice with its labels."""
    grey = np.clip(volume * (255 / (float(volume.max()) or 1)), 0, 255)
    columns = []
    for axis, size in enumerate(volume.shape):
        plain, marks = (np.rot90(np.take(each, size // 2, axis)) for each in (grey, labels))
        plain = np.repeat(plain[..., None], 3, 2)
        tinted = np.where(marks[..., None] > 0, 0.45 * plain + 0.55 * COLOURS[marks], plain)
        margin = [(0, max(volume.shape[1:]) - len(plain)), (0, 0), (0, 0)]
        columns.append(np.vstack([np.pad(plain, margin), np.pad(tinted, margin)]))
    return np.hstack(columns).astype(np.uint8)


def segment(options: argparse.Namespace) -> tuple[Array, Array]:
    arrays = read_arrays(options.volume)
    volume = scalar_volume(arrays.get("t1", next(iter(arrays.values()), np.empty(0)))).astype(np.float32)
    patch = [min(PATCH, size + -size % 4) for size in volume.shape]  # the model halves each axis twice

    model = samebits.load(options.model, options.backend)
    started = time.perf_counter()
    image = model.backend.mvn(volume[None, None], (2, 3, 4), eps=0)
    logits = samebits.sliding_window(model, image, patch)
    labels = model.backend.argmax(logits, 1, dtype="u8")[0]
    seconds = time.perf_counter() - started
    print(f"{list(volume.shape)} in windows of {patch} on {model.backend.name}: {seconds:.1f} s, with compiling")
    print(f"logits sha256 {hashlib.sha256(logits).hexdigest()}")
    for label, tissue in TISSUES.items():
        has_truth = "labels" in arrays and arrays["labels"].shape == volume.shape
        score = f", Dice {dice(labels == label, arrays['labels'] == label):.3f}" if has_truth else ""
        print(f"{tissue}: {np.count_nonzero(labels == label):,} voxels{score}")
    return volume, labels


def main() -> None:
    parser = argparse.ArgumentParser(description="Segments a T1 brain MRI, and saves a picture of slices.")
    parser.add_argument("volume", type=Path, help="a 3D volume: .npy, .npz or .nii.gz")
    parser.add_argument("-o", "--output", type=Path, default=Path("slices.png"), help="default: slices.png")
    parser.add_argument("--model", type=Path, default=MODEL)
    parser.add_argument("--backend", choices=("auto", "cpu", "gpu"), default="auto")
    options = parser.parse_args()
    try:
        from PIL import Image
    except ImportError:
        parser.error('the picture needs Pillow: pip install "samebits[images]"')
    if (kind := Image.registered_extensions().get(options.output.suffix.lower())) not in Image.SAVE:
        parser.error(f"{options.output} is of an unknown kind; name a .png file")
    try:
        check_replaceable(options.output)
        slices = Image.fromarray(picture(*segment(options)))
        with replacing(options.output) as file:
            slices.save(file, kind)
    except (ValueError, ArgumentTypeError, OSError, gpu.DeviceError) as error:
        parser.error(str(error))
    print(f"saved {options.output}")


if __name__ == "__main__":
    main()
