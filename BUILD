load("//third_party:rules.bzl", "tenon_library")

cc_library(
    name = "api",
    hdrs = ["tenon.h"],
    include_prefix = "tenon",
    deps = [
        "//alloc:api",
        "//ops:api",
        "//profiler:api",
        "//runtime:api",
    ],
)

# Tenon, linked statically.
tenon_library(
    name = "tenon",
    srcs = ["tenon.c"],
    visibility = ["//visibility:public"],
    deps = [
        ":api",
        "//alloc",
        "//ops",
        "//profiler",
        "//runtime",
    ],
    alwayslink = True,
)

cc_binary(
    name = "libtenon.so",
    additional_linker_inputs = ["//runtime:exports.lds"],
    linkopts = [
        "-Wl,--version-script=$(location //runtime:exports.lds)",
        "-Wl,-Bsymbolic-functions",
        # jemalloc and cudart leave per-thread destructors that would outlive an unloaded library.
        "-Wl,-z,nodelete",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [":tenon"],
)

# Tenon, through libtenon.so.
cc_library(
    name = "shared",
    srcs = [":libtenon.so"],
    visibility = ["//visibility:public"],
    deps = [":api"],
)
