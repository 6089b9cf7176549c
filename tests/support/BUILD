load("//third_party:rules.bzl", "tenon_library")

package(
    default_testonly = True,
    default_visibility = ["//tests:__subpackages__"],
)

tenon_library(
    name = "shims",
    srcs = [
        "guarded.c",
        "typed_calls.c",
    ],
    hdrs = [
        "grid.h",
        "guarded.h",
        "typed_calls.h",
    ],
    deps = ["//:shared"],
)

cc_library(
    name = "checks",
    hdrs = [
        "attribute.h",
        "checks.h",
        "coordinates.h",
        "families.h",
        "handles.h",
    ],
    deps = [
        "//ops:api",
        "//profiler:api",
        "//runtime:api",
        "//third_party:gtest",
    ],
)

cc_library(
    name = "harness",
    srcs = ["harness.cc"],
    hdrs = ["harness.h"],
    linkstatic = True,
    deps = [
        ":checks",
        ":gpu_tools",
        ":shims",
        "//third_party:dlpack",
    ],
)

tenon_library(
    name = "fake_gpu",
    srcs = [
        "fake_cupti.c",
        "fake_graphs.c",
        "fake_memory.c",
        "fake_runtime.c",
        "fake_streams.c",
    ],
    hdrs = [
        "fake_gpu.h",
        "fake_state.h",
    ],
    deps = [
        "//alloc",
        "//profiler",
        "//runtime",
        "//runtime/base:build_paths",
    ],
)

tenon_library(
    name = "fake_launches",
    srcs = ["fake_launches.c"],
    hdrs = ["fake_launches.h"],
    linkopts = ["-Wl,--wrap=" + function for function in [
        "__cudaRegisterFunction",
        "cudaDeviceGetAttribute",
        "cudaFuncGetAttributes",
        "cudaFuncSetAttribute",
        "cudaGetDriverEntryPoint",
        "cudaGetDriverEntryPointByVersion",
        "cudaLaunchKernelExC",
        "cudaOccupancyMaxPotentialClusterSize",
        "tenon_call_read",
    ]],
    deps = [":fake_gpu"],
    alwayslink = True,
)

cc_library(
    name = "kernel_cases",
    hdrs = ["kernel_cases.h"],
    deps = [
        ":fake_harness",
        ":fake_launches",
        "//ops",
    ],
)

cc_library(
    name = "fake_harness",
    hdrs = ["fake_harness.h"],
    deps = [
        ":checks",
        ":fake_gpu",
    ],
)

tenon_library(
    name = "gpu_tools",
    srcs = ["no_gpu_tools.c"],
    hdrs = ["gpu_tools.h"],
    cuda_srcs = ["gpu_tools.cu"],
    deps = ["//runtime:api"],
)
