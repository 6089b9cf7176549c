load("//third_party:rules.bzl", "tenon_binary", "tenon_library")

package(default_visibility = ["//visibility:public"])

tenon_library(
    name = "commands",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    visibility = ["//tests/faults:__pkg__"],
    deps = [
        "//:shared",
        "//cli/hub",
        "//server",
    ],
)

tenon_binary(
    name = "tenon",
    tags = ["gpu_host"],
    deps = [
        ":commands",
        "//third_party:http_path",
    ],
)

tenon_binary(
    name = "for_package/tenon",
    linkopts = ["-Wl,-rpath,$$ORIGIN/../lib:$$ORIGIN/../lib/tenon"],
    deps = [":commands"],
)
