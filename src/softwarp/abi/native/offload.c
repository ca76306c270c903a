/* The exports of libLLVMOffload. ../offload.py implements them. */
#include "bridge.h"

enum { OL_ERRC_UNINITIALIZED = 18 };

static const struct {
    int code;
    const char *details;
} no_python = {OL_ERRC_UNINITIALIZED, "softwarp's Python runtime is not running"};

LIBRARY("softwarp.abi.offload", &no_python)

#define WITH_TWIN(define, name) define(name) define(name##WithCodeLoc)

WITH_TWIN(ENTRY, olCalculateOptimalOccupancy)
WITH_TWIN(ENTRY, olCreateEvent)
WITH_TWIN(ENTRY, olCreateProgram)
WITH_TWIN(ENTRY, olCreateQueue)
WITH_TWIN(RELEASE, olDestroyEvent)
WITH_TWIN(RELEASE, olDestroyProgram)
WITH_TWIN(RELEASE, olDestroyQueue)
WITH_TWIN(ENTRY, olGetDeviceInfo)
WITH_TWIN(ENTRY, olGetDeviceInfoSize)
WITH_TWIN(ENTRY, olGetEventInfo)
WITH_TWIN(ENTRY, olGetEventInfoSize)
WITH_TWIN(ENTRY, olGetMemInfo)
WITH_TWIN(ENTRY, olGetMemInfoSize)
WITH_TWIN(ENTRY, olGetPlatformInfo)
WITH_TWIN(ENTRY, olGetPlatformInfoSize)
WITH_TWIN(ENTRY, olGetQueueInfo)
WITH_TWIN(ENTRY, olGetQueueInfoSize)
WITH_TWIN(ENTRY, olGetSymbol)
WITH_TWIN(ENTRY, olGetSymbolInfo)
WITH_TWIN(ENTRY, olGetSymbolInfoSize)
WITH_TWIN(ENTRY, olInit)
WITH_TWIN(ENTRY, olIsValidBinary)
WITH_TWIN(ENTRY, olIterateDevices)
WITH_TWIN(ENTRY, olLaunchHostFunction)
WITH_TWIN(ENTRY, olLaunchKernel)
WITH_TWIN(ENTRY, olMemAlloc)
WITH_TWIN(ENTRY, olMemFill)
WITH_TWIN(RELEASE, olMemFree)
WITH_TWIN(ENTRY, olMemRegister)
WITH_TWIN(RELEASE, olMemUnregister)
WITH_TWIN(ENTRY, olMemcpy)
WITH_TWIN(RELEASE, olShutDown)
WITH_TWIN(ENTRY, olSyncEvent)
WITH_TWIN(ENTRY, olSyncQueue)
WITH_TWIN(ENTRY, olWaitEvents)
