"""Test that augmented copies are found among people who look alike."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from support import QUICK, save, save_nifti, texture

import noctule
from noctule.cohort.copies.landmarks import SIDE, align
from noctule.cohort.copies.signatures import Miniature, agreement
from noctule.cohort.phantoms import head

SMOOTH = Image.Resampling.BILINEAR
CHANGES = {
    "turned": lambda image: image.rotate(17, SMOOTH),
    "turned in a larger frame": lambda image: image.rotate(40, SMOOTH, expand=True),
    "quarter turn": lambda image: image.transpose(Image.Transpose.TRANSVERSE),
    "shifted": lambda image: image.rotate(0, translate=(14, -9)),
    "cropped": lambda image: image.crop((30, 10, 150, 170)),
    "zoomed": lambda image: image.crop((24, 28, 136, 160)).resize(image.size),
    "padded": lambda image: ImageOps.expand(image, (70, 10, 20, 40), 255),
    "squashed": lambda image: image.resize((200, 110)),
    "gamma": lambda image: image.point(lambda value: 255 * (value / 255) ** 0.5),
    "contrast": lambda image: ImageEnhance.Contrast(image).enhance(1.6),
    "negative": ImageOps.invert,
    "all at once": lambda image: (
        ImageOps.mirror(image.rotate(-8, SMOOTH)).crop((9, 9, 150, 180)).point(lambda v: 0.7 * v)
    ),
}


def phantom(seed):
    random = np.random.default_rng(seed)
    values = 255 * head((192, 160), random)[0]
    return Image.fromarray(abs(values + random.normal(0, 3, values.shape)).astype(np.uint8))


def miniature(image):
    return Miniature.of(np.asarray(image, np.float32))


@pytest.fixture(scope="module")
def augmented(tmp_path_factory):
    """Write 40 people to `old`, and altered copies of some and as many other people to `new`."""
    folder = tmp_path_factory.mktemp("augmented")
    for seed in range(40):
        save(folder / f"old/{'ab'[seed % 2]}/{seed}.png", np.asarray(phantom(seed)))
    for seed, change in enumerate(CHANGES.values()):
        for number in (seed, 100 + seed):
            pixels = np.asarray(change(phantom(number)))
            save(folder / f"new/{'ab'[seed % 2]}/{number}.jpg", pixels, quality=85)
    return folder


def stems(paths):
    return [int(path.rpartition("/")[2].partition(".")[0]) for path in paths]


def test_check_joins_each_copy_to_its_original_and_no_one_else(augmented):
    found = sorted(map(stems, noctule.check(augmented).duplicates))
    assert found == [[seed, seed] for seed in range(len(CHANGES))]


def test_evaluate_leaves_out_the_same_copies_with_a_model_that_holds_no_picture(
    augmented, tiny_weights, tmp_path
):
    run = noctule.train(augmented / "old", tmp_path / "run", set=QUICK, folds=2)
    result = noctule.evaluate(run, augmented / "new", tmp_path / "out")
    assert sorted(stems(result.metrics["left_out"])) == list(range(len(CHANGES)))
    seen = {name: a for name, a in noctule.load(run).state.items() if "seen/" in name}
    assert sum(array.nbytes for array in seen.values()) / 40 < 5000
    assert set(seen["seen/bends"].unique().tolist()) == {-1, 0, 1}


def test_many_copies_of_one_picture_make_one_set(tmp_path):
    for seed in range(3):
        for angle in range(0, 360, 9):
            save(
                tmp_path / f"a/{seed}.{angle}.png", np.asarray(phantom(seed).rotate(angle, SMOOTH))
            )
    assert list(map(stems, noctule.check(tmp_path).duplicates)) == [[s] * 40 for s in range(3)]


def test_a_scanners_lettering_joins_no_one(tmp_path):
    for seed in range(12):
        screen = Image.new("L", (400, 320))
        for line in range(0, 320, 12):
            ImageDraw.Draw(screen).text((2, line), f"GAIN {7 * line} dB " * 6, 255)
        screen.paste(Image.fromarray(texture(seed, (230, 230))), (85, 45))
        save(tmp_path / f"a/{seed}.png", np.asarray(screen))
    assert noctule.check(tmp_path).duplicates == []


def test_drawings_of_one_outline_and_tiny_pictures_stay_apart(tmp_path):
    rows, columns = np.ogrid[-48:48, -48:48]
    for seed in range(40):
        row, column = np.random.default_rng(seed).uniform(-22, 22, 2)
        shapes = np.hypot(rows / 40, columns / 34) < 1, np.hypot(rows - row, columns - column) < 6
        save(tmp_path / f"a/{seed}.png", (100 * shapes[0] + 80 * shapes[1]).astype(np.uint8))
        save(tmp_path / f"b/{seed}.png", np.asarray(phantom(seed).resize((20, 20))))
    assert noctule.check(tmp_path).duplicates == []


def test_a_cropped_and_padded_volume_is_a_copy(tmp_path):
    volumes = [head((80, 72, 30), np.random.default_rng(seed))[0] for seed in range(4)]
    volumes.append(np.pad(2 * volumes[0][6:, :-5], [(0, 9), (12, 0), (4, 4)]))
    for number, volume in enumerate(volumes):
        save_nifti(tmp_path / f"a/{number}.nii", volume, np.eye(4))
    assert noctule.check(tmp_path).duplicates == [["a/0.nii", "a/4.nii"]]


@given(st.floats(-180, 180), st.floats(0.8, 1.25), st.integers(0, 99))
def test_alignment_recovers_a_known_turn_and_zoom(angle, zoom, seed):
    cosine, sine = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    linear = zoom * np.array([[cosine, -sine], [sine, cosine]])
    scene = Image.fromarray(
        np.block([[texture([seed, i, j]) for i in range(3)] for j in range(3)])
    ).resize((400, 400), Image.Resampling.BICUBIC)
    # Pillow's matrix maps (x, y) of the result to the scene; both views share their centre.
    matrix = np.c_[linear[::-1, ::-1], 200 - linear[::-1, ::-1] @ [100, 100]].ravel()
    turned = scene.transform((200, 200), Image.Transform.AFFINE, matrix, SMOOTH)
    one, other = miniature(turned), miniature(scene.crop((100, 100, 300, 300)))
    expected = np.c_[linear, 0.5 - linear @ [0.5, 0.5]]
    found = align(one.signature.landmarks, other.signature.landmarks)
    np.testing.assert_allclose(found @ [0.4, 0.6, 1], expected @ [0.4, 0.6, 1], atol=1 / SIDE)
    assert agreement(one.signature, other) > 0.9


@pytest.mark.parametrize("shape", [(2, 2), (2, 900), (900, 3), (40, 40)])
def test_tiny_and_plain_pictures_have_a_signature(shape):
    for values in (np.zeros(shape), np.random.default_rng(0).random(shape)):
        one = miniature(values)
        assert agreement(one.signature, miniature(np.ones((9, 9)))) == 0
