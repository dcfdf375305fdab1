"""The choices that the papers' recipes make in training, and who takes part in them."""

import numpy as np
import pytest
from support import BRIEF, BRIEF_FINDERS, save

import noctule
from noctule import InputError
from noctule.cohort.phantoms import write_lesions
from noctule.recipes.catalogue import build_recipe, load_recipe
from noctule.recipes.papers import rbebt
from noctule.recipes.papers.ms_sfla_kelm import RECIPE as MsSflaKelm

MS = {"recipe": "ms-sfla-kelm", "folds": 2}


@pytest.mark.parametrize("kept", [[1, 4], [4, 1]])
def test_the_segmentation_that_shows_the_finding_is_chosen(kept, squares, tmp_path):
    # Keeping all four clusters hides the square among the texture.
    settings = BRIEF["ms-sfla-kelm"] | {"size": 64, "clusters": 4, "region_clusters": kept}
    settings |= {
        "descriptors": ["moments"],
        "retinex_radii": [1.0],
        "moment_order": 1,
        "brain": True,
    }
    model = noctule.load(noctule.train(squares, tmp_path, set=settings, **MS))
    (chosen,) = (value for key, value in model.state.items() if key.endswith("segmentation"))
    assert model.recipe.segmentations[chosen].region_clusters == 1


def test_no_search_has_seen_the_patients_whose_scores_calibrate(squares, tmp_path, monkeypatch):
    searched, fit, fits = MsSflaKelm._searched, MsSflaKelm.fit, []

    def marked_search(self, training, described, part):
        fitted = searched(self, training, described, part)
        fitted.out_of_fold.fill_(np.nan)
        return fitted

    def recorded_fit(self, training):
        fits.append(fit(self, training))
        return fits[-1]

    monkeypatch.setattr(MsSflaKelm, "_searched", marked_search)
    monkeypatch.setattr(MsSflaKelm, "fit", recorded_fit)
    noctule.train(squares, tmp_path, set=BRIEF["ms-sfla-kelm"], **MS)
    assert [bool(each.out_of_fold.isfinite().all()) for each in fits] == [True] * 3


def test_the_last_elm_of_rbebt_learns_from_every_scan(squares, tiny_weights, tmp_path, monkeypatch):
    fit_elm, rows = rbebt.fit_elm, []
    monkeypatch.setattr(rbebt, "fit_elm", lambda x, *rest: rows.append(len(x)) or fit_elm(x, *rest))
    run = noctule.train(squares, tmp_path, recipe="rbebt", set=BRIEF["rbebt"], folds=2)
    assert max(rows) == len(run.predictions)


def test_the_options_of_a_recipe_do_not_pass_to_an_optimiser_that_lacks_them():
    assert load_recipe("vgg-elm-gba", {"optimizer": "bat"}).search.options["adaptation"] == 0
    assert not load_recipe("vgg-elm-gba", {"optimizer": "pso"}).search.options
    with pytest.raises(InputError, match="pulse_rate"):
        load_recipe("vgg-elm-gba", {"optimizer": "pso", "search.options.pulse_rate": 0.5})


def test_a_finding_outside_any_brain_is_not_lost(tmp_path):
    rows = []
    for patient in range(16):
        pixels = np.random.default_rng(patient).normal(130, 8, (64, 64))
        pixels[16:48, 8:24] /= 5  # a lung
        pixels[28:34, 13:19] += 200 * (patient % 2)
        pixels[0, :30] = 255
        path = save(tmp_path / f"{patient}.png", pixels.clip(0, 255).astype(np.uint8))
        rows.append({"path": path, "label": patient % 2, "patient": patient})
    run = noctule.train(rows, tmp_path / "run", set=BRIEF["ms-sfla-kelm"] | {"size": 64}, **MS)
    assert run.metrics["cross_validation"]["balanced_accuracy"]["value"] > 0.9
    assert "Region: whole image" in run.report.read_text("utf-8")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["clusters=4", "region_clusters=9"], "not be more than clusters"),
        (["clusters=[]"], "at least one number"),
        (["retinex_radii=[15,80,250]"], "shares of the image's side"),
        (["retinex_radii=0"], r"greater than 0\W*$"),
        (["brain=maybe"], r"brain = 'maybe': it should be 'auto', or it should be a valid bool"),
    ],
)
def test_settings_that_make_no_sense_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        load_recipe("ms-sfla-kelm", settings)


def test_a_stored_model_opens_with_settings_that_are_now_refused():
    stored = load_recipe("ms-sfla-kelm").model_dump(mode="json") | {"retinex_radii": [15, 80]}
    assert build_recipe(stored).retinex_radii == ((15, 80),)


def test_a_stored_search_keeps_its_optimisers_defaults_in_a_file(tmp_path):
    stored = load_recipe("vgg-elm-gba").model_dump(mode="json")
    stored["search"]["options"] = {}
    (tmp_path / "a.toml").write_text(build_recipe(stored).toml())
    assert load_recipe(tmp_path / "a.toml").search.options == {"pulse_rate": 0.3, "adaptation": 1}


def test_single_and_repeated_values_give_one_segmentation():
    settings = ["brain=true", "retinex_radii=0.3", "clusters=[4,4]", "region_clusters=1"]
    assert load_recipe("ms-sfla-kelm", settings).segmentations == [(True, (0.3,), 4, 1)]
    assert load_recipe("ms-sfla-kelm", "descriptors=glcm").descriptors == ("glcm",)


def test_searches_are_compared_on_the_patches_that_they_affect(tmp_path):
    data = write_lesions(tmp_path, 4, shape=(48, 44, 12))
    settings = BRIEF_FINDERS["vgg-elm-gba"] | {"candidates": 20, "patches": 6, "implants": 0}
    recipes = ["vgg-elm-gba", "vgg-elm-lba"]
    run = noctule.compare(data, tmp_path / "run", recipe=recipes, set=settings, folds=2)
    assert run.metrics["measure"]["key"] == "patch_accuracy"
