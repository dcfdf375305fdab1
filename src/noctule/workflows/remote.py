"""Cases for a cluster's workers."""

from collections.abc import Sequence
from dataclasses import replace

from noctule.cohort.case import IMAGE, Case
from noctule.foundation.cluster import Cluster


def reachable(cases: Sequence[Case], cluster: Cluster | None) -> list[Case]:
    """The cases with paths that a cluster's workers can open, once that has been confirmed."""
    if cluster is not None:
        cases = list(map(_anchored, cases))
        cluster.require_files([case.source.path for case in cases])
    return list(cases)


def _anchored(case: Case) -> Case:
    """With absolute paths, since a worker has another working directory."""
    source = case.source
    moved = replace(
        source, path=source.path.absolute(), slices=tuple(s.absolute() for s in source.slices)
    )
    return replace(
        case,
        inputs={IMAGE: moved},
        target=replace(case.target, mask=case.target.mask and case.target.mask.absolute()),
    )
