import pickle

import numpy as np
import pandas as pd
import pytest
from generators import cases, gaussian
from sklearn.linear_model import ElasticNet, LassoCV, LinearRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from wlasso_jax.sklearn import (
    LassoSelector,
    WeightedLasso,
    WeightedLassoClassifier,
    WeightedLassoCV,
)

X, Y = gaussian(0, noise=0.2)


@pytest.mark.filterwarnings("ignore:No features were selected")
@parametrize_with_checks(
    [WeightedLasso(), WeightedLassoClassifier(), WeightedLassoCV(), LassoSelector()]
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_the_same_models_as_scikit_learn():
    ours = WeightedLasso(0.2, l1_ratio=0.6, standardize=False).fit(X, Y)
    theirs = ElasticNet(0.2, l1_ratio=0.6, tol=1e-12).fit(X, Y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-5)
    ours = WeightedLassoCV(n_r=20, standardize=False).fit(X, Y)
    theirs = LassoCV(alphas=ours.cv_.r, tol=1e-10, max_iter=10**5).fit(X, Y)
    assert ours.r_ == theirs.alpha_
    np.testing.assert_allclose(ours.cv_.fold_loss, theirs.mse_path_.T, rtol=1e-4)


def test_a_pipeline_in_a_grid_search_after_pickling():
    labels = np.where(cases(Y, 0), "case", "control")
    pipeline = make_pipeline(StandardScaler(), WeightedLassoClassifier())
    search = GridSearchCV(pipeline, {"weightedlassoclassifier__r": [0.05, 5]}, cv=4).fit(X, labels)
    restored = pickle.loads(pickle.dumps(search))
    assert restored.best_estimator_[-1].r_ == 0.05
    assert restored.score(X, labels) > 0.9


def test_the_selector_passes_names_on():
    frame = pd.DataFrame(X).add_prefix("g")
    pipeline = make_pipeline(LassoSelector(), LinearRegression()).fit(frame, X[:, 5] + Y[::-1] / 20)
    assert pipeline[0].get_feature_names_out().tolist() == ["g5"]


def test_overlapping_folds_are_refused():
    with pytest.raises(ValueError, match="each row once"):
        WeightedLassoCV(cv=ShuffleSplit(3, random_state=0)).fit(X, Y)
