"""A tree operator's attributes as arrays, with its seven ways to split reduced to two."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

Places = NDArray[np.intp]
Reals = NDArray[np.floating[Any]]
# In the order in which `TreeEnsemble` numbers them. The two older operators name them.
MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER", "LEAF")
LEQ, LT, GTE, GT, EQ, NEQ, MEMBER, LEAF = range(len(MODES))
SUM = 1


@dataclass(frozen=True)
class Forest:
    """Every node of every tree. A value goes right if it reaches the node's cut, or is among its members."""

    roots: Places
    children: Places
    """[nodes, 2], left and right. A leaf is its own child."""
    feature: Places
    cut: Reals
    """NaN where no value reaches it."""
    members: dict[int, Reals]
    """By node, for those that have no cut."""
    missing_right: NDArray[np.bool_]
    weights: Reals
    """[targets, nodes], of the type in which the operator compares and adds."""

    @classmethod
    def of(cls, node: NodeProto) -> Self | None:
        """None unless the node is a tree operator that gives the plain sum of its trees."""
        if node.op_type not in ("TreeEnsemble", "TreeEnsembleRegressor"):
            return None
        given = settings_of(node)
        summed = given.get("aggregate_function", SUM) in (SUM, b"SUM")
        if not summed or given.get("post_transform", 0) not in (0, b"NONE") or "base_values" in given:
            return None
        listed = _with_leaves_apart(given) if node.op_type == "TreeEnsemble" else _with_leaves_among(given)
        modes, splits = listed.pop("modes"), listed.pop("splits")
        missing_true = np.zeros(len(modes), bool)
        tracks = given.get("nodes_missing_value_tracks_true", [])
        missing_true[: len(tracks)] = tracks
        true_is_left = np.isin(modes, (LEQ, LT, NEQ))
        children = listed.pop("false_and_true")
        children[true_is_left] = children[true_is_left, ::-1]
        children[modes == LEAF] = np.flatnonzero(modes == LEAF)[:, None]
        cut = np.where(np.isin(modes, (LEQ, GT)), beside(splits, np.inf), splits)
        members = {at: splits[at : at + 1] for at in np.flatnonzero(np.isin(modes, (EQ, NEQ))).tolist()}
        if "membership_values" in given:
            values = given["membership_values"]
            sets = np.split(values, np.flatnonzero(np.isnan(values)) + 1)
            members |= zip(
                np.flatnonzero(modes == MEMBER).tolist(), (each[:-1] for each in sets), strict=False
            )
        # NaN differs from everything, so it passes `!=` whatever the node says of missing values.
        missing_right = (missing_true | (modes == NEQ)) != true_is_left
        return cls(children=children, cut=cut, members=members, missing_right=missing_right, **listed)

    @property
    def branches(self) -> NDArray[np.bool_]:
        return np.asarray(self.children[:, 0] != np.arange(len(self.children)))

    def mean_depth(self) -> float:
        """Of the leaves."""
        level, branches, leaves = self.roots, self.branches, []
        while len(level):
            leaves.append(np.count_nonzero(~branches[level]))
            level = np.unique(self.children[level[branches[level]]])
        return float(np.average(range(len(leaves)), weights=leaves))

    def goes_right(self, nodes: Places, values: Reals) -> NDArray[np.bool_]:
        """[values, nodes], for values of the nodes' feature."""
        right = values[:, None] >= self.cut[nodes]
        for at, node in enumerate(nodes.tolist()):
            if node in self.members:
                right[:, at] = np.isin(values, self.members[node])
        right[np.isnan(values)] = self.missing_right[nodes]
        return right

    def turning_points(self, nodes: Places) -> Reals:
        """In order from minus infinity, the values at which one of these nodes may change its answer."""
        sets = [self.members[node] for node in nodes.tolist() if node in self.members]
        lowest = np.array([-np.inf], self.cut.dtype)
        points = np.concatenate([lowest, self.cut[nodes], *sets, *(beside(each, np.inf) for each in sets)])
        return np.unique(points[~np.isnan(points)])


def beside(values: Reals, end: float) -> Reals:
    """The next number towards that infinity, or NaN if there is none."""
    with np.errstate(over="ignore"):
        return np.where(values == end, np.nan, np.nextafter(values, values.dtype.type(end)))


def settings_of(node: NodeProto) -> dict[str, Any]:
    """With lists of numbers as arrays, under one name whether or not they were given as tensors."""
    settings = {}
    for attribute in node.attribute:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, TensorProto):
            value = numpy_helper.to_array(value)
        elif attribute.ints or attribute.floats:
            value = np.array(value, np.intp if attribute.ints else np.float32)
        elif value == []:
            continue
        settings[attribute.name.removesuffix("_as_tensor")] = value
    return settings


def _with_leaves_among(given: dict[str, Any]) -> dict[str, Any]:
    """`TreeEnsembleRegressor` lists leaves among the nodes, and names each by its tree and number."""
    trees, splits = given["nodes_treeids"], given["nodes_values"]
    names = (trees << 32) + given["nodes_nodeids"]
    order = names.argsort()

    def places(trees: Places, numbers: Places) -> Places:
        return np.asarray(
            order.take(np.searchsorted(names, (trees << 32) + numbers, sorter=order), mode="clip")
        )

    weights = np.zeros((given["n_targets"], len(trees)), splits.dtype)
    leaves = places(given["target_treeids"], given["target_nodeids"])
    np.add.at(weights, (given["target_ids"], leaves), given["target_weights"])
    numbers = {f"BRANCH_{name}".encode(): mode for mode, name in enumerate(MODES)} | {b"LEAF": LEAF}
    return {
        "roots": np.flatnonzero(np.diff(trees, prepend=-1)),
        "false_and_true": np.column_stack(
            [places(trees, given[f"nodes_{side}nodeids"]) for side in ("false", "true")]
        ),
        "feature": given["nodes_featureids"],
        "modes": np.array([numbers[mode] for mode in given["nodes_modes"]]),
        "splits": splits,
        "weights": weights,
    }


def _with_leaves_apart(given: dict[str, Any]) -> dict[str, Any]:
    """`TreeEnsemble` has one list of branches and another of leaves, which here follows it."""
    branches, leaves = len(given["nodes_modes"]), len(given["leaf_weights"])
    weights = np.zeros((given["n_targets"], branches + leaves), given["leaf_weights"].dtype)
    weights[given["leaf_targetids"], branches + np.arange(leaves)] += given["leaf_weights"]
    sides = [
        given[f"nodes_{side}nodeids"] + branches * given[f"nodes_{side}leafs"] for side in ("false", "true")
    ]
    return {
        "roots": given["tree_roots"],
        "false_and_true": np.column_stack([np.pad(side, (0, leaves)) for side in sides]),
        "feature": np.pad(given["nodes_featureids"], (0, leaves)),
        "modes": np.pad(given["nodes_modes"], (0, leaves), constant_values=LEAF),
        "splits": np.pad(given["nodes_splits"], (0, leaves)),
        "weights": weights,
    }
