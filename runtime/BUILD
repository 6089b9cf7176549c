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
