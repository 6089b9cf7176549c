load("//tests:test.bzl", "tenon_test")
load("//third_party:rules.bzl", "tenon_library")

package(default_testonly = True)

tenon_test(
    name = "every_failure_test",
    on_gpu_host = False,
    deps = [
        "//ops",
        "//tests/support:fake_harness",
    ],
)

tenon_test(
    name = "model_failure_test",
    on_gpu_host = False,
    deps = [
        "//model",
        "//tests/model:sample_model",
        "//tests/support:kernel_cases",
    ],
)

tenon_test(
    name = "kernel_failure_test",
    on_gpu_host = False,
    deps = ["//tests/support:kernel_cases"],
)

[
    tenon_test(
        name = name,
        deps = ["//tests/support:harness"],
    )
    for name in [
        "budget_test",
        "misuse_test",
    ]
]

# The script `fuzz` builds these with clang. Here they are checked and linted.
tenon_library(
    name = "fuzz_targets",
    srcs = glob([
        "fuzz_*.c",
        "fuzz_*.h",
    ]),
    deps = [
        "//:api",
        "//alloc",
        "//cli:commands",
        "//profiler",
        "//server:protocol",
    ],
)
