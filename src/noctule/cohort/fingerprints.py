"""How a model recognises its training scans and patients without keeping names or pictures."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from noctule.cohort.case import spelling_key
from noctule.cohort.cohort import Cohort
from noctule.cohort.patients import dicom_ids
from noctule.cohort.profiles import THUMBNAIL
from noctule.foundation.aliases import Array

FREQUENCIES = np.arange(3, 23)
AGREEMENT = 0.9  # share of equal bits: real copies reach 0.98, different patients under 0.86


def fingerprint(cohort: Cohort, rows: Array) -> dict[str, Array]:
    """Hashes of these rows' pictures and of their patients' names, in no telling order."""
    pictured = [row for row in rows if not cohort.profiles[row].blank]
    salt = hashlib.sha256("".join(cohort.profiles[row].digest for row in rows).encode()).digest()
    names = [cohort.cases[row].patient for row in rows if cohort.cases[row].patient]
    return {
        "salt": np.frombuffer(salt, np.uint8).copy(),
        "patients": np.unique(_hash_names(names, salt)),
        "pictures": np.unique(np.packbits(_signs(cohort, pictured) > 0, axis=1), axis=0),
    }


def recognise(seen: Mapping[str, Array], cohort: Cohort) -> tuple[Array, Array]:
    """Marks the cases whose picture or a copy was seen, and those whose patient's name was."""
    known = 2 * np.unpackbits(seen["pictures"], axis=1).astype(np.float32) - 1
    pictured = np.zeros(len(cohort.cases), bool)
    # Mirroring a picture negates its odd frequencies.
    odd, even = (-1.0) ** FREQUENCIES, np.ones(len(FREQUENCIES))
    flips = [np.outer(down, across).ravel() for down in (even, odd) for across in (even, odd)]
    for start in range(0, len(pictured), 512):
        rows = range(start, min(start + 512, len(pictured)))
        signs = _signs(cohort, rows)
        likeness = [
            ((signs * flip).astype(np.float32) @ known.T).max(1, initial=0) for flip in flips
        ]
        pictured[rows] = np.max(likeness, axis=0) >= (2 * AGREEMENT - 1) * signs.shape[1]
    # Scans of a single person have an id that the cohort itself could make nothing of.
    ids = dicom_ids([profile.tags for profile in cohort.profiles])
    names = [case.patient or name for case, name in zip(cohort.cases, ids, strict=True)]
    named = np.isin(_hash_names(names, seen["salt"].tobytes()), seen["patients"])
    return pictured & [not profile.blank for profile in cohort.profiles], named


def _signs(cohort: Cohort, rows: Sequence[int]) -> Array:
    basis = np.cos(np.pi * np.outer(FREQUENCIES, np.arange(THUMBNAIL) + 0.5) / THUMBNAIL)
    signs = [np.where(basis @ cohort.profiles[row].thumbnail @ basis.T > 0, 1, -1) for row in rows]
    return np.array(signs, np.int8).reshape(len(rows), len(FREQUENCIES) ** 2)


def _hash_names(names: Sequence[str], salt: bytes) -> Array:
    keys = (spelling_key(name).encode(errors="replace") for name in names)
    return np.frombuffer(
        b"".join(hashlib.blake2b(k, digest_size=8, key=salt).digest() for k in keys), np.int64
    )
