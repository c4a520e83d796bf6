"""The one loop over samples. The engine decides which process runs and writes each."""

import logging
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from functools import partial

from sbf_dask.engine.base import Engine, Progress
from sbf_dask.engine.flows import CurrentBackend, Errand
from sbf_dask.errors import InputError
from sbf_dask.pipeline.drafts import Drafts
from sbf_dask.pipeline.job import ChunkResult, Collectors, PassJob, SampleOutcomes
from sbf_dask.pipeline.step import Outcome, Sample
from sbf_dask.reads.inputs import Access, text_bytes
from sbf_dask.storage.atomic import AtomicOutputs, Target, is_stream

LONG_PASS_BYTES = 12 << 30  # of text for each device

logger = logging.getLogger(__name__)


class _SampleFlow:
    """The driver's side of one sample, which holds the outputs of its latest attempt."""

    def __init__(self, job: PassJob, sample: Sample, later_targets: Sequence[Target]) -> None:
        self.source = job.input_of(sample)
        self.outputs = AtomicOutputs()
        self._steps = job.steps
        self._sample = sample
        self._later_targets = later_targets
        self._files = [target for step in job.steps for target in step.targets(sample)]
        self._folders = [folder for step in job.steps for folder in step.folders(sample)]
        self.needs_driver = self.source.access is Access.ONCE or any(map(is_stream, self._files))

    def consumer(self, backend: CurrentBackend) -> Collectors:
        return Collectors(self._steps, self._sample, self._new_drafts(), backend)

    def errand(self) -> Errand[ChunkResult, SampleOutcomes]:
        drafts = self._new_drafts()
        paths = (*drafts.files.values(), *drafts.folders.values())
        spool = self.outputs.scratch() if paths else None
        return Errand(partial(Collectors, self._steps, self._sample, drafts), paths, spool)

    def _new_drafts(self) -> Drafts:
        self.outputs.begin_again([*self._files, *self._later_targets])
        return Drafts.of(self.outputs, self._files, self._folders)


def _repays_large_chunks(job: PassJob, samples: Sequence[Sample], devices: int) -> bool:
    """Samples that share a device inflate in smaller batches, which a long pass feels most."""
    text = text_bytes(source for sample in samples for source in sample.reads.sources)
    is_long = len(samples) > devices and text >= devices * LONG_PASS_BYTES
    return is_long or any(step.wants_large_chunks for step in job.steps)


def run_samples(
    engine: Engine,
    job: PassJob,
    samples: Sequence[Sample],
    *,
    later_targets: Sequence[Target] = (),
    progress: Progress | None = None,
) -> Generator[tuple[Sample, dict[str, Outcome] | InputError, AtomicOutputs], None, None]:
    """Yield each sample as it ends, with its steps' outcomes or with the error of its input.

    A finished sample's outputs are put in place when the next is asked for, together with any
    that the caller has added to them. Pipes among those `later_targets` are opened at the start.
    """
    if _repays_large_chunks(job, samples, engine.devices):
        engine.enlarge_chunks()
    flows = [_SampleFlow(job, sample, later_targets) for sample in samples]
    with ExitStack() as stack:
        for flow in flows:
            stack.callback(flow.outputs.discard)
        ends = stack.enter_context(closing(engine.consume(job, flows, engine.cutting(), progress)))
        for index, end in ends:
            outputs = flows[index].outputs
            if isinstance(end, InputError):
                outputs.discard()
                yield samples[index], end, outputs
                continue
            for warning in end.warnings:
                logger.warning("%s", warning)
            with outputs:
                yield samples[index], end.by_step, outputs
