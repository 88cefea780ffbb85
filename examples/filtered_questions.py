"""Answers a question from the docstrings of some of Python's standard modules, through LangChain.

pip install '.[langchain]' langchain-huggingface sentence-transformers
python examples/filtered_questions.py "How do I delete a folder and all that is in it?" --module shutil os
"""

import argparse
import importlib
import inspect
from collections.abc import Iterator

from langchain_core.documents import Document
from langchain_huggingface import HuggingFaceEmbeddings

from wgpu_native_ffi.integrations.langchain import WgpuVectorStore

MODULES = ("heapq", "itertools", "math", "os", "random", "re", "shutil", "statistics", "tempfile", "textwrap")


def documents() -> Iterator[Document]:
    """Yield the first paragraph of each public function's docstring."""
    for module in MODULES:
        for name, function in inspect.getmembers(importlib.import_module(module), callable):
            text = inspect.getdoc(function)
            if text and not name.startswith("_"):
                summary = " ".join(text.partition("\n\n")[0].split())
                yield Document(summary, id=f"{module}.{name}", metadata={"module": module})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("question")
    parser.add_argument("--module", nargs="+", choices=MODULES, default=MODULES, help="where to look")
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name or a folder"
    )
    options = parser.parse_args()
    embeddings = HuggingFaceEmbeddings(model_name=options.model)
    with WgpuVectorStore.from_documents(list(documents()), embeddings) as store:
        where = {"module": {"$in": options.module}}
        hits = store.similarity_search_with_relevance_scores(options.question, 3, filter=where)
        for document, relevance in hits:
            print(f"{relevance:.2f}  {document.id}: {document.page_content}")


if __name__ == "__main__":
    main()
