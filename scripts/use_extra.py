"""For check-extras.sh: use one extra, print its lowest versions with --lowest, or list the extras."""

import subprocess
import sys
import tomllib
from pathlib import Path

ROWS = [[0.0, 0.0], [3.0, 4.0], [1.0, 0.0]]
SET_UP = f"import numpy as np, wgpu_native_ffi as wn\nrows = np.float32({ROWS})\n"
USES = {
    "sklearn": """
graph = wn.NeighborsTransformer(n_neighbors=1, device="cpu").fit_transform(rows.astype(float))
assert graph.indices.tolist() == [0, 2, 1, 2, 2, 0]
""",
    "dask": """
from distributed import Client, LocalCluster
options = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2, "threads_per_worker": 1}
options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
    with wn.ShardedIndex.from_array(rows, device="cpu", client=client) as index:
        assert index.search([3, 3], 1).ids == [1]
""",
    "faiss": """
import faiss
theirs = faiss.index_factory(2, "IVF1,Flat")
theirs.train(rows.repeat(20, axis=0))
theirs.add(rows)
faiss.write_index(theirs, "index")
for source in ("index", faiss.extract_index_ivf(theirs)):
    assert wn.from_faiss(source, "cpu").search([3, 3], 1).ids == [1]
""",
    "hdf5": """
import h5py
with h5py.File("rows.h5", "w") as file:
    file.update(rows=rows, link=h5py.SoftLink("/rows"))
assert (wn.read_vectors("rows.h5").vectors == rows).all()
""",
    "parquet": """
import pyarrow as pa, pyarrow.parquet as pq
prices = pa.array([0.5, None, 1], pa.float32())
nested = [{"v": row} for row in rows.tolist()]
for columns in ({"v": rows.tolist()}, {"doc": nested}, dict(zip("xy", rows.T))):
    pq.write_table(pa.table({**columns, "id": [*"abc"], "price": prices}), "rows.parquet")
    found = wn.read_vectors("rows.parquet", attributes=["price"])
    assert (found.vectors == rows).all() and found.ids[2] == "c" and found.attributes["price"][2] == 1
""",
    "safetensors": """
import ml_dtypes, safetensors.numpy
safetensors.numpy.save_file({"rows": rows.astype(ml_dtypes.bfloat16)}, "rows.safetensors")
assert (wn.read_vectors("rows.safetensors").vectors == rows).all()
""",
    "langchain": """
from langchain_core.embeddings import DeterministicFakeEmbedding
from wgpu_native_ffi.integrations.langchain import WgpuVectorStore
embedding = DeterministicFakeEmbedding(size=4)
WgpuVectorStore.from_texts(["a", "b"], embedding, [{"n": 1}, {"n": 2}], device="cpu").save("store")
store = WgpuVectorStore.load("store", embedding, device="cpu")
assert store.as_retriever(search_type="mmr").invoke("a", filter={"n": 2})[0].page_content == "b"
""",
    "pytest": """
import pathlib, pytest
pathlib.Path("test_device.py").write_text("def test_device(wgpu_device): assert wgpu_device")
assert pytest.main(["-q", "-p", "wgpu_native_ffi.testing", "test_device.py"]) == 0
""",
}


def main(arguments: list[str]) -> None:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    if not arguments:
        print(*(extra for extra in extras if extra not in ("test", "lint")))
    elif arguments[0] == "--lowest":
        print(*(requirement.replace(">=", "==") for requirement in extras[arguments[1]]))
    else:
        subprocess.run([sys.executable, "-c", SET_UP + USES[arguments[0]]], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
