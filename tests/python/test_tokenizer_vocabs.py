"""Real vocabularies, rebuilt from llama.cpp's test files with their published pipelines."""

import io
import json
import struct
import sys
from pathlib import Path

import pytest
from tokenizer_cases import PIPELINES, Driver, added, oracle, sample_texts, step

CONTROL, USER_DEFINED = 3, 4
GGUF_STRING, GGUF_ARRAY = 8, 9
GGUF_SCALARS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}


def read_metadata(path):
    """The gguf package takes a minute over the largest of these files."""
    file = io.BytesIO(path.read_bytes())

    def scalar(code):
        return struct.unpack("<" + code, file.read(struct.calcsize(code)))[0]

    def value(kind):
        if kind == GGUF_STRING:
            return file.read(int.from_bytes(file.read(8), "little")).decode()
        if kind == GGUF_ARRAY:
            item = scalar("I")
            return [value(item) for _ in range(scalar("Q"))]
        return scalar(GGUF_SCALARS[kind])

    file.seek(16)
    return {value(GGUF_STRING): value(scalar("I")) for _ in range(scalar("Q"))}


def merges_by_score(vocab, scores):
    """SentencePiece stores no merges. Any two pieces that spell a third merge, the best first."""
    cuts = [(piece[:at], piece[at:]) for piece in vocab for at in range(1, len(piece))]
    pairs = [(left, right) for left, right in cuts if left in vocab and right in vocab]
    return sorted(pairs, key=lambda pair: -scores[vocab["".join(pair)]])


def rebuild(path, pipeline, settings):
    metadata = {key.removeprefix("tokenizer.ggml."): v for key, v in read_metadata(path).items()}
    vocab = {token: id for id, token in enumerate(metadata["tokens"])}
    merges = metadata.get("merges") or merges_by_score(vocab, metadata["scores"])
    tokens = [
        added(token, "special" if kind == CONTROL else "") | {"id": vocab[token]}
        for token, kind in zip(metadata["tokens"], metadata["token_type"], strict=True)
        if kind in (CONTROL, USER_DEFINED)
    ]
    model = step("BPE", vocab=vocab, merges=merges, **settings)
    return PIPELINES[pipeline] | {"model": model, "added_tokens": tokens, "post_processor": None}


PIECES = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
VOCABULARIES = {
    "gemma-4": ("gemma", PIECES),
    "qwen35": ("qwen35", {}),
    "qwen2": ("qwen2", {}),
    "llama-bpe": ("llama3", {"ignore_merges": True}),
    "llama-spm": ("llama2", PIECES),
    "deepseek-coder": ("deepseek_coder", {}),
}


@pytest.mark.parametrize("name", VOCABULARIES)
@pytest.mark.plain_only
def test_real_vocabulary(build, tmp_path, vocabs, name):
    path = vocabs / f"ggml-vocab-{name}.gguf"
    document = rebuild(path, *VOCABULARIES[name])
    cases = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    expected = [[int(id) for id in line.split()] for line in lines]

    driver = Driver(build, tmp_path)
    library = oracle(document)
    texts = cases + sample_texts(2000, [token["content"] for token in document["added_tokens"]])
    id_lists = driver.check_encoding(document, texts, library=library)
    driver.check_decoding(document, id_lists, library=library)

    if document.get("normalizer") == step("NFC"):  # llama.cpp leaves this step out.
        id_lists = driver.encode(document | {"normalizer": None}, cases)
    assert len(expected) > 40 and id_lists[: len(expected)] == expected


if __name__ == "__main__":  # For benchmarks: FOLDER NAME prints that vocabulary's tokenizer.json.
    folder, name = sys.argv[1:]
    print(json.dumps(rebuild(Path(folder) / f"ggml-vocab-{name}.gguf", *VOCABULARIES[name])))
