load("//third_party:rules.bzl", "tenon_library")
load("//third_party/package:package.bzl", "tenon_package")

cc_library(
    name = "api",
    hdrs = ["tenon.h"],
    include_prefix = "tenon",
    visibility = ["//:__subpackages__"],
    deps = [
        "//alloc:api",
        "//model:api",
        "//ops:api",
        "//profiler:api",
        "//runtime:api",
    ],
)

tenon_library(
    name = "modules",
    srcs = ["tenon.c"],
    deps = [
        ":api",
        "//alloc",
        "//ops",
        "//profiler",
        "//runtime",
    ],
    alwayslink = True,
)

# Tenon, linked statically.
cc_library(
    name = "tenon",
    visibility = ["//visibility:public"],
    deps = [
        ":modules",
        "//model",
        "//runtime/base:build_paths",
    ],
)

cc_library(
    name = "packaged",
    deps = [
        ":modules",
        "//runtime/base:usual_paths",
    ],
)

[
    cc_binary(
        name = name,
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
        deps = [
            library,
            "//model",
        ],
    )
    for name, library in {
        "for_package/libtenon.so.0": ":packaged",
        "libtenon.so.0": ":tenon",
    }.items()
]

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
    backend = "//server/triton:libtriton_tenon.so",
    headers = [
        "tenon.h",
        "//alloc:public_headers",
        "//model:public_headers",
        "//ops:public_headers",
        "//profiler:public_headers",
        "//runtime:public_headers",
    ],
    libraries = [
        ":packaged",
        "//model",
    ],
    program = "//cli:for_package/tenon",
    shared = ":for_package/libtenon.so.0",
    version = "0.1.0",
)
