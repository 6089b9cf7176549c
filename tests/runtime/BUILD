load("//tests:test.bzl", "tenon_test")
load("//third_party:rules.bzl", "tenon_library")

package(default_testonly = True)

tenon_library(
    name = "ops",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = ["//:shared"],
)

ON_THE_FAKE_GPU = [
    "base/cgroup_test.cc",
    "graph/graph_memory_test.cc",
    "request/ordering_test.cc",
    "request/request_pool_test.cc",
]

[
    tenon_test(
        name = source.removesuffix(".cc"),
        deps = [
            ":ops",
            "//tests/support:harness",
        ],
    )
    for source in glob(
        ["*/*_test.cc"],
        exclude = ON_THE_FAKE_GPU,
    )
]

[
    tenon_test(
        name = source.removesuffix(".cc"),
        on_gpu_host = False,
        deps = ["//tests/support:fake_harness"],
    )
    for source in ON_THE_FAKE_GPU
]
