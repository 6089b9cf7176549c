load("//third_party:rules.bzl", "tenon_library")

exports_files(["deploy/nginx.conf"])

PROTOCOL_SOURCES = [
    "classify.c",
    "decode.c",
    "encode.c",
    "json.c",
]

PROTOCOL_HEADERS = [
    "common.h",
    "json.h",
    "protocol.h",
    "server.h",
]

tenon_library(
    name = "protocol",
    srcs = PROTOCOL_SOURCES,
    hdrs = PROTOCOL_HEADERS,
    visibility = [
        "//examples:__subpackages__",
        "//server:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//:api",
        "//third_party:yyjson",
    ],
)

tenon_library(
    name = "server",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = PROTOCOL_SOURCES + PROTOCOL_HEADERS,
    ),
    linkopts = ["-pthread"],
    visibility = ["//visibility:public"],
    deps = [
        ":protocol",
        "//third_party:http",
    ],
)
