"""Runs a built entry in every way that must give the same bits, and compares it with its peer's outputs."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import gpu
import samebits
from layouts.dtypes import Array
from layouts.files import read_arrays
from samebits.loading import read_graph
from zoo.catalog import Entry
from zoo.distances import cosine, detector_distance, distance
from zoo.results import Result

LEAST_COSINE = 0.999


def check(entry: Entry, cache: Path, device: str | None) -> Result:
    folder = cache / entry.name
    if not folder.is_dir():
        return Result(entry.name, "not run", "it is not built")
    trial = _Trial(entry, folder)
    outputs = trial.on_the_reference()
    if device:
        trial.on_a_device(gpu.on(None if device == "best" else device), outputs)
    if trial.faults:
        trial.result.status, trial.result.reason = "failed", "; ".join(trial.faults)
    return trial.result


def digest(outputs: Sequence[Array]) -> str:
    """For one output, it is the hash that `samebits run` prints."""
    return hashlib.sha256(b"".join(output.tobytes() for output in outputs)).hexdigest()


class _Trial:
    def __init__(self, entry: Entry, folder: Path) -> None:
        self._entry, self._graph = entry, read_graph(folder / entry.file_name)
        self._inputs, self._expected = (list(read_arrays(folder / f"{n}.npz").values()) for n in ("inputs", "expected"))
        files = hashlib.sha256(digest(self._inputs).encode())
        for path in sorted(folder.glob("model.*")):
            with path.open("rb") as file:
                files.update(hashlib.file_digest(file, "sha256").digest())
        self.result = Result(entry.name, "passed", files=files.hexdigest(), peer=(folder / "peer.txt").read_text())
        self.faults: list[str] = []
        if len(self._inputs[0]) == 1:
            self.result.skipped["alone"] = "its batch is fixed"
        elif entry.has_batch_wide_scales:
            self.result.skipped["alone"] = "its scales span the batch"

    def on_the_reference(self) -> dict[str, list[Array]]:
        """Returns the outputs by precision, with "" for the file's own."""
        model = samebits.load(self._graph, "cpu")
        outputs = {"": self._run("reference", model)}
        measure = detector_distance if self._entry.family == "detectors" else distance
        self.result.distance = max(measure(*pair) for pair in zip(outputs[""], self._expected, strict=True))
        if not self.result.distance <= self._entry.tolerance:
            self.faults.append(f"further than {self._entry.tolerance:g} from the peer")
        self._alone_and_without_passes("reference", model, outputs[""])
        for precision in self._entry.precisions:
            outputs[precision] = self._run(
                f"reference {precision}", samebits.load(self._graph, "cpu", precision=precision)
            )
            self.result.cosines[precision] = min(map(cosine, outputs[precision], outputs[""]))
            if not self.result.cosines[precision] >= LEAST_COSINE:
                self.faults.append(f"{precision} is not within {LEAST_COSINE} cosine of f32")
        return outputs

    def on_a_device(self, ops: gpu.GpuBackend, outputs: dict[str, list[Array]]) -> None:
        self.result.device = ops.device.name
        for precision, expected in outputs.items():
            model = samebits.load(self._graph, ops, precision=precision or None)
            self._expect(f"device {precision}".strip(), model, expected)
            if not precision:
                self._alone_and_without_passes("device", model, expected)

    def _alone_and_without_passes(self, place: str, model: samebits.Model, expected: list[Array]) -> None:
        if "alone" not in self.result.skipped:
            self._expect(f"{place} alone", model, [output[-1:] for output in expected], slice(-1, None))
        self._expect(f"{place} without passes", samebits.load(self._graph, model.backend, optimize=False), expected)

    def _expect(self, run: str, model: samebits.Model, expected: list[Array], samples: slice = slice(None)) -> None:
        outputs = self._run(run, model, samples)
        if [(a.shape, a.dtype, a.tobytes()) for a in outputs] != [(a.shape, a.dtype, a.tobytes()) for a in expected]:
            self.faults.append(f"other bits on the {run}")

    def _run(self, run: str, model: samebits.Model, samples: slice = slice(None)) -> list[Array]:
        inputs = {name: array[samples] for name, array in zip(model.inputs, self._inputs, strict=True)}
        outputs = [np.asarray(output) for output in model.run(inputs).values()]
        self.result.hashes[run] = digest(outputs)
        return outputs
