"""Runs the example's dot product through NVIDIA's Python bindings for the driver."""

import ctypes
import sys
from array import array
from pathlib import Path
from typing import Any

from cuda.bindings import driver  # type: ignore[import-not-found]

COUNT = 1000


def must(result: tuple[Any, ...]) -> Any:
    """The value that a call returns beside its status."""
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise SystemExit(result[0].name)
    return result[-1]


def upload(values: list[float]) -> int:
    """The address of a copy on the device."""
    address = must(driver.cuMemAlloc(4 * len(values)))
    must(driver.cuMemcpyHtoD(address, array("f", values), 4 * len(values)))
    return int(address)


must(driver.cuInit(0))
context = must(driver.cuDevicePrimaryCtxRetain(must(driver.cuDeviceGet(0))))
must(driver.cuCtxSetCurrent(context))
module = must(driver.cuModuleLoadData(Path(sys.argv[1]).read_bytes()))
dot = must(driver.cuModuleGetFunction(module, b"dot"))
buffers = [upload([float(i) for i in range(COUNT)]), upload([2.0] * COUNT), upload([0.0])]
arguments = ((*buffers, COUNT), (*[ctypes.c_void_p] * 3, ctypes.c_int))
must(driver.cuLaunchKernel(dot, 3, 1, 1, 128, 1, 1, 0, 0, arguments, 0))
answer = array("f", [0.0])
must(driver.cuMemcpyDtoH(answer, buffers[2], 4))
print(answer[0])
