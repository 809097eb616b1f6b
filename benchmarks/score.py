"""`clinigate score` on Parquet, beside pandas with the same graph; then on ten times the rows, for memory."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import workload
from benchmarks.harness import CLINIGATE, HERE, alternate, peer_python, report, timed


def run(folder, rounds):
    home, source, ours, theirs = (
        folder / name for name in ("home", "in.parquet", "ours.parquet", "theirs.parquet")
    )
    graph = workload.go_live(home)
    table = pa.Table.from_pandas(workload.cohort(1_000_000, seed=2))
    pq.write_table(table, source)
    python = peer_python("pandas", "pandas", "pyarrow", f"onnxruntime=={workload.runtime_version()}")
    contenders = {
        "clinigate": partial(timed, [CLINIGATE, "score", workload.MODEL, source, "--out", ours], home),
        "pandas": partial(
            timed, [python, HERE / "peers" / "pandas_score.py", graph, source, theirs, *workload.INPUTS], home
        ),
    }
    report("Scoring a million rows", alternate(contenders, rounds))
    np.testing.assert_allclose(
        *(pd.read_parquet(file, columns=["risk"]) for file in (ours, theirs)), rtol=0, atol=1e-6
    )

    pq.write_table(pa.concat_tables([table] * 10), source)
    report("Scoring ten million rows", alternate({"clinigate": contenders["clinigate"]}, 1))
