"""What plmdb is timed against, each set up as well as we know how."""

import logging
import os
import warnings

import numba
import numpy as np
import torch

from benchmarks.common import on_threads
from plmdb.encoders.esm import tokenise


def _tokens(protein):
    return tokenise([protein])[0][None]


def _onnx_file(model, path):
    from onnxruntime.quantization import quantize_dynamic

    class States(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, tokens):
            return self.model(tokens).last_hidden_state

    if not path.exists():
        example, plain = torch.from_numpy(_tokens(b"MKVLE" * 9)), path.with_suffix(".float.onnx")
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                States(), (example,), plain, input_names=["tokens"], dynamic_axes={"tokens": {1: "n"}}, dynamo=False
            )
        logging.disable(logging.WARNING)
        quantize_dynamic(plain, path, op_types_to_quantize=["MatMul"])
        plain.unlink()
    return path


def embedders(folder, onnx_path, threads):
    """Names and functions of a list of proteins. Unpadded, with threads inside a call or one worker a core."""
    import onnxruntime
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    def spread(embed, workers, set_threads=lambda _: None):
        def embed_all(proteins):
            set_threads(threads // workers)
            return on_threads(embed, proteins, workers)

        return embed_all

    for dtype in (torch.bfloat16, torch.float32):
        model = transformers.EsmModel.from_pretrained(folder, add_pooling_layer=False, dtype=dtype).eval()
        embed = torch.inference_mode()(lambda protein, model=model: model(torch.from_numpy(_tokens(protein))))
        for workers in {1, threads} if dtype == torch.bfloat16 else [threads]:
            yield f"transformers {dtype}, {workers} workers", spread(embed, workers, torch.set_num_threads)
    for workers in {1, threads}:
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = threads // workers
        session = onnxruntime.InferenceSession(_onnx_file(model, onnx_path), settings)
        yield (
            f"ONNX Runtime int8, {workers} workers",
            spread(lambda p, own=session: own.run(None, {"tokens": _tokens(p)}), workers),
        )

    os.environ["ESM_NUM_THREADS"] = str(threads)
    import esm_cpp  # it pins numpy 1, so: pip install --no-deps esm-cpp

    theirs = esm_cpp.Model.load_from_safetensors(str(folder / "model.safetensors"))
    theirs.quantize_weights()
    yield "esm-cpp int8", lambda proteins: theirs.forward_scheduled([_tokens(p)[0].astype(np.int32) for p in proteins])


def scanners(targets, count, threads):
    """Names and functions that find the `count` best rows of `targets` for a matrix of queries."""
    import faiss

    faiss.omp_set_num_threads(threads)
    torch.set_num_threads(threads)
    index = faiss.IndexFlatIP(targets.shape[1])
    index.add(targets)
    yield "FAISS flat", lambda queries: index.search(queries, count)
    for dtype in (torch.float32, torch.bfloat16):
        matrix = torch.from_numpy(targets).to(dtype)

        def scan(queries, matrix=matrix):
            return [(block.to(matrix.dtype) @ matrix.T).topk(count) for block in torch.from_numpy(queries).split(100)]

        yield f"torch {dtype}", scan


@numba.njit(nogil=True, fastmath=True)
def _smith_waterman(scores, shift, gap_open, extend):
    cells, down, best = np.zeros(scores.shape[1], np.float32), np.zeros(scores.shape[1], np.float32), np.float32(0)
    for i in range(scores.shape[0]):
        diagonal = left = across = np.float32(0)
        for j in range(scores.shape[1]):
            down[j] = max(down[j] - extend, cells[j] - gap_open)
            across = max(across - extend, left - gap_open)
            left = max(diagonal + scores[i, j] - shift, down[j], np.float32(0), across)
            diagonal, cells[j] = cells[j], left
            best = max(best, left)
    return best


def blas_and_loop(query, targets, scoring):
    """Local scores from float32 codes: one BLAS product and one plain Numba loop a pair."""
    costs = np.float32([scoring.shift, scoring.gap_open, scoring.gap_extend])
    return [_smith_waterman(query @ target.T, *costs) for target in targets]
