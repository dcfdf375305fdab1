"""Class folders to cases."""

import re
from collections import defaultdict
from pathlib import Path

from noctule.cohort.case import IMAGE, SPLIT_NAMES, Case, Split, Target, heading_key
from noctule.foundation.errors import InputError
from noctule.scans.finding import ARCHIVES, Finds, find_scans
from noctule.scans.source import Source

LOOSE = "scans outside any class folder"
MASKS = "masks in class folders"
MASK_ENDING = re.compile(r"[-_ .](mask|seg|segmentation)([-_ ]?\d+)?$", re.IGNORECASE)


def folder_cases(root: Path) -> tuple[list[Case], dict[str, list[Path]]]:
    """The cases under `[train/|test/]class/[patient/]`, and what was passed over, by kind."""
    finds = find_scans(root)
    labels_of_series = defaultdict(set)
    for source in finds.sources:
        labels_of_series[source.series].add(_as_case(source, root).target.label)
    # A series spread over several classes was labelled slice by slice.
    if any(series and len(labels) > 1 for series, labels in labels_of_series.items()):
        finds = find_scans(root, volumes=False)
    return _labelled(finds, root), finds.passed_over


def _labelled(finds: Finds, root: Path) -> list[Case]:
    cases = [_as_case(source, root) for source in finds.sources]
    if not any(case.target.label for case in cases):
        found = "scans but no class folders" if cases else "no scans"
        if not cases and (archives := finds.passed_over.get(ARCHIVES)):
            raise InputError(
                f"{root} holds no scans, but archives such as {archives[0].name}. Unpack them."
            )
        raise InputError(
            f"{root} holds {found} and no label sheet. Put each class's scans in a folder of its "
            "own, or add a labels.csv with the columns path, label and patient."
        )
    if loose := [case.source.path for case in cases if not case.target.label]:
        finds.passed_over[LOOSE] = loose
    stems = {_stem(case) for case in cases}
    scans = []
    for case in (case for case in cases if case.target.label):
        # Public sets keep `a_mask.png` beside `a.png`, or `masks` beside `images`.
        stem = _stem(case)
        is_beside = MASK_ENDING.search(stem) and MASK_ENDING.sub("", stem) in stems
        if is_beside or {"mask", "masks"} & set(map(heading_key, case.folders)):
            finds.passed_over[MASKS].append(case.source.path)
        else:
            scans.append(case)
    return scans


def _stem(case: Case) -> str:
    return re.sub(r"\.[a-z]+(\.gz)?$", "", case.path, flags=re.IGNORECASE)


def _as_case(source: Source, root: Path) -> Case:
    folders = list(source.files[0].relative_to(root).parts[:-1])
    split: Split = "train"
    for name in folders[:2]:
        if heading_key(name) in SPLIT_NAMES:
            split = SPLIT_NAMES[heading_key(name)]
            folders.remove(name)
            break
    label, *inner = [name.strip() for name in folders] or [""]
    path = source.path.relative_to(root).as_posix()
    return Case(path, {IMAGE: source}, Target(label), split=split, folders=tuple(inner))
