load("//third_party:rules.bzl", "tenon_library")
load("//third_party/package:package.bzl", "tenon_package")

cc_library(
    name = "api",
    hdrs = ["tenon.h"],
    include_prefix = "tenon",
    visibility = ["//:__subpackages__"],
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
    name = "libtenon.so.0",
    additional_linker_inputs = ["//runtime:exports.lds"],
    linkopts = [
        "-Wl,--version-script=$(location //runtime:exports.lds)",
        "-Wl,-Bsymbolic-functions",
        "-Wl,-soname,libtenon.so.0",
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
    srcs = [":libtenon.so.0"],
    visibility = ["//visibility:public"],
    deps = [":api"],
)

# The name by which the Python bridge loads it.
genrule(
    name = "unversioned",
    srcs = [":libtenon.so.0"],
    outs = ["libtenon.so"],
    cmd = "cp $< $@",
    visibility = ["//visibility:public"],
)

tenon_package(
    name = "package",
    headers = [
        "tenon.h",
        "//alloc:public_headers",
        "//ops:public_headers",
        "//profiler:public_headers",
        "//runtime:public_headers",
    ],
    library = ":tenon",
    shared = ":libtenon.so.0",
    version = "0.1.0",
)
