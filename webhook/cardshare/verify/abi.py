"""The types, constants and functions of cuda.h that cardshare calls through ctypes.

The names are NVIDIA's, and tests/verify/test_abi.py compares everything here with NVIDIA's headers.
"""

from ctypes import POINTER, Structure, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p

CUDA_VERSION = 11040
"""The version whose forms of the functions are declared here. It is the first with memory in graphs."""

CUDA_ERROR_OUT_OF_MEMORY = 2
CUDA_ERROR_STUB_LIBRARY = 34
CUDA_ERROR_NO_DEVICE = 100
CU_AD_FORMAT_FLOAT = 0x20
CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR = 39
CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
CU_GET_PROC_ADDRESS_LEGACY_STREAM = 1
CU_LIMIT_MALLOC_HEAP_SIZE = 2
CU_LIMIT_STACK_SIZE = 0
CU_MEM_ALLOCATION_TYPE_PINNED = 1
CU_MEM_ATTACH_GLOBAL = 1
CU_MEM_LOCATION_TYPE_DEVICE = 1
CU_STREAM_CAPTURE_MODE_GLOBAL = 0
CU_STREAM_NON_BLOCKING = 1


class CUmemLocation(Structure):
    _fields_ = (("type", c_int), ("id", c_int))


class CUmemAllocationProp(Structure):
    _fields_ = (
        ("type", c_int),
        ("requestedHandleTypes", c_int),
        ("location", CUmemLocation),
        ("win32HandleMetaData", c_void_p),
        ("allocFlags", c_ubyte * 8),
    )


class CUmemPoolProps(Structure):
    _fields_ = (
        ("allocType", c_int),
        ("handleTypes", c_int),
        ("location", CUmemLocation),
        ("win32SecurityAttributes", c_void_p),
        ("_zeros", c_ubyte * 64),
    )


class CUDA_MEM_ALLOC_NODE_PARAMS(Structure):
    _fields_ = (
        ("poolProps", CUmemPoolProps),
        ("accessDescs", c_void_p),
        ("accessDescCount", c_size_t),
        ("bytesize", c_size_t),
        ("dptr", c_uint64),
    )


class CUDA_ARRAY_DESCRIPTOR(Structure):
    _fields_ = (("Width", c_size_t), ("Height", c_size_t), ("Format", c_int), ("NumChannels", c_uint))


class CUDA_ARRAY3D_DESCRIPTOR(Structure):
    _fields_ = (
        ("Width", c_size_t),
        ("Height", c_size_t),
        ("Depth", c_size_t),
        ("Format", c_int),
        ("NumChannels", c_uint),
        ("Flags", c_uint),
    )


_HANDLE, _ADDRESS = c_void_p, c_uint64

FUNCTIONS: dict[str, tuple[type, ...]] = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (POINTER(c_int),),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuGetProcAddress": (c_char_p, POINTER(c_void_p), c_int, c_uint64),
    "cuDeviceGetCount": (POINTER(c_int),),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDeviceGetName": (c_char_p, c_int, c_int),
    "cuDeviceGetUuid_v2": (c_char_p, c_int),
    "cuDeviceTotalMem_v2": (POINTER(c_size_t), c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(_HANDLE), c_int),
    "cuCtxSetCurrent": (_HANDLE,),
    "cuCtxSetLimit": (c_int, c_size_t),
    "cuCtxSynchronize": (),
    "cuMemGetInfo_v2": (POINTER(c_size_t), POINTER(c_size_t)),
    "cuMemAlloc_v2": (POINTER(_ADDRESS), c_size_t),
    "cuMemAllocPitch_v2": (POINTER(_ADDRESS), POINTER(c_size_t), c_size_t, c_size_t, c_uint),
    "cuMemAllocManaged": (POINTER(_ADDRESS), c_size_t, c_uint),
    "cuMemFree_v2": (_ADDRESS,),
    "cuArrayCreate_v2": (POINTER(_HANDLE), POINTER(CUDA_ARRAY_DESCRIPTOR)),
    "cuArray3DCreate_v2": (POINTER(_HANDLE), POINTER(CUDA_ARRAY3D_DESCRIPTOR)),
    "cuArrayDestroy": (_HANDLE,),
    "cuMipmappedArrayCreate": (POINTER(_HANDLE), POINTER(CUDA_ARRAY3D_DESCRIPTOR), c_uint),
    "cuMipmappedArrayDestroy": (_HANDLE,),
    "cuMemCreate": (POINTER(c_uint64), c_size_t, POINTER(CUmemAllocationProp), c_uint64),
    "cuMemRelease": (c_uint64,),
    "cuMemAllocAsync": (POINTER(_ADDRESS), c_size_t, _HANDLE),
    "cuMemAllocFromPoolAsync": (POINTER(_ADDRESS), c_size_t, _HANDLE, _HANDLE),
    "cuMemFreeAsync": (_ADDRESS, _HANDLE),
    "cuMemPoolCreate": (POINTER(_HANDLE), POINTER(CUmemPoolProps)),
    "cuGraphCreate": (POINTER(_HANDLE), c_uint),
    "cuGraphAddMemAllocNode": (
        POINTER(_HANDLE),
        _HANDLE,
        POINTER(_HANDLE),
        c_size_t,
        POINTER(CUDA_MEM_ALLOC_NODE_PARAMS),
    ),
    "cuGraphInstantiateWithFlags": (POINTER(_HANDLE), _HANDLE, c_uint64),
    "cuGraphLaunch": (_HANDLE, _HANDLE),
    "cuGraphExecDestroy": (_HANDLE,),
    "cuGraphDestroy": (_HANDLE,),
    "cuStreamCreate": (POINTER(_HANDLE), c_uint),
    "cuStreamBeginCapture_v2": (_HANDLE, c_int),
    "cuStreamEndCapture": (_HANDLE, POINTER(_HANDLE)),
    "cuStreamSynchronize": (_HANDLE,),
    "cuModuleLoadData": (POINTER(_HANDLE), c_char_p),
    "cuModuleUnload": (_HANDLE,),
    "cuModuleGetFunction": (POINTER(_HANDLE), _HANDLE, c_char_p),
    "cuLaunchKernel": (_HANDLE, *[c_uint] * 7, _HANDLE, POINTER(c_void_p), POINTER(c_void_p)),
    "cuEventCreate": (POINTER(_HANDLE), c_uint),
    "cuEventRecord": (_HANDLE, _HANDLE),
    "cuEventSynchronize": (_HANDLE,),
    "cuEventElapsedTime": (POINTER(c_float), _HANDLE, _HANDLE),
}
"""The parameters of each function, under the name that the library exports."""
