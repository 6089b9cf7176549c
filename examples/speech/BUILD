load("//third_party:rules.bzl", "tenon_binary")

exports_files(["export.py"])

tenon_binary(
    name = "speech",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    linkopts = ["-lm"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//:shared",
        "//examples/common",
        "//server:protocol",
        "//third_party:audio",
    ],
)
