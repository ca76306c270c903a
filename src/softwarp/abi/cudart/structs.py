"""The structs of driver_types.h whose layout is not that of one in the driver API."""

from ctypes import Structure, c_float, c_int32, c_uint32, c_uint64

from softwarp.abi.driver.structs import ints, words
from softwarp.runtime.device import Dimensions


class Dim3(Structure):
    _fields_ = (("x", c_uint32), ("y", c_uint32), ("z", c_uint32))

    @property
    def sizes(self) -> Dimensions:
        return self.x, self.y, self.z


class Extent(Structure):
    """Also a ``cudaPos``."""

    _fields_ = words("x y z")

    @property
    def sizes(self) -> Dimensions:
        return self.x, self.y, self.z


class Pitched(Structure):
    _fields_ = words("address pitch width rows")


class Side(Structure):
    _fields_ = (*words("array"), ("position", Extent), ("pointer", Pitched))


class Copy3D(Structure):
    _fields_ = (("source", Side), ("to", Side), ("extent", Extent), *ints("kind"))


class PeerCopy3D(Structure):
    _fields_ = (
        ("source", Side),
        *ints("source_device"),
        ("to", Side),
        *ints("to_device"),
        ("extent", Extent),
    )


class LaunchConfiguration(Structure):
    _fields_ = (("grid", Dim3), ("block", Dim3), *words("shared stream attributes"), *ints("count"))


class FunctionAttributes(Structure):
    """The first three are a size_t. The rest follow in the order of their numbers."""

    _fields_ = (("sizes", c_uint64 * 3), ("max_threads", c_int32), ("rest", c_int32 * 14))


class PointerAttributes(Structure):
    _fields_ = (*ints("type device"), *words("on_device on_host"))


class ChannelFormat(Structure):
    _fields_ = (("bits", c_int32 * 4), *ints("kind"))


class Resource(Structure):
    _fields_ = (*ints("kind"), *words("target"), ("format", ChannelFormat), ("sizes", c_uint64 * 3))


class Sampler(Structure):
    _fields_ = (
        ("modes", c_int32 * 3),
        *ints("linear as_float srgb"),
        ("border", c_uint32 * 4),
        *ints("normalized anisotropy linear_levels"),
        ("bias", c_float),
        ("level_range", c_float * 2),
        *ints("exact_levels seamless"),
    )
