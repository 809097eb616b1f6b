"""Swapping a graph's tree operators for look-ups, where that is faster and gives the same numbers."""

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper

from clinigate.inference.graphs import IR_VERSION, OPSETS, GraphWriter
from clinigate.inference.runtime import open_session
from clinigate.inference.trees import Forest

# Past these, the operator is as fast, or the table too large.
FEWEST_TREES = 50
MOST_FEATURES = 48
MOST_WORDS = 4_000_000
WORDS_IN_CACHE = 1_000_000
TOLERANCE = 4e-6


def accelerate(graph: bytes) -> tuple[bytes, int] | None:
    """The faster graph and how many rows to give it at a time, or None to run the graph as it is."""
    model = onnx.load_model_from_string(graph)
    if {opset.domain: opset.version for opset in model.opset_import} != OPSETS:
        return None
    floats = {node.output[0] for node in model.graph.node if _casts_to_float(node)}
    nodes: list[NodeProto] = []
    widest = 0
    for node in model.graph.node:
        suits = node.op_type == "TreeEnsembleRegressor" and node.input[0] in floats
        forest = Forest.of(node) if suits else None
        if forest and _worthwhile(forest) and _agree(node, lookups := look_ups(node, forest), forest):
            nodes += lookups.nodes
            model.graph.initializer.extend(lookups.constants)
            widest = max(widest, forest.trees * len(forest.split_points()))
        else:
            nodes.append(node)
    if not widest:
        return None
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model.SerializeToString(), max(16, WORDS_IN_CACHE // widest)


def look_ups(node: NodeProto, forest: Forest) -> GraphWriter:
    writer = GraphWriter(prefix=f"{node.output[0]}/")
    writer.nodes.append(helper.make_node("Identity", [forest.write(writer, node.input[0])], node.output))
    return writer


def _casts_to_float(node: NodeProto) -> bool:
    return node.op_type == "Cast" and helper.get_node_attr_value(node, "to") == TensorProto.FLOAT


def _worthwhile(forest: Forest) -> bool:
    points = forest.split_points()
    words = forest.trees * sum(len(splits) + 2 for splits in points.values())
    return forest.trees >= FEWEST_TREES and 0 < len(points) <= MOST_FEATURES and words <= MOST_WORDS


def _agree(node: NodeProto, lookups: GraphWriter, forest: Forest) -> bool:
    """On every split point, just under it, and missing. The operator's own 32-bit sum limits the match."""
    rng, points = np.random.default_rng(0), forest.split_points()
    rows = np.zeros((4 * max(map(len, points.values())) + 256, max(points) + 1), np.float32)
    for feature, splits in points.items():
        values = np.concatenate([splits, np.nextafter(splits, np.float32(-np.inf)), [np.nan] * 2])
        rows[:, feature] = rng.permutation(np.resize(values, len(rows)))
    expected = run_nodes(node, [node], [], rows)
    return np.allclose(
        run_nodes(node, lookups.nodes, lookups.constants, rows), expected, TOLERANCE, TOLERANCE
    )


def run_nodes(
    like: NodeProto, nodes: list[NodeProto], constants: list[TensorProto], rows: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Run nodes that have the same input and output as `like`."""
    source, result = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        for name in (like.input[0], like.output[0])
    )
    opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
    model = helper.make_model(
        helper.make_graph(nodes, "part", [source], [result], constants),
        ir_version=IR_VERSION,
        opset_imports=opsets,
    )
    session = open_session(model.SerializeToString())
    return np.concatenate(
        [session.run(None, {source.name: rows[at : at + 64]})[0] for at in range(0, len(rows), 64)]
    )
