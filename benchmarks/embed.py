"""Make real embeddings for the benchmarks: python benchmarks/embed.py MODEL OUT.npy

MODEL is a folder or a name on Hugging Face, such as sentence-transformers/all-MiniLM-L6-v2 (384 dimensions)
or sentence-transformers/all-mpnet-base-v2 (768). The texts are distinct three-line pieces of the installed
Python packages' source, in random order, so no data set is needed. It needs PyTorch and transformers.
"""

from __future__ import annotations

import argparse
import itertools
import sysconfig
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

LINES, MIN_LINE, MAX_TOKENS, BATCH = 3, 9, 48, 4096


def source_pieces(random: np.random.Generator) -> Iterator[str]:
    paths, seen = sorted(Path(sysconfig.get_path("purelib")).rglob("*.py")), set()
    for nth in random.permutation(len(paths)):
        stripped = map(str.strip, paths[nth].read_text("utf-8", "replace").splitlines())
        lines = [line for line in stripped if len(line) >= MIN_LINE]
        for start in range(0, len(lines), LINES):
            if (piece := " ".join(lines[start : start + LINES])[: 6 * MAX_TOKENS]) not in seen:
                seen.add(piece)
                yield piece


def embedded(name: str, texts: list[str]) -> NDArray[np.float32]:
    """The mean of each text's token vectors, at norm 1."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
    model, tokenizer = AutoModel.from_pretrained(name).to(device, dtype), AutoTokenizer.from_pretrained(name)
    fast = tokenizer.backend_tokenizer
    fast.enable_truncation(MAX_TOKENS)
    fast.enable_padding(pad_id=tokenizer.pad_token_id)

    def tokens(rows: NDArray[np.intp]) -> Any:
        return torch.from_numpy(
            np.array([each.ids for each in fast.encode_batch_fast([texts[i] for i in rows])])
        )

    out = np.empty((len(texts), model.config.hidden_size), np.float32)
    batches = np.array_split(np.argsort([*map(len, texts)]), len(texts) // BATCH + 1)  # For less padding
    with ThreadPoolExecutor(1) as ahead, torch.inference_mode():
        for rows, ids in zip(batches, ahead.map(tokens, batches), strict=True):
            present = (ids := ids.to(device)) != tokenizer.pad_token_id
            states = model(input_ids=ids, attention_mask=present.long()).last_hidden_state
            sums = (states * present[:, :, None]).sum(1, dtype=torch.float32)
            out[rows] = (sums / sums.norm(dim=1, keepdim=True)).cpu().numpy()
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("out", metavar="OUT.npy")
    parser.add_argument("--rows", type=int, default=1_010_000, help="at most")
    parser.add_argument(
        "--texts", type=Path, help="a UTF-8 file with a text on each line, in place of source"
    )
    options, random = parser.parse_args(), np.random.default_rng(0)
    every = options.texts.read_text("utf-8-sig").splitlines() if options.texts else source_pieces(random)
    texts = [*itertools.islice(every, options.rows)]
    np.save(
        options.out, vectors := embedded(options.model, [texts[i] for i in random.permutation(len(texts))])
    )
    print("{:,} x {:,} in {}".format(*vectors.shape, options.out))


if __name__ == "__main__":
    main()
