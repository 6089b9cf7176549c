load("//tests:test.bzl", "tenon_test")
load("//third_party:rules.bzl", "tenon_binary", "tenon_library")

package(default_testonly = True)

tenon_library(
    name = "shims",
    srcs = [
        "scopes.c",
        "validator.c",
    ],
    hdrs = ["shims.h"],
    deps = ["//alloc"],
)

[
    tenon_test(
        name = name,
        on_gpu_host = False,
        deps = [
            ":shims",
            "//tests/support:fake_harness",
        ],
    )
    for name in [
        "bypass_test",
        "limits_test",
        "model_test",
        "stream_safety_test",
    ]
]

tenon_test(
    name = "hazards_test",
    deps = ["//tests/support:harness"],
)

# tests/gpu/run has compute-sanitizer watch this with the cache on and off.
tenon_binary(
    name = "overrun",
    srcs = ["overrun.c"],
    tags = ["gpu_host"],
    deps = [
        "//:shared",
        "//tests/support:gpu_tools",
    ],
)
