"""Turn trials into the entries and arrays of a recording, and back."""

import numpy as np

from halfpixel.graph.operators import Location
from halfpixel.parity.compare.layers import TracedTensor
from halfpixel.parity.reference import recording_format as stored
from halfpixel.parity.reference.recorded_reruns import RecordedReruns
from halfpixel.parity.reference.rounding import Jumps, Noise
from halfpixel.parity.reference.trials import Influence, Trial
from halfpixel.parity.resizes.fingerprints import Fingerprint
from halfpixel.parity.resizes.probing import ProbedCall, Response
from halfpixel.resize.tables import Table
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType


class Writer:
    """Makes the manifest's entries, and collects the arrays that they name."""

    def __init__(self) -> None:
        self.arrays: Tensors = {}

    def trial(self, trial: Trial) -> stored.SourceRun:
        reruns = trial.reruns
        assert isinstance(reruns, RecordedReruns)
        resizes = None if trial.resizes is None else list(map(self._resize, trial.resizes, reruns.all_influences))
        return stored.SourceRun(
            label=trial.label,
            inputs=self._tensors(trial.inputs),
            outputs=self._tensors(trial.outputs),
            resizes=resizes,
            longest_resized=trial.longest_resized,
            resizes_integers=trial.resizes_integers,
            levels=trial.levels,
            trace=[self._inner_tensor(traced) for traced in reruns.trace],
            branch_resizes=[self._resize(resize, None) for resize in reruns.branch_resizes],
            noise=[self._noise(name, noise) for name, noise in reruns.measured_noise.items()],
            inner_noise=[self._noise(name, noise) for name, noise in reruns.inner_noise.items()],
            random_outputs=sorted(trial.random_outputs),
            jumps=[self._jumps(nudge, jumps) for nudge, jumps in reruns.jumps_by_nudge.items()],
        )

    def _noise(self, output: str, noise: Noise) -> stored.OutputNoise:
        return stored.OutputNoise(output=output, values=self._array(noise.values), measured_in=str(noise.measured_in))

    def _jumps(self, nudge: float, jumps: Jumps) -> stored.OutputJumps:
        sizes, lengths = self._tensors(dict(jumps.sizes)), {name: list(each) for name, each in jumps.lengths.items()}
        return stored.OutputJumps(nudge=nudge, sizes=sizes, coarse=jumps.is_coarse, lengths=lengths)

    def _resize(self, resize: ProbedCall, influence: Influence | None) -> stored.ResizeCall:
        return stored.ResizeCall(
            place=stored.Location(path=resize.location.path, line=resize.location.line),
            call=resize.call,
            dtype=stored.ElementType(name=str(resize.dtype)),
            input=self._fingerprint(resize.input),
            output=self._fingerprint(resize.output),
            response=self._response(resize.response),
            levels=resize.levels,
            formula=resize.is_formula,
            influence=None if influence is None else self._influence(influence),
        )

    def _influence(self, influence: Influence) -> stored.Influence:
        return stored.Influence(constant=influence.is_constant, reaches=sorted(influence.reaches))

    def _response(self, response: Response) -> stored.Measurement:
        tables = None
        if response.tables is not None:
            by_axis = [(axis, self._table(table)) for axis, table in response.tables.items()]
            tables = stored.Pairs[int, stored.Weights](items=by_axis)
        samples = [self._array(sample) for sample in response.samples]
        return stored.Measurement(tables=tables, fill=response.fill, samples=samples)

    def _table(self, table: Table) -> stored.Weights:
        return stored.Weights(indices=self._array(table.indices), weights=self._array(table.weights))

    def _inner_tensor(self, traced: TracedTensor) -> stored.InnerTensor:
        place = stored.Location(path=traced.location.path, line=traced.location.line)
        tensor = self._fingerprint(traced.tensor)
        return stored.InnerTensor(place=place, tensor=tensor, noise=traced.noise, measured_in=str(traced.measured_in))

    def _fingerprint(self, fingerprint: Fingerprint) -> stored.Sums:
        return stored.Sums(shape=stored.Shape(items=list(fingerprint.shape)), sums=self._array(fingerprint.sums))

    def _tensors(self, tensors: Tensors) -> stored.Pairs[str, stored.Array]:
        return stored.Pairs[str, stored.Array](items=[(name, self._array(x)) for name, x in tensors.items()])

    def _array(self, array: np.ndarray) -> stored.Array:
        name = f"array_{len(self.arrays)}"
        # The .npy format has no bfloat16.
        self.arrays[name] = array.astype(np.float32) if array.dtype == DType.BF16.numpy else array
        return stored.Array(name=name, dtype=array.dtype.name)


