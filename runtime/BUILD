load("//third_party:rules.bzl", "tenon_library")

exports_files(["exports.lds"])

filegroup(
    name = "public_headers",
    srcs = glob(["include/tenon/*"]),
    visibility = ["//:__pkg__"],
)

# The public headers alone. This is all that ops/ may see of the runtime.
cc_library(
    name = "api",
    hdrs = [":public_headers"],
    strip_include_prefix = "include",
    visibility = ["//:__subpackages__"],
)

tenon_library(
    name = "runtime",
    srcs = glob(
        [
            "*.c",
            "cpu/*",
        ],
        exclude = ["build_paths.c"],
    ) + ["cuda/no_cuda.c"],
    hdrs = glob(["*.h"]),
    cuda_srcs = glob(
        ["cuda/*"],
        exclude = ["cuda/no_cuda.c"],
    ),
    visibility = [
        "//:__pkg__",
        "//alloc:__pkg__",
        "//profiler:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":api",
        "//third_party:dlpack",
        "//third_party:jansson",
        "//third_party:jemalloc",
    ],
    alwayslink = True,
)

# A program links one of these two. The package's knows nothing of the machine that built it.
[
    tenon_library(
        name = name,
        srcs = [
            "build_paths.c",
            "build_paths.h",
        ],
        visibility = ["//:__subpackages__"],
        deps = locations,
        alwayslink = True,
    )
    for name, locations in {
        "build_paths": [
            "//third_party:openblas_location",
            "@tenon_cuda//:location",
        ],
        "usual_paths": [],
    }.items()
]
