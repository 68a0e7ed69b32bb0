"""Looks up each function of names.txt in a CUDA runtime, and prints the errors that it knows."""

import ctypes
import sys
from pathlib import Path

runtime = ctypes.CDLL(sys.argv[1])
for function in Path("names.txt").read_text().split():
    getattr(runtime, function)
runtime.cudaGetErrorName.restype = runtime.cudaGetErrorString.restype = ctypes.c_char_p
for code in range(1000):
    if runtime.cudaGetErrorName(code).startswith(b"cuda"):
        print(code, runtime.cudaGetErrorName(code), runtime.cudaGetErrorString(code))
