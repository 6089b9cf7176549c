load("//third_party:rules.bzl", "tenon_library")

tenon_library(
    name = "bias_gelu",
    srcs = [
        "bias_gelu.c",
        "bias_gelu.h",
    ],
    cuda_srcs = ["bias_gelu_cuda.cu"],
    deps = ["//:shared"],
    alwayslink = True,
)

cc_binary(
    name = "libbias_gelu.so",
    linkshared = True,
    tags = ["gpu_host"],
    visibility = ["//tests:__subpackages__"],
    deps = [":bias_gelu"],
)
