"""``cudaDeviceProp``, from the device's attributes."""

import struct

from softwarp.abi.cuda import limits
from softwarp.runtime.device import Device

# The fields after `totalGlobalMem`, in order, each with the numbers of its attributes.
_FIELDS = """
sharedMemPerBlock=8 regsPerBlock=12 warpSize=10 memPitch=11 maxThreadsPerBlock=1
maxThreadsDim=2,3,4 maxGridSize=5,6,7 clockRate=13 totalConstMem=9 major=75 minor=76
textureAlignment=14 texturePitchAlignment=51 deviceOverlap=15 multiProcessorCount=16
kernelExecTimeoutEnabled=17 integrated=18 canMapHostMemory=19 computeMode=20 maxTexture1D=21
maxTexture1DMipmap=77 maxTexture1DLinear=69 maxTexture2D=22,23 maxTexture2DMipmap=73,74
maxTexture2DLinear=70,71,72 maxTexture2DGather=45,46 maxTexture3D=24,25,26 maxTexture3DAlt=47,48,49
maxTextureCubemap=52 maxTexture1DLayered=42,43 maxTexture2DLayered=27,28,29
maxTextureCubemapLayered=53,54 maxSurface1D=55 maxSurface2D=56,57 maxSurface3D=58,59,60
maxSurface1DLayered=61,62 maxSurface2DLayered=63,64,65 maxSurfaceCubemap=66
maxSurfaceCubemapLayered=67,68 surfaceAlignment=30 concurrentKernels=31 ECCEnabled=32 pciBusID=33
pciDeviceID=34 pciDomainID=50 tccDriver=35 asyncEngineCount=40 unifiedAddressing=41
memoryClockRate=36 memoryBusWidth=37 l2CacheSize=38 persistingL2CacheMaxSize=108
maxThreadsPerMultiProcessor=39 streamPrioritiesSupported=78 globalL1CacheSupported=79
localL1CacheSupported=80 sharedMemPerMultiprocessor=81 regsPerMultiprocessor=82 managedMemory=83
isMultiGpuBoard=84 multiGpuBoardGroupID=85 hostNativeAtomicSupported=86
singleToDoublePrecisionPerfRatio=87 pageableMemoryAccess=88 concurrentManagedAccess=89
computePreemptionSupported=90 canUseHostPointerForRegisteredMem=91 cooperativeLaunch=95
cooperativeMultiDeviceLaunch=96 sharedMemPerBlockOptin=97 pageableMemoryAccessUsesHostPageTables=100
directManagedMemAccessFromHost=101 maxBlocksPerMultiProcessor=106 accessPolicyMaxWindowSize=109
reservedSharedMemPerBlock=111 hostRegisterSupported=99 sparseCudaArraySupported=112
hostRegisterReadOnlySupported=113 timelineSemaphoreInteropSupported=114 memoryPoolsSupported=115
gpuDirectRDMASupported=116 gpuDirectRDMAFlushWritesOptions=117 gpuDirectRDMAWritesOrdering=118
memoryPoolSupportedHandleTypes=119 deferredMappingCudaArraySupported=121 ipcEventSupported=125
clusterLaunch=120 unifiedFunctionPointers=129 deviceNumaConfig=130 deviceNumaId=131 mpsEnabled=133
hostNumaId=134 gpuPciDeviceID=139 gpuPciSubsystemID=140 hostNumaMultinodeIpcSupported=143
"""
_SIZES = {8, 9, 11, 14, 30, 51, 81, 97, 111}  # the attributes that are a size_t here
_DROPPED_IN_13 = {13, 15, 17, 20, 36, 69, 87, 96}
_RESERVED = bytes(4 * 56)


def properties(device: Device, version: int) -> bytes:
    numbers = [int(n) for field in _FIELDS.split() for n in field.partition("=")[2].split(",")]
    numbers = [number for number in numbers if version < 13 or number not in _DROPPED_IN_13]
    layout = "256s16s8sIN" + "".join("N" if number in _SIZES else "i" for number in numbers)
    identity = device.description.encode()[:255], limits.uuid(device), b"", 0, device.limits.memory
    values = [limits.attribute(device, number) for number in numbers]
    return struct.pack(layout, *identity, *values) + _RESERVED
