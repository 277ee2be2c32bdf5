"""Asks cuGetProcAddress each question in the arguments, and prints the code, status and answer."""

import ctypes
import json
import sys

driver, hook = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(sys.argv[1])
symbols, questions = json.loads(sys.argv[2]), json.loads(sys.argv[3])
ours = {ctypes.cast(hook[symbol], ctypes.c_void_p).value: symbol for symbol in symbols}


def ask(base, version, flags):
    function, status = ctypes.c_void_p(), ctypes.c_int(-1)
    code = driver.cuGetProcAddress_v2(
        base.encode(), ctypes.byref(function), version, ctypes.c_uint64(flags), ctypes.byref(status)
    )
    return code, status.value, function.value and ours.get(function.value, "the driver's")


print(json.dumps([ask(*question) for question in questions]))
