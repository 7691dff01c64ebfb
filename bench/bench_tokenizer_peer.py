"""Given TOKENIZER_JSON and TEXT_FILE, times `tokenizers` as bench_tokenizer times Apus."""

import os
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path

from tokenizers import Tokenizer


def best_seconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=3))


def main(tokenizer_path: str, text_path: str) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    raw = Path(text_path).read_bytes()
    texts = [raw.decode()]
    print(f"load: {best_seconds(lambda: Tokenizer.from_file(tokenizer_path)):.3f} s")
    tokenizer = Tokenizer.from_file(tokenizer_path)
    # This is the library's quickest call, since it works out no offsets.
    seconds = best_seconds(lambda: tokenizer.encode_batch_fast(texts, add_special_tokens=False))
    print(f"the text: {len(raw) / seconds / 1e6:.1f} MB/s")


if __name__ == "__main__":
    main(*sys.argv[1:])