class Reader:
    """Makes trials of the manifest's entries, given the archive's arrays."""

    def __init__(self, arrays: Tensors) -> None:
        self._arrays = arrays

    def trial(self, entry: stored.SourceRun) -> Trial:
        return Trial(
            label=entry.label,
            is_given=entry.label.startswith(stored.GIVEN),
            inputs=self._tensors(entry.inputs),
            outputs=self._tensors(entry.outputs),
            resizes=None if entry.resizes is None else [self._resize(resize) for resize in entry.resizes],
            longest_resized=entry.longest_resized,
            resizes_integers=entry.resizes_integers,
            levels=entry.levels,
            reruns=self._reruns(entry),
            random_outputs=frozenset(entry.random_outputs),
        )

    def _reruns(self, entry: stored.SourceRun) -> RecordedReruns:
        return RecordedReruns(
            measured_noise=self._noise(entry.noise),
            inner_noise=self._noise(entry.inner_noise),
            trace=[self._inner_tensor(traced) for traced in entry.trace],
            branch_resizes=[self._resize(resize) for resize in entry.branch_resizes],
            all_influences=[self._influence(resize.influence) for resize in entry.resizes or ()],
            jumps_by_nudge={each.nudge: self._jumps(each) for each in entry.jumps},
        )

    def _noise(self, entries: list[stored.OutputNoise]) -> dict[str, Noise]:
        return {each.output: Noise(self._array(each.values), DType.named(each.measured_in)) for each in entries}

    def _jumps(self, entry: stored.OutputJumps) -> Jumps:
        return Jumps(self._tensors(entry.sizes), entry.coarse, entry.lengths)

    def _influence(self, entry: stored.Influence | None) -> Influence | None:
        return None if entry is None else Influence(entry.constant, frozenset(entry.reaches))

    def _resize(self, entry: stored.ResizeCall) -> ProbedCall:
        return ProbedCall(
            location=Location(entry.place.path, entry.place.line),
            call=entry.call,
            dtype=DType.named(entry.dtype.name),
            input=self._fingerprint(entry.input),
            output=self._fingerprint(entry.output),
            response=self._response(entry.response),
            levels=entry.levels,
            is_formula=entry.formula,
        )

    def _response(self, entry: stored.Measurement) -> Response:
        tables = None
        if entry.tables is not None:
            tables = {axis: self._table(weights) for axis, weights in entry.tables.items}
        return Response(tables, entry.fill, [self._array(sample) for sample in entry.samples])

    def _table(self, entry: stored.Weights) -> Table:
        return Table(self._array(entry.indices), self._array(entry.weights))

    def _inner_tensor(self, entry: stored.InnerTensor) -> TracedTensor:
        location = Location(entry.place.path, entry.place.line)
        return TracedTensor(location, self._fingerprint(entry.tensor), entry.noise, DType.named(entry.measured_in))

    def _fingerprint(self, entry: stored.Sums) -> Fingerprint:
        return Fingerprint(tuple(entry.shape.items), self._array(entry.sums))

    def _tensors(self, entry: stored.Pairs[str, stored.Array]) -> Tensors:
        return {name: self._array(array) for name, array in entry.items}

    def _array(self, entry: stored.Array) -> np.ndarray:
        return self._arrays[entry.name].astype(DType.named(entry.dtype).numpy, copy=False)
