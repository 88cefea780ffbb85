"""Answers typed questions with the closest sentences of a file, which has one on each line.

pip install sentence-transformers
python examples/semantic_search.py sentences.txt
"""

import argparse
import sys
from pathlib import Path

from sentence_transformers import SentenceTransformer

import wgpu_native_ffi as wn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path, help="in UTF-8")
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name or a folder"
    )
    options = parser.parse_args()
    try:
        lines = options.file.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        sys.exit(f"{options.file} cannot be read as UTF-8 text: {error}")
    sentences = {f"line {number}": line.strip() for number, line in enumerate(lines, 1) if line.strip()}
    if not sentences:
        sys.exit(f"{options.file} has no sentences.")

    model = SentenceTransformer(options.model)
    vectors = model.encode(list(sentences.values()))
    with wn.FlatIndex(vectors.shape[1], metric="cosine") as index:
        index.add(vectors, ids=list(sentences))
        print(f"{len(index):,} sentences. Ask on a line; an empty one ends.", flush=True)
        while question := sys.stdin.readline().strip():
            for score, name in zip(*index.search(model.encode(question), k=3), strict=True):
                print(f"  {score:.2f}  {name}: {sentences[name]}", flush=True)


if __name__ == "__main__":
    main()
