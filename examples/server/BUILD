load("//third_party:rules.bzl", "tenon_binary", "tenon_library")

package(default_visibility = ["//tests:__subpackages__"])

tenon_library(
    name = "protocol",
    srcs = [
        "decode.c",
        "encode.c",
    ],
    hdrs = ["protocol.h"],
    deps = [
        "//:api",
        "//third_party:jansson",
    ],
)

tenon_binary(
    name = "server",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = [
            "decode.c",
            "encode.c",
            "protocol.h",
        ],
    ),
    data = ["//examples/digits:data"],
    linkopts = ["-pthread"],
    tags = ["gpu_host"],
    deps = [
        ":protocol",
        "//examples/common",
        "//examples/digits:model",
        "//examples/resnet:model",
        "//third_party:microhttpd",
    ],
)
