load("//tests:test.bzl", "tenon_test")
load("//third_party:rules.bzl", "tenon_library")

package(default_testonly = True)

tenon_library(
    name = "trace_soak",
    srcs = ["no_trace_soak.c"],
    hdrs = ["trace_soak.h"],
    cuda_srcs = ["trace_soak.cu"],
    deps = ["//:shared"],
    alwayslink = True,
)

# trace_soak.py loads this, so that PyTorch's profiler is in the same process.
cc_binary(
    name = "libtrace_soak.so",
    linkshared = True,
    tags = ["gpu_host"],
    deps = [":trace_soak"],
)

tenon_test(
    name = "cuda_host_test",
    deps = [
        ":trace_soak",
        "//tests/support:harness",
    ],
)

tenon_test(
    name = "full_gpu_test",
    deps = ["//tests/support:harness"],
)

tenon_test(
    name = "host_memory_test",
    on_gpu_host = False,
    deps = [
        "//:shared",
        "//tests/support:checks",
    ],
)

tenon_test(
    name = "amx_test",
    data = ["//examples/digits:data"],
    deps = [
        "//:shared",
        "//tests/support:checks",
    ],
)
