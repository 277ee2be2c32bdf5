"""Each way that CUDA gives out a card's memory."""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial

from cardshare.k8s.quantity import MIB
from cardshare.verify import abi
from cardshare.verify.driver import Cuda, until_out_of_memory

PIECE = 64 * MIB
_SIDE = 4096
"""A piece is a square of this many floats on each side."""
_DEFAULT_HEAP = 8 * MIB
_DEFAULT_STACK = 1024


class Allocator:
    """Keeps pieces of memory. Each route's method takes one more, and notes how to free it."""

    def __init__(self, cuda: Cuda, device: int, stream: int) -> None:
        self._cuda, self._stream = cuda, stream
        self._card = abi.CUmemLocation(abi.CU_MEM_LOCATION_TYPE_DEVICE, device)
        self._pinned = abi.CUmemPoolProps(allocType=abi.CU_MEM_ALLOCATION_TYPE_PINNED, location=self._card)
        self._frees = ExitStack()
        self._taken = 0

    def fill(self, route: str, most: int) -> int:
        """Allocate until memory runs out or `most` bytes are taken, free it all, and return the bytes."""
        self._taken = 0
        with self._frees, until_out_of_memory():
            while self._taken < most:
                ROUTES[route](self)
                self._cuda.call("cuStreamSynchronize", self._stream)
                self._taken += PIECE
        self._cuda.call("cuStreamSynchronize", self._stream)
        return self._taken

    def _later(self, function: str, *arguments: object) -> None:
        self._frees.callback(self._cuda.call, function, *arguments)

    def plain(self) -> None:
        self._later("cuMemFree_v2", self._cuda.get("cuMemAlloc_v2", PIECE))

    def plain_by_dlsym(self) -> None:
        cuda = Cuda()
        self._frees.callback(cuda.call, "cuMemFree_v2", cuda.get("cuMemAlloc_v2", PIECE))

    def pitched(self) -> None:
        address = self._cuda.get("cuMemAllocPitch_v2", ctypes.c_size_t(), 4 * _SIDE, _SIDE, 4)
        self._later("cuMemFree_v2", address)

    def managed(self) -> None:
        self._later("cuMemFree_v2", self._cuda.get("cuMemAllocManaged", PIECE, abi.CU_MEM_ATTACH_GLOBAL))

    def array(self) -> None:
        shape = abi.CUDA_ARRAY_DESCRIPTOR(_SIDE, _SIDE, abi.CU_AD_FORMAT_FLOAT, 1)
        self._later("cuArrayDestroy", self._cuda.get("cuArrayCreate_v2", shape))

    def array_3d(self) -> None:
        shape = abi.CUDA_ARRAY3D_DESCRIPTOR(256, 256, 256, abi.CU_AD_FORMAT_FLOAT, 1)
        self._later("cuArrayDestroy", self._cuda.get("cuArray3DCreate_v2", shape))

    def mipmap(self) -> None:
        shape = abi.CUDA_ARRAY3D_DESCRIPTOR(_SIDE, _SIDE, 0, abi.CU_AD_FORMAT_FLOAT, 1)
        self._later("cuMipmappedArrayDestroy", self._cuda.get("cuMipmappedArrayCreate", shape, 1))

    def virtual(self) -> None:
        properties = abi.CUmemAllocationProp(type=abi.CU_MEM_ALLOCATION_TYPE_PINNED, location=self._card)
        self._later("cuMemRelease", self._cuda.get("cuMemCreate", PIECE, properties, 0))

    def default_pool(self) -> None:
        self._later("cuMemFreeAsync", self._cuda.get("cuMemAllocAsync", PIECE, self._stream), self._stream)

    @cached_property
    def _pool(self) -> int:
        return self._cuda.get("cuMemPoolCreate", self._pinned)

    def own_pool(self) -> None:
        address = self._cuda.get("cuMemAllocFromPoolAsync", PIECE, self._pool, self._stream)
        self._later("cuMemFreeAsync", address, self._stream)

    def graph_node(self) -> None:
        graph = self._cuda.get("cuGraphCreate", 0)
        self._later("cuGraphDestroy", graph)
        node = abi.CUDA_MEM_ALLOC_NODE_PARAMS(poolProps=self._pinned, bytesize=PIECE)
        self._cuda.get("cuGraphAddMemAllocNode", graph, None, 0, node)
        self._launch(graph, node.dptr)

    def captured(self) -> None:
        graph = ctypes.c_void_p()
        self._cuda.call("cuStreamBeginCapture_v2", self._stream, abi.CU_STREAM_CAPTURE_MODE_GLOBAL)
        try:
            address = self._cuda.get("cuMemAllocAsync", PIECE, self._stream)
        finally:
            self._cuda.call("cuStreamEndCapture", self._stream, graph)
        self._later("cuGraphDestroy", graph)
        self._launch(graph, address)

    def _launch(self, graph: object, address: int) -> None:
        """Run a graph that allocates at this address. It has no memory until then."""
        executable = self._cuda.get("cuGraphInstantiateWithFlags", graph, 0)
        self._later("cuGraphExecDestroy", executable)
        self._cuda.call("cuGraphLaunch", executable, self._stream)
        self._later("cuMemFree_v2", address)

    def stacks(self) -> None:
        """Launch a kernel for which the driver must enlarge the stacks of all the card's threads."""
        get = partial(self._cuda.get, "cuDeviceGetAttribute")
        threads = get(abi.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, self._card.id)
        threads *= get(abi.CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, self._card.id)
        if not self._taken:
            self._later("cuCtxSetLimit", abi.CU_LIMIT_STACK_SIZE, _DEFAULT_STACK)
        module = self._cuda.load("deep", variables=1, stack=_DEFAULT_STACK + (self._taken + PIECE) // threads)
        self._later("cuModuleUnload", module)
        self._cuda.run_deep(module, self._stream)

    def heap(self) -> None:
        self._cuda.call("cuCtxSetLimit", abi.CU_LIMIT_MALLOC_HEAP_SIZE, self._taken + PIECE)
        if not self._taken:
            self._later("cuCtxSetLimit", abi.CU_LIMIT_MALLOC_HEAP_SIZE, _DEFAULT_HEAP)


ROUTES: dict[str, Callable[[Allocator], None]] = {
    "cuMemAlloc": Allocator.plain,
    "cuMemAlloc by dlsym": Allocator.plain_by_dlsym,
    "cuMemAllocPitch": Allocator.pitched,
    "cuMemAllocManaged": Allocator.managed,
    "cuArrayCreate": Allocator.array,
    "cuArray3DCreate": Allocator.array_3d,
    "cuMipmappedArrayCreate": Allocator.mipmap,
    "cuMemCreate": Allocator.virtual,
    "cuMemAllocAsync": Allocator.default_pool,
    "cuMemAllocFromPoolAsync": Allocator.own_pool,
    "cuGraphAddMemAllocNode": Allocator.graph_node,
    "a captured cuMemAllocAsync": Allocator.captured,
    "a kernel's stacks": Allocator.stacks,
    # The heap comes last, because the hook goes on counting its default size once it has been set.
    "cuCtxSetLimit": Allocator.heap,
}
