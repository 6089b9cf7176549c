load("//third_party:rules.bzl", "tenon_binary")

tenon_binary(
    name = "server",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    data = ["//examples/digits:data"],
    tags = ["gpu_host"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//examples/common",
        "//examples/digits:model",
        "//examples/resnet:download",
        "//server",
        "//third_party:http_path",
    ],
)
