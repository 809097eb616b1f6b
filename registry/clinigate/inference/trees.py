"""Shallow tree ensembles as table look-ups, which ONNX Runtime runs about three times as fast.

Each input is put in a bin by its split points. A bin's row of the table has a word for each tree, whose bits
are the nodes that send that bin right. Inputs own different nodes, so adding their rows gives every node's
decision, and one more look-up gives the leaf. The stored graph never changes: this is done at load.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper

from clinigate.inference.graphs import GraphWriter

DEPTH = 4
BRANCHES, LEAVES = 2**DEPTH - 1, 2**DEPTH
_NODE_FIELDS = (
    "treeids",
    "nodeids",
    "modes",
    "featureids",
    "values",
    "truenodeids",
    "falsenodeids",
    "missing_value_tracks_true",
)
_TARGET_FIELDS = ("treeids", "nodeids", "weights", "ids")
_ATTRIBUTES = {
    "n_targets",
    *(f"nodes_{name}" for name in _NODE_FIELDS),
    *(f"target_{name}" for name in _TARGET_FIELDS),
}


@dataclass(frozen=True)
class Forest:
    """Trees laid out as full ones: the children of place `p` are `2p + 1` and `2p + 2`."""

    feature: NDArray[np.int64]
    """[BRANCHES, trees]. It is -1 below an early leaf, where every row goes left."""
    split: NDArray[np.float32]
    missing_right: NDArray[np.bool_]
    weight: NDArray[np.float64]
    """[LEAVES, trees]."""

    @classmethod
    def of(cls, node: NodeProto) -> Self | None:
        """None for an ensemble that is too deep, or uses anything but `<` splits summed into one target."""
        given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if given.keys() != _ATTRIBUTES or given["n_targets"] != 1:
            return None
        nodes = {
            row[:2]: row[2:] for row in zip(*(given[f"nodes_{name}"] for name in _NODE_FIELDS), strict=True)
        }
        targets = list(zip(*(given[f"target_{name}"] for name in _TARGET_FIELDS), strict=True))
        weights = {(tree, leaf): weight for tree, leaf, weight, _ in targets}
        if len(weights) < len(targets):
            return None
        roots: dict[int, int] = {}
        for tree, number in nodes:
            roots.setdefault(tree, number)
        shape = (BRANCHES, len(roots))
        forest = cls(
            np.full(shape, -1),
            np.zeros(shape, np.float32),
            np.zeros(shape, bool),
            np.zeros((LEAVES, len(roots))),
        )
        pending = [(column, tree, root, 0) for column, (tree, root) in enumerate(roots.items())]
        while pending:
            column, tree, number, place = pending.pop()
            mode, feature, split, left, right, missing_left = nodes[tree, number]
            if mode == b"LEAF" and place >= BRANCHES:
                forest.weight[place - BRANCHES, column] = weights.get((tree, number), 0)
            elif mode == b"LEAF":
                pending.append((column, tree, number, 2 * place + 1))
            elif mode == b"BRANCH_LT" and place < BRANCHES and math.isfinite(split):
                forest.feature[place, column], forest.split[place, column] = feature, split
                forest.missing_right[place, column] = not missing_left
                pending += [(column, tree, left, 2 * place + 1), (column, tree, right, 2 * place + 2)]
            else:
                return None
        return forest

    @property
    def trees(self) -> int:
        return int(self.weight.shape[1])

    def split_points(self) -> dict[int, NDArray[np.float32]]:
        """In order, for each feature that any tree uses."""
        used = np.unique(self.feature[self.feature >= 0]).tolist()
        return {feature: np.unique(self.split[self.feature == feature]) for feature in used}

    def write(self, graph: GraphWriter, features: str) -> str:
        """Add nodes that give what the tree operator gives, and return their result's name."""
        points = self.split_points()
        values = graph.add("Gather", features, np.array(list(points), np.int64), axis=1)
        # Each feature's rows of the table: one for each bin, then one for a missing value.
        ends = np.cumsum([len(splits) + 2 for splits in points.values()], dtype=np.int32)
        starts = np.concatenate([np.zeros(1, np.int32), ends[:-1]])
        present = graph.add("Add", _bins(graph, values, list(points.values())), starts)
        rows = graph.add("Where", graph.add("IsNaN", values), ends - np.int32(1), present)
        table = np.concatenate([self._words(feature, splits) for feature, splits in points.items()])
        # Floats hold these sums exactly, and ONNX Runtime adds them faster than integers.
        words = graph.add("ReduceSum", graph.add("Gather", table, rows), _ints(1), keepdims=0)
        words = graph.add("Reshape", graph.add("Cast", words, to=TensorProto.INT32), _ints(-1))
        leaves = graph.add(
            "Reshape", graph.add("GatherElements", _leaf_of_word(), words), _ints(-1, self.trees)
        )
        total = graph.add("ReduceSum", graph.add("GatherElements", self.weight, leaves, axis=0), _ints(1))
        return graph.add("Cast", total, to=TensorProto.FLOAT)

    def _words(self, feature: int, splits: NDArray[np.float32]) -> NDArray[np.float32]:
        place, tree = np.nonzero(self.feature == feature)
        bits = (1 << place).astype(np.float32)
        words = np.zeros((len(splits) + 2, self.trees), np.float32)
        # A node sends right every bin from the one that its split point starts.
        np.add.at(words, (np.searchsorted(splits, self.split[place, tree]) + 1, tree), bits)
        np.cumsum(words[:-1], axis=0, out=words[:-1])
        np.add.at(words[-1], tree, bits * self.missing_right[place, tree])
        return words


def _bins(graph: GraphWriter, values: str, points: list[NDArray[np.float32]]) -> str:
    """How many split points each value reaches: first in whole blocks of them, then inside one block."""
    width = math.isqrt(max(map(len, points))) + 1
    blocks = np.full((len(points), width * width), np.nan, np.float32)  # no value reaches the padding
    for row, splits in zip(blocks, points, strict=True):
        row[: len(splits)] = splits
    column = graph.add("Unsqueeze", values, _ints(2))

    def reached(splits: str | NDArray[np.float32]) -> str:
        flags = graph.add("Cast", graph.add("GreaterOrEqual", column, splits), to=TensorProto.INT32)
        return graph.add("ReduceSum", flags, _ints(2), keepdims=0)

    whole = reached(blocks[:, width - 1 :: width])
    block = graph.add("Add", whole, np.arange(len(points), dtype=np.int32) * np.int32(width))
    inside = reached(graph.add("Gather", blocks.reshape(-1, width), block))
    return graph.add("Add", graph.add("Mul", whole, np.array(width, np.int32)), inside)


@cache
def _leaf_of_word() -> NDArray[np.int32]:
    words, place = np.arange(2**BRANCHES), np.zeros(2**BRANCHES, np.int64)
    for _ in range(DEPTH):
        place = 2 * place + 1 + (words >> place & 1)
    return np.asarray(place - BRANCHES, np.int32)


def _ints(*values: int) -> NDArray[Any]:
    return np.array(values, np.int64)
