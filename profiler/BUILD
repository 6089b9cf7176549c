load("//third_party:rules.bzl", "tenon_library")

filegroup(
    name = "public_headers",
    srcs = glob(["include/tenon/*"]),
    visibility = ["//:__pkg__"],
)

cc_library(
    name = "api",
    hdrs = [":public_headers"],
    strip_include_prefix = "include",
    visibility = [
        "//:__pkg__",
        "//tests/support:__pkg__",
    ],
    deps = ["//runtime:api"],
)

tenon_library(
    name = "profiler",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":api",
        "//runtime",
        "@tenon_cuda//:cupti_headers",
    ],
    alwayslink = True,
)
