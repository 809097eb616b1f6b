"""Trees as look-ups, against a plain walk down each tree and against XGBoost itself."""

import math

import numpy as np
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from clinigate.inference import trees
from clinigate.inference.acceleration import accelerate, look_ups, run_nodes
from clinigate.inference.graphs import ML_DOMAIN, GraphWriter
from clinigate.inference.model import INPUT, Graph
from clinigate.training.learners.boosting import Boosting

POINTS = st.sampled_from([-2.5, -0.0, 0.0, 1.0]) | st.floats(-8, 8, width=32, allow_subnormal=False)
WEIGHTS = st.integers(-64, 64).map(lambda number: number / 64)


def tree_of(depth):
    if not depth:
        return WEIGHTS
    return WEIGHTS | st.tuples(
        st.integers(0, 3), POINTS, st.booleans(), tree_of(depth - 1), tree_of(depth - 1)
    )


def walk(tree, row):
    while isinstance(tree, tuple):
        feature, split, missing_left, left, right = tree
        tree = left if (missing_left if math.isnan(row[feature]) else row[feature] < split) else right
    return tree


def operator(forest, mode="BRANCH_LT", **more):
    nodes, targets = [], []
    for number, root in enumerate(forest):
        listed = [root]
        for place, tree in enumerate(listed):
            if isinstance(tree, tuple):
                nodes.append(
                    (number, place, mode, tree[0], tree[1], len(listed), len(listed) + 1, int(tree[2]))
                )
                listed += tree[3:]
            else:
                nodes.append((number, place, "LEAF", 0, 0.0, 0, 0, 0))
                targets.append((number, place, tree, 0))
    fields = ["treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids"]
    fields.append("missing_value_tracks_true")
    lists = {f"nodes_{name}": column for name, column in zip(fields, zip(*nodes, strict=True), strict=True)}
    lists |= {
        f"target_{name}": column
        for name, column in zip(
            ["treeids", "nodeids", "weights", "ids"], zip(*targets, strict=True), strict=True
        )
    }
    return helper.make_node(
        "TreeEnsembleRegressor", ["x"], ["y"], domain=ML_DOMAIN, n_targets=1, **lists, **more
    )


STUMP = (0, 1.0, True, -0.5, 0.5)


@settings(max_examples=100)
@given(st.lists(tree_of(4), max_size=12))
def test_look_ups_equal_a_walk_on_split_points_beside_them_and_missing(forest):
    forest = [*forest, STUMP]
    node = operator(forest)
    splits = np.float32(helper.get_node_attr_value(node, "nodes_values"))
    beside = [np.nextafter(splits, np.float32(end)) for end in (-np.inf, np.inf)]
    values = np.concatenate([splits, *beside, np.float32([np.nan, np.inf, -np.inf] * len(forest))])
    rows = np.random.default_rng(0).choice(values, (200, 4))
    written = look_ups(node, trees.Forest.of(node))
    found = run_nodes(node, written.nodes, written.constants, rows)[:, 0]
    assert found.tolist() == [sum(walk(tree, row) for tree in forest) for row in rows.tolist()]


def test_other_ensembles_keep_the_operator():
    deep = STUMP
    for _ in range(4):
        deep = (1, 0.0, False, deep, 0.25)
    others = [operator([deep]), operator([STUMP], "BRANCH_EQ"), operator([STUMP], post_transform="LOGISTIC")]
    assert [trees.Forest.of(node) for node in others] == [None] * 3


@pytest.fixture(scope="module")
def boosted():
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(40_000, 6)).astype(np.float32)
    outcomes = rng.random(len(rows)) < 1 / (1 + np.exp(-rows[:, 0] * rows[:, 1] - rows[:, 2]))
    rows[rng.random(rows.shape) < 0.1] = np.nan
    booster = xgboost.train(
        {"objective": "binary:logistic", "max_depth": 4, "nthread": 1},
        xgboost.DMatrix(rows[:3000], outcomes[:3000]),
        80,
    )
    booster.best_iteration = 79
    writer = GraphWriter()
    return writer.finish(6, Boosting(booster, {}).export(writer, INPUT)), rows, booster.inplace_predict(rows)


def test_a_loaded_graph_uses_them_and_equals_xgboost_whatever_the_batch(boosted):
    content, rows, expected = boosted
    assert b"TreeEnsemble" not in accelerate(content)[0]
    graph = Graph(content)
    risks = graph.risks(rows)
    assert risks == pytest.approx(expected, abs=1e-6)
    assert [graph.risks([row])[0] for row in rows[:200]] == pytest.approx(risks[:200], abs=1e-12)


def test_look_ups_that_disagree_at_load_are_not_used(boosted, monkeypatch):
    backwards = trees._leaf_of_word()[::-1].copy()
    monkeypatch.setattr(trees, "_leaf_of_word", lambda: backwards)
    assert accelerate(boosted[0]) is None
