#pragma once

// The part of CUDA's driver that the back end calls.
// NOLINTBEGIN(readability-identifier-naming, performance-enum-size): the names are NVIDIA's

enum CUresult { CUDA_SUCCESS, CUDA_ERROR_INVALID_DEVICE, CUDA_ERROR_INVALID_CONTEXT };
enum CUmemorytype { CU_MEMORYTYPE_DEVICE = 2 };
enum CUpointer_attribute {
  CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
  CU_POINTER_ATTRIBUTE_IS_MANAGED,
  CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
};

using CUcontext = struct EmulatedContext*;
using CUdevice = int;
using CUdeviceptr = unsigned long long;

CUresult cuInit(unsigned flags);
CUresult cuGetErrorString(CUresult error, const char** words);
CUresult cuDeviceGet(CUdevice* device, int index);
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device);
CUresult cuCtxPushCurrent_v2(CUcontext context);
CUresult cuCtxPopCurrent_v2(CUcontext* context);
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* asked, void** answers,
                                CUdeviceptr pointer);

// NOLINTEND(readability-identifier-naming, performance-enum-size)
