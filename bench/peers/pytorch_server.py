"""PyTorch's side of ranvier-bench: answers each line of JSON on standard input with another.

The first request gives the threads and the instruction set. The later ones are those of
`Session.answer` in pytorch_calls.py, whose text is this program's argument.
"""

import ctypes
import json
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

Message = dict[str, Any]

ISA_VARIABLES = (
    "ATEN_CPU_CAPABILITY",
    "ONEDNN_MAX_CPU_ISA",
    "MKL_ENABLE_INSTRUCTIONS",
    "OPENBLAS_CORETYPE",
)
ISA_VALUES = {
    "baseline": ("default", "SSE41", "SSE4_2", "Nehalem"),
    "avx2": ("avx2", "AVX2", "AVX2", "Haswell"),
    "avx2_vnni": ("avx2", "AVX2_VNNI", "AVX2_E1", "Haswell"),
    "avx512": ("avx512", "AVX512_CORE", "AVX512", "SkylakeX"),
    "avx512_vnni": ("avx512", "AVX512_CORE_VNNI", "AVX512_E1", "SkylakeX"),
    "avx512_bf16": ("avx512", "AVX512_CORE_BF16", "AVX512_E3", "Cooperlake"),
    "neon": ("default", "ADVANCED_SIMD", "", "ARMV8"),
}

M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


def set_conditions(threads: int, isa: str | None) -> None:
    """Set what the libraries read when they load."""
    for library in ("OMP", "MKL", "OPENBLAS"):
        os.environ[f"{library}_NUM_THREADS"] = str(threads)
    if isa:
        os.environ.update(zip(ISA_VARIABLES, ISA_VALUES[isa], strict=True))
    # LLVM's OpenMP would spin for 200 ms after each turn.
    os.environ["KMP_BLOCKTIME"] = "2"
    # Each call allocates. Let it reuse the last call's pages, and have them huge like Ranvier's.
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def main() -> None:
    """Serve until the other side closes its end."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Whatever a library prints must not pass for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    answer: Callable[[Message], Message] | None = None
    for line in sys.stdin:
        request = json.loads(line)
        try:
            if answer is None:
                set_conditions(request["threads"], request["isa"])
                calls: dict[str, Any] = {"__name__": __name__}
                exec(compile(sys.argv[1], "pytorch_calls.py", "exec"), calls)
                answer = calls["Session"](request["threads"]).answer
                reply = {"version": calls["torch"].__version__}
            else:
                reply = answer(request)
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}".splitlines()[0]}
        print(json.dumps(reply), file=answers, flush=True)


if __name__ == "__main__":
    main()
