load("//third_party:rules.bzl", "tenon_api")

exports_files(["exports.lds"])

# This is all that ops/ may see of the runtime.
tenon_api(
    name = "api",
    visibility = ["//:__subpackages__"],
    deps = [],
)

cc_library(
    name = "runtime",
    visibility = [
        "//:__pkg__",
        "//alloc:__pkg__",
        "//profiler:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//runtime/graph",
        "//runtime/load",
    ],
)
