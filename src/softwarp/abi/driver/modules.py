"""Modules, libraries, linking, kernels, occupancy and launches."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from softwarp.abi.bridge import Int, Pointer, Size, UInt
from softwarp.abi.cuda import contexts
from softwarp.abi.cuda.contexts import current
from softwarp.abi.cuda.images import LINKERS, Linker, image_at, image_in_file, to_ptx
from softwarp.abi.cuda.modules import (
    FUNCTIONS,
    LIBRARIES,
    MODULES,
    Function,
    Library,
    LibraryKernel,
    Module,
    function,
    launch,
)
from softwarp.abi.cuda.pointers import (
    checked,
    ints_at,
    lasting_text,
    put,
    put_int,
    put_optional,
    put_text,
    struct_at,
    text_at,
    words_at,
)
from softwarp.abi.cuda.status import CudaError, Status, require, unsupported
from softwarp.abi.driver.entries import entry, named, with_v2
from softwarp.abi.driver.structs import LaunchAttribute, LaunchConfiguration
from softwarp.abi.program import read_bytes
from softwarp.compiler.sources import MAX_FILE_SIZE
from softwarp.errors import Error
from softwarp.runtime.memory import Allocation

_INFO_LOG, _ERROR_LOG = 3, 5  # options, each followed by that of its size
_COOPERATIVE, _CLUSTER = 2, 4  # attributes of a launch
_EVENT_ATTRIBUTES = (7, 12)
_LAZY_LOADING, _LOADED = 2, 1
_SharedForBlock = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int)


class _JitOptions:
    """Only the logs matter: the other options tune a compiler that is not used."""

    def __init__(self, count: int, keys: int, values: int) -> None:
        self._values = dict(zip(ints_at(keys, count), words_at(values, count), strict=True))

    def _write(self, log: int, text: str) -> None:
        address, capacity = self._values.get(log), self._values.get(log + 1, 0) % 2**32
        if address and capacity:
            put_text(address, capacity, text)

    @contextmanager
    def logging(self) -> Iterator[None]:
        self._write(_INFO_LOG, "")
        self._write(_ERROR_LOG, "")
        try:
            yield
        except Error as error:
            self._write(_ERROR_LOG, str(error))
            raise


_linker_options: dict[Linker, _JitOptions] = {}


@entry
def cuModuleLoad(out: Pointer, path: Pointer) -> None:
    name = text_at(path)
    put(checked(out), Module(current(), to_ptx(image_in_file(name), name)).handle)


@named("cuModuleLoadFatBinary")
def cuModuleLoadData(out: Pointer, image: Pointer) -> None:
    put(checked(out), Module(current(), to_ptx(image_at(image))).handle)


@entry
def cuModuleLoadDataEx(
    out: Pointer, image: Pointer, count: UInt, keys: Pointer, values: Pointer
) -> None:
    with _JitOptions(count, keys, values).logging():
        cuModuleLoadData(out, image)


@entry
def cuModuleUnload(module: Pointer) -> None:
    MODULES[module].release()


@entry
def cuModuleGetLoadingMode(out: Pointer) -> None:
    put_int(out, _LAZY_LOADING)


@entry
def cuModuleGetFunction(out: Pointer, module: Pointer, name: Pointer) -> None:
    put(out, MODULES[module].function(text_at(name)).handle)


@entry
def cuModuleGetFunctionCount(out: Pointer, module: Pointer) -> None:
    put_int(out, len(MODULES[module].loaded.kernels))


@entry
def cuModuleEnumerateFunctions(out: Pointer, count: UInt, handle: Pointer) -> None:
    module = MODULES[handle]
    for index, name in enumerate(module.loaded.kernels[:count]):
        put(out + 8 * index, module.function(name).handle)


def _describe(variable: Allocation, address: int, size: int) -> None:
    put_optional(address, variable.address)
    put_optional(size, variable.size)


@entry
def cuModuleGetGlobal_v2(address: Pointer, size: Pointer, module: Pointer, name: Pointer) -> None:
    _describe(MODULES[module].variable(text_at(name)), address, size)


@entry
def cuLibraryLoadData(
    out: Pointer, image: Pointer, keys: Pointer, values: Pointer, count: UInt
) -> None:
    with _JitOptions(count, keys, values).logging():
        put(checked(out), Library(to_ptx(image_at(image))).handle)


@entry
def cuLibraryLoadFromFile(
    out: Pointer, path: Pointer, keys: Pointer, values: Pointer, count: UInt
) -> None:
    name = text_at(path)
    with _JitOptions(count, keys, values).logging():
        put(checked(out), Library(to_ptx(image_in_file(name), name)).handle)


@entry
def cuLibraryUnload(library: Pointer) -> None:
    LIBRARIES[library].release()


@entry
def cuLibraryGetKernel(out: Pointer, library: Pointer, name: Pointer) -> None:
    put(out, LIBRARIES[library].kernel(text_at(name)).handle)


@entry
def cuLibraryGetKernelCount(out: Pointer, library: Pointer) -> None:
    put_int(out, len(LIBRARIES[library].kernel_names))


@entry
def cuLibraryEnumerateKernels(out: Pointer, count: UInt, handle: Pointer) -> None:
    library = LIBRARIES[handle]
    for index, name in enumerate(library.kernel_names[:count]):
        put(out + 8 * index, library.kernel(name).handle)


@entry
def cuLibraryGetModule(out: Pointer, library: Pointer) -> None:
    put(out, LIBRARIES[library].module(current()).handle)


@named("cuLibraryGetManaged")
def cuLibraryGetGlobal(address: Pointer, size: Pointer, library: Pointer, name: Pointer) -> None:
    _describe(LIBRARIES[library].module(current()).variable(text_at(name)), address, size)


@with_v2
def cuLinkCreate(count: UInt, keys: Pointer, values: Pointer, out: Pointer) -> None:
    options, linker = _JitOptions(count, keys, values), Linker()
    _linker_options[linker] = options
    put(out, linker.handle)


@with_v2
def cuLinkAddData(handle: Pointer, kind: Int, data: Pointer, size: Size, name: Pointer) -> None:
    linker = LINKERS[handle]
    require(size <= MAX_FILE_SIZE, f"the input has {size} bytes", Status.INVALID_IMAGE)
    with _linker_options[linker].logging():
        linker.add(kind, read_bytes(checked(data), size), text_at(name) if name else "image")


@with_v2
def cuLinkAddFile(handle: Pointer, kind: Int, path: Pointer) -> None:
    linker = LINKERS[handle]
    with _linker_options[linker].logging():
        linker.add(kind, image_in_file(text_at(path)), text_at(path))


@entry
def cuLinkComplete(handle: Pointer, image: Pointer, size: Pointer) -> None:
    linker = LINKERS[handle]
    with _linker_options[linker].logging():
        result = linker.complete()
    put_optional(image, result[0])
    put_optional(size, result[1])


@entry
def cuLinkDestroy(handle: Pointer) -> None:
    del _linker_options[LINKERS.pop(handle)]


def _any_function(handle: int) -> Function:
    """For questions whose answer is the same in every context."""
    return function(handle, contexts.top() or contexts.primary(0))


def _on_device(handle: int, ordinal: int) -> Function:
    context = contexts.top()
    if not context or context.device is not contexts.device(ordinal):
        context = contexts.primary(ordinal)
    return function(handle, context)


@entry
def cuKernelGetFunction(out: Pointer, kernel: Pointer) -> None:
    put(out, function(kernel).handle)


@entry
def cuKernelGetLibrary(out: Pointer, handle: Pointer) -> None:
    kernel = FUNCTIONS[handle]
    if not isinstance(kernel, LibraryKernel):
        raise CudaError(Status.INVALID_HANDLE, "the kernel is a module's")
    put(out, kernel.library.handle)


@entry
def cuKernelGetAttribute(out: Pointer, which: Int, kernel: Pointer, ordinal: Int) -> None:
    put_int(out, _on_device(kernel, ordinal).attribute(which))


@entry
def cuKernelSetAttribute(which: Int, value: Int, kernel: Pointer, ordinal: Int) -> None:
    _on_device(kernel, ordinal).set_attribute(which, value)


@entry
def cuFuncGetAttribute(out: Pointer, which: Int, handle: Pointer) -> None:
    put_int(out, function(handle).attribute(which))


@entry
def cuFuncSetAttribute(handle: Pointer, which: Int, value: Int) -> None:
    function(handle).set_attribute(which, value)


@named("cuFuncSetSharedMemConfig", "cuKernelSetCacheConfig")
def cuFuncSetCacheConfig(handle: Pointer, preference: Int) -> None:
    """A hint about hardware that is not there."""
    _any_function(handle)
    require(0 <= preference <= 3, f"{preference} is not a preference")


@entry
def cuFuncGetModule(out: Pointer, handle: Pointer) -> None:
    put(out, function(handle).module.handle)


@named("cuKernelGetName")
def cuFuncGetName(out: Pointer, handle: Pointer) -> None:
    put(out, lasting_text(FUNCTIONS[handle].name))


@named("cuKernelGetParamInfo")
def cuFuncGetParamInfo(handle: Pointer, index: Size, offset: Pointer, size: Pointer) -> None:
    parameters = _any_function(handle).parameters
    require(index < len(parameters), "")  # this is how clients count them
    put(offset, parameters[index][0])
    put_optional(size, parameters[index][1])


@named("cuKernelGetParamCount")
def cuFuncGetParamCount(handle: Pointer, out: Pointer) -> None:
    put(out, len(_any_function(handle).parameters))


@entry
def cuFuncIsLoaded(out: Pointer, handle: Pointer) -> None:
    cuFuncLoad(handle)
    put_int(out, _LOADED)


@entry
def cuFuncLoad(handle: Pointer) -> None:
    function(handle)


@named("cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
def cuOccupancyMaxActiveBlocksPerMultiprocessor(
    out: Pointer, handle: Pointer, threads: Int, shared: Size
) -> None:
    put_int(out, function(handle).active_blocks(threads, shared))


@named("cuOccupancyMaxPotentialBlockSizeWithFlags")
def cuOccupancyMaxPotentialBlockSize(
    grid: Pointer, block: Pointer, handle: Pointer, callback: Pointer, shared: Size, most: Int
) -> None:
    shared_for = _SharedForBlock(callback) if callback else lambda threads: shared
    best = function(handle).best_block(shared_for, most)
    put_int(grid, best[0])
    put_int(block, best[1])


@entry
def cuOccupancyAvailableDynamicSMemPerBlock(
    out: Pointer, handle: Pointer, blocks: Int, threads: Int
) -> None:
    put(out, function(handle).available_shared(blocks, threads))


@entry
def cuLaunchKernel(
    handle: Pointer,
    grid_x: UInt,
    grid_y: UInt,
    grid_z: UInt,
    block_x: UInt,
    block_y: UInt,
    block_z: UInt,
    shared: UInt,
    stream: Pointer,
    pointers: Pointer,
    extra: Pointer,
) -> None:
    shape = (grid_x, grid_y, grid_z), (block_x, block_y, block_z), shared
    launch(handle, contexts.stream(stream), pointers, extra, *shape)


@entry
def cuLaunchCooperativeKernel(
    handle: Pointer,
    grid_x: UInt,
    grid_y: UInt,
    grid_z: UInt,
    block_x: UInt,
    block_y: UInt,
    block_z: UInt,
    shared: UInt,
    stream: Pointer,
    pointers: Pointer,
) -> None:
    shape = (grid_x, grid_y, grid_z), (block_x, block_y, block_z), shared
    launch(handle, contexts.stream(stream), pointers, 0, *shape, cooperative=True)


@entry
def cuLaunchKernelEx(address: Pointer, handle: Pointer, pointers: Pointer, extra: Pointer) -> None:
    given = struct_at(LaunchConfiguration, address)
    shape = tuple(given.grid), tuple(given.block), given.shared
    cooperative = is_cooperative(given.attributes, given.attribute_count)
    launch(handle, contexts.stream(given.stream), pointers, extra, *shape, cooperative)


def is_cooperative(address: int, count: int) -> bool:
    """Read a launch's attributes. The rest are hints, and any order of execution obeys them."""
    cooperative = False
    for index in range(count):
        attribute = struct_at(LaunchAttribute, address + index * ctypes.sizeof(LaunchAttribute))
        if attribute.id == _CLUSTER and max(attribute.value[:3]) > 1:
            raise unsupported("clusters, which need compute capability 9.0")
        if attribute.id in _EVENT_ATTRIBUTES:
            raise unsupported("events that a launch records")
        cooperative |= attribute.id == _COOPERATIVE and attribute.value[0] != 0
    return cooperative
