load("//third_party:rules.bzl", "tenon_binary")

tenon_binary(
    name = "libtriton_tenon.so",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    additional_linker_inputs = ["exports.lds"],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-rpath,$$ORIGIN/../../lib",  # For the package.
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        "//:shared",
        "//server:protocol",
    ],
)
