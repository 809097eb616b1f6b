"""Trees as nested tuples, a plain walk down them, and the same trees as each of ONNX's operators."""

import math
import operator
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from clinigate.inference.graphs import ML_DOMAIN

TESTS = {
    "LEQ": operator.le,
    "LT": operator.lt,
    "GTE": operator.ge,
    "GT": operator.gt,
    "EQ": operator.eq,
    "NEQ": operator.ne,
    "MEMBER": lambda value, members: value in members,
}


class Branch(NamedTuple):
    feature: int
    mode: str
    split: float | tuple[float, ...]
    missing_true: bool
    true: "Branch | float"
    false: "Branch | float"


def walk(tree, row):
    while isinstance(tree, Branch):
        value = row[tree.feature]
        passes = TESTS[tree.mode](value, tree.split) or (tree.missing_true and math.isnan(value))
        tree = tree.true if passes else tree.false
    return tree


def grown(rng, depth, features=4, modes=("LT",), leafy=0.0, lowest=-1.0):
    """`leafy` is the chance that a branch ends early."""
    if not depth or rng.random() < leafy:
        return float(np.float32(rng.uniform(lowest, 1) / 100))
    below = (grown(rng, depth - 1, features, modes, leafy, lowest) for _ in range(2))
    split = float(rng.integers(-8, 9) / 4)
    return Branch(int(rng.integers(features)), str(rng.choice(modes)), split, bool(rng.integers(2)), *below)


def _add(lists, prefix, **fields):
    for name, value in fields.items():
        lists[f"{prefix}_{name}"].append(value)


def older_operator(trees, kind=np.float32, targets=1, classifier=False, **more):
    """Tree after tree adds to the next target."""
    lists, of = defaultdict(list), "class" if classifier else "target"
    for number, root in enumerate(trees):
        listed = [root]
        for place, tree in enumerate(listed):
            _add(lists, "nodes", treeids=number, nodeids=place)
            if isinstance(tree, Branch):
                _add(lists, "nodes", modes=f"BRANCH_{tree.mode}", featureids=tree.feature, values=tree.split)
                _add(lists, "nodes", truenodeids=len(listed), falsenodeids=len(listed) + 1)
                _add(lists, "nodes", missing_value_tracks_true=int(tree.missing_true))
                listed += [tree.true, tree.false]
            else:
                _add(lists, "nodes", modes="LEAF", featureids=0, values=0.0, truenodeids=0, falsenodeids=0)
                _add(lists, "nodes", missing_value_tracks_true=0)
                _add(lists, of, treeids=number, nodeids=place, weights=tree, ids=number % targets)
    for name in ("nodes_values", f"{of}_weights") if kind == np.float64 else ():
        lists[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(lists.pop(name)))
    if classifier:
        more["classlabels_int64s"] = list(range(max(targets, 2)))
        return helper.make_node(
            "TreeEnsembleClassifier", ["x"], ["label", "y"], domain=ML_DOMAIN, **lists, **more
        )
    return helper.make_node(
        "TreeEnsembleRegressor", ["x"], ["y"], domain=ML_DOMAIN, n_targets=targets, **lists, **more
    )


def newer_operator(trees, kind=np.float32, targets=1, **more):
    """It cannot hold a tree that is only a leaf."""
    lists = defaultdict(list)
    for number, root in enumerate(trees):
        first, listed = len(lists["nodes_modes"]), [root]
        _add(lists, "tree", roots=first)
        for tree in listed:
            _add(lists, "nodes", modes=list(TESTS).index(tree.mode), featureids=tree.feature)
            _add(lists, "nodes", missing_value_tracks_true=int(tree.missing_true))
            _add(lists, "nodes", splits=0 if tree.mode == "MEMBER" else tree.split)
            if tree.mode == "MEMBER":
                lists["membership_values"] += [*tree.split, math.nan]
            for side, child in (("true", tree.true), ("false", tree.false)):
                leaf = not isinstance(child, Branch)
                place = len(lists["leaf_weights"]) if leaf else first + len(listed)
                _add(lists, "nodes", **{f"{side}leafs": int(leaf), f"{side}nodeids": place})
                _add(lists, "leaf", weights=child, targetids=number % targets) if leaf else listed.append(
                    child
                )
    kinds = {"nodes_modes": np.uint8, "nodes_splits": kind, "leaf_weights": kind, "membership_values": kind}
    for name in kinds.keys() & lists.keys():
        lists[name] = numpy_helper.from_array(np.array(lists[name], kinds[name]))
    return helper.make_node(
        "TreeEnsemble", ["x"], ["y"], domain=ML_DOMAIN, n_targets=targets, **lists, **more
    )


def graph_of(node, features=4, kind=np.float32, opset=17):
    """From `inputs` to `risk`, which is the node's last column."""
    types = helper.np_dtype_to_tensor_dtype
    nodes = [
        helper.make_node("Cast", ["inputs"], ["x"], to=types(np.dtype(kind))),
        node,
        helper.make_node("Gather", ["y", "last"], ["column"], axis=1),
        helper.make_node("Cast", ["column"], ["risk"], to=types(np.dtype(float))),
    ]
    graph = helper.make_graph(
        nodes,
        "trees",
        [helper.make_tensor_value_info("inputs", types(np.dtype(np.float32)), ["rows", features])],
        [helper.make_tensor_value_info("risk", types(np.dtype(float)), ["rows", 1])],
        [numpy_helper.from_array(np.array([-1]), "last")],
    )
    opsets = [("", opset), (ML_DOMAIN, 5 if node.op_type == "TreeEnsemble" else 3)]
    model = helper.make_model(
        graph, ir_version=10, opset_imports=[helper.make_opsetid(*one) for one in opsets]
    )
    return model.SerializeToString()
