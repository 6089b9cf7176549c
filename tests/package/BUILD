load("//third_party:rules.bzl", "tenon_binary")

# package_test.py builds this against the package. Here it is checked and linted.
tenon_binary(
    name = "dlopen_host",
    srcs = ["dlopen_host.c"],
    linkopts = [
        "-ldl",
        "-pthread",
    ],
    deps = ["//:api"],
)
