"""Let a model recognise its training scans and patients without storing names or images."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from noctule.cohort.case import spelling_key
from noctule.cohort.cohort import Cohort, all_images
from noctule.cohort.copies.landmarks import Landmarks
from noctule.cohort.copies.search import find_known
from noctule.cohort.copies.signatures import PROBES, Signature
from noctule.cohort.patients.clues import is_placeholder
from noctule.cohort.profiles import THUMBNAIL, Profile
from noctule.foundation.types import Array

FREQUENCIES = np.arange(3, 23)  # of the DCT; lower ones are shared anatomy, higher ones noise
BASIS = np.cos(np.pi * np.outer(FREQUENCIES, np.arange(THUMBNAIL) + 0.5) / THUMBNAIL)
MIN_AGREEMENT = 0.9  # share of equal bits: real copies reach 0.98, different patients under 0.86
CHUNK = 512  # images compared at a time, to limit the memory


def fingerprint(cohort: Cohort, rows: Array) -> dict[str, Array]:
    """Return hashes of these rows' images and patient ids, in an order that reveals nothing."""
    profiles = sorted(all_images([cohort.profiles[row] for row in rows])[1], key=lambda p: p.digest)
    salt = hashlib.sha256("".join(profile.digest for profile in profiles).encode()).digest()
    non_blank = [profile for profile in profiles if not profile.blank]
    signatures = [profile.miniature.signature for profile in non_blank or profiles[:1]]
    return {
        "salt": np.frombuffer(salt, np.uint8).copy(),
        "patients": np.unique(_hash({i for row in rows for i in cohort.patients.ids[row]}, salt)),
        "pictures": np.packbits(_dct_signs(non_blank) > 0, axis=1),
        "landmark_counts": np.array([len(each.landmarks.codes) for each in signatures]),
        "landmark_codes": np.concatenate([s.landmarks.codes for s in signatures]).view(np.int64),
        "landmark_frames": np.concatenate([each.landmarks.frames for each in signatures]),
        "bends": np.reshape([each.curvatures for each in signatures], (-1, PROBES.shape[1])),
    }


def recognise(seen: Mapping[str, Array], cohort: Cohort) -> tuple[Array, Array]:
    """Return two boolean masks: the cases whose image, and whose patient id, the model has seen."""
    rows, images = all_images(cohort.profiles)
    image_seen = _match_image_hashes(seen["pictures"], images)
    if has_landmarks(seen):
        image_seen |= find_known(_signatures(seen), [each.miniature for each in images])
    known, salt = set(seen["patients"].tolist()), seen["salt"].tobytes()
    # An id that all scans share was ignored when the cohort was loaded, but may match here.
    tagged = (profile.tags.get("PatientID", "") for profile in cohort.profiles)
    ids = (
        own if own or is_placeholder(tag) else {tag}
        for own, tag in zip(cohort.patients.ids, tagged, strict=True)
    )
    id_seen = np.array([not known.isdisjoint(_hash(each, salt).tolist()) for each in ids])
    image_seen &= [not image.blank for image in images]
    return np.bincount(rows, image_seen) > 0, id_seen


def has_landmarks(seen: Mapping[str, Array]) -> bool:
    """Return whether the model has landmarks. Format 1 models only have whole-image hashes."""
    return "bends" in seen


def _signatures(seen: Mapping[str, Array]) -> list[Signature]:
    ends = np.cumsum(seen["landmark_counts"])[:-1]
    codes = np.split(seen["landmark_codes"].view(np.uint64), ends)
    frames = np.split(seen["landmark_frames"], ends)
    return list(
        map(Signature, map(Landmarks, codes, frames, strict=True), seen["bends"], strict=True)
    )


def _match_image_hashes(hashes: Array, images: Sequence[Profile]) -> Array:
    """Find copies by the whole-image hash, which also works for images without landmarks."""
    known = 2 * np.unpackbits(hashes, axis=1).astype(np.float32) - 1
    # Mirroring a picture negates its odd frequencies.
    odd, even = (-1.0) ** FREQUENCIES, np.ones(len(FREQUENCIES))
    flips = [np.outer(down, across).ravel() for down in (even, odd) for across in (even, odd)]
    similarity = []
    for start in range(0, len(images), CHUNK):
        signs = _dct_signs(images[start : start + CHUNK])
        each = [((signs * flip).astype(np.float32) @ known.T).max(1, initial=0) for flip in flips]
        similarity.append(np.max(each, axis=0))
    return np.asarray(np.concatenate(similarity) >= (2 * MIN_AGREEMENT - 1) * len(FREQUENCIES) ** 2)


def _dct_signs(profiles: Iterable[Profile]) -> Array:
    signs = [np.where(BASIS @ profile.thumbnail @ BASIS.T > 0, 1, -1) for profile in profiles]
    return np.array(signs, np.int8).reshape(len(signs), len(FREQUENCIES) ** 2)


def _hash(ids: Iterable[str], salt: bytes) -> Array:
    keys = (spelling_key(each).encode(errors="replace") for each in ids)
    return np.frombuffer(
        b"".join(hashlib.blake2b(k, digest_size=8, key=salt).digest() for k in keys), np.int64
    )
