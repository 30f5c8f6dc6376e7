"""Segments a folder of T1 volumes on a Dask cluster. The hashes are the same whichever worker takes which volume.

python examples/segment_on_cluster.py tcp://SCHEDULER:8786 VOLUMES LABELS    # .npy, .npz, .nii or .nii.gz files

The workers need samebits, but no shared folder: the model, the volumes and the labels travel to and from them.
The model is the demonstration of segment_brain.py, and not for clinical use.
"""

import argparse
import hashlib
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import samebits
from layouts.dtypes import Array
from layouts.files import read_arrays, scalar_volume, write_arrays
from layouts.text import printable

MODEL = Path(__file__).with_name("brain_unet_int8.onnx")
PATCH = 128
SUFFIXES = (".npy", ".npz", ".nii", ".nii.gz")


def segment(model: samebits.Model, volume: Array) -> tuple[Array, str]:
    """Runs on a worker, on its best device. Gives the labels, and the hash of the logits."""
    patch = [min(PATCH, size + -size % 4) for size in volume.shape]  # the model halves each axis twice
    image = model.backend.mvn(volume.astype(np.float32)[None, None], (2, 3, 4), eps=0)
    logits = samebits.sliding_window(model, image, patch)
    return model.backend.argmax(logits, 1, dtype="u8")[0], hashlib.sha256(logits).hexdigest()


def read_volume(path: Path) -> Array:
    """The file's only array, or the one named t1."""
    arrays = read_arrays(path)
    if len(arrays) != 1 and "t1" not in arrays:
        raise ValueError(f"it holds {len(arrays)} arrays, and none is named t1")
    return scalar_volume(arrays.get("t1", next(iter(arrays.values()))))


def segment_all(client: Any, model: samebits.Model, paths: list[Path], folder: Path) -> int:
    """Returns the number of volumes that failed. Few are under way at a time, so a folder may exceed the memory."""
    from distributed import as_completed

    shared = client.submit(lambda: model)  # each worker fetches it once, and keeps its plans from volume to volume
    sources: dict[Any, Path] = {}

    def started() -> Iterator[Any]:
        for path in paths:
            try:
                future = client.submit(segment, shared, read_volume(path), pure=False)
            except ValueError as error:
                print(printable(f"{path.name}: {error}"), file=sys.stderr)
            else:
                sources[future] = path
                yield future

    waiting, saved = started(), 0
    running = as_completed(itertools.islice(waiting, 2 * max(1, sum(client.nthreads().values()))))
    for future in running:
        path = sources.pop(future)
        try:
            labels, digest = future.result()
            write_arrays(folder / f"{path.name}.labels.npy", {"": labels})
        except Exception as error:
            print(printable(f"{path.name}: {error}"), file=sys.stderr)
        else:
            print(printable(f"{digest}  {path.name}"), flush=True)
            saved += 1
        running.update(itertools.islice(waiting, 1))
    return len(paths) - saved


def main() -> int:
    parser = argparse.ArgumentParser(description="Segments a folder of T1 volumes on a Dask cluster.")
    parser.add_argument("scheduler", help="its address, such as tcp://head:8786")
    parser.add_argument("volumes", type=Path, help=f"a folder of {', '.join(SUFFIXES)} files")
    parser.add_argument("labels", type=Path, help="the folder that gets NAME.labels.npy for each")
    parser.add_argument("--model", type=Path, default=MODEL)
    options = parser.parse_args()
    try:
        from distributed import Client
    except ImportError:
        parser.error('a cluster needs Dask: pip install "samebits[dask]"')
    try:
        files = sorted(path for path in options.volumes.iterdir() if not path.name.startswith("."))
        paths = [path for path in files if path.name.lower().endswith(SUFFIXES) and ".labels." not in path.name]
        if not paths or not options.scheduler.strip():
            parser.error("the scheduler's address is empty" if paths else f"{options.volumes} holds no volume")
        options.labels.mkdir(parents=True, exist_ok=True)
        model = samebits.load(options.model, "auto")
        with Client(options.scheduler) as client:
            return int(segment_all(client, model, paths, options.labels) > 0)
    except (ValueError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
