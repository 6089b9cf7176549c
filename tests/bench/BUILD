load("@tenon_cuda//:config.bzl", "HAS_CUDA")
load("//third_party:rules.bzl", "tenon_binary", "tenon_library")

package(default_testonly = True)

tenon_library(
    name = "allocator",
    cuda_srcs = [
        "allocator_speed.c",
        "allocator_trace.c",
        "allocators.c",
        "allocators.h",
    ],
    deps = [":measure"],
    alwayslink = True,
)

# allocator.py loads this, so that PyTorch's allocator is in the same process.
cc_binary(
    name = "liballocator_bench.so",
    linkshared = True,
    tags = ["gpu_host"],
    deps = [":allocator"],
)

cc_library(
    name = "measure",
    hdrs = ["measure.h"],
    deps = ["//:shared"],
)

[
    tenon_binary(
        name = name,
        srcs = [name + ".c"],
        linkopts = [
            "-lm",
            "-pthread",
        ],
        tags = ["gpu_host"],
        deps = [":measure"],
    )
    for name in [
        "generate",
        "model_traffic",
        "profiler",
        "serve_traffic",
        "trace_accuracy",
    ]
]

tenon_library(
    name = "call_overhead_main",
    cuda_srcs = ["call_overhead.cu"],
    deps = [":measure"],
)

[
    cc_binary(
        name = name,
        tags = ["gpu_host"],
        deps = [":call_overhead_main"],
    )
    for name in (["call_overhead"] if HAS_CUDA else [])
]

# For resnet.py, in the same way.
cc_binary(
    name = "libresnet.so",
    linkshared = True,
    tags = ["gpu_host"],
    deps = ["//examples/resnet:model"],
)
