"""The choices that the papers' recipes make in training, and who takes part in them."""

import numpy as np
import pytest
from support import BRIEF

import noctule
from noctule import InputError
from noctule.recipes.catalogue import load_recipe
from noctule.recipes.papers import rbebt
from noctule.recipes.papers.ms_sfla_kelm import RECIPE as MsSflaKelm

MS = {"recipe": "ms-sfla-kelm", "folds": 2}


@pytest.mark.parametrize("kept", [[1, 4], [4, 1]])
def test_the_segmentation_that_shows_the_finding_is_chosen(kept, squares, tmp_path):
    # Keeping all four clusters hides the square among the texture.
    settings = BRIEF["ms-sfla-kelm"] | {"size": 64, "clusters": 4, "region_clusters": kept}
    settings |= {"descriptors": ["moments"], "retinex_radii": [1.0], "moment_order": 1}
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
