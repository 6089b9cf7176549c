load("//tests:test.bzl", "tenon_test")
load("//third_party:rules.bzl", "tenon_library")

package(default_testonly = True)

tenon_library(
    name = "scale_op",
    srcs = ["scale_op.c"],
    hdrs = ["scale_op.h"],
    deps = ["//:shared"],
)

[
    tenon_test(
        name = name,
        deps = [
            ":scale_op",
            "//tests/support:gpu_tools",
            "//tests/support:harness",
            "//third_party:dlpack",
        ],
    )
    for name in [
        "graph_test",
        "op_test",
        "request_test",
        "tensor_test",
        "weights_test",
    ]
]

[
    tenon_test(
        name = name,
        on_gpu_host = False,
        deps = ["//tests/support:fake_harness"],
    )
    for name in [
        "cgroup_test",
        "graph_memory_test",
        "ordering_test",
        "request_pool_test",
    ]
]
