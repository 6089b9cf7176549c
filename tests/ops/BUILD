load("//tests:test.bzl", "tenon_test")
load("//third_party:rules.bzl", "tenon_library")
load("//third_party/cuda:nvcc.bzl", "kernel_reports")

package(default_testonly = True)

[
    tenon_test(
        name = source.removesuffix(".cc"),
        deps = ["//tests/support:harness"],
    )
    for source in glob(
        ["*_test.cc"],
        exclude = ["launch_bounds_test.cc"],
    )
]

tenon_library(
    name = "oversized",
    cuda_srcs = ["oversized_kernel.cu"],
)

kernel_reports(
    name = "oversized_reports",
    library = ":oversized",
)

kernel_reports(
    name = "tenon_reports",
    library = "//:tenon",
)

tenon_test(
    name = "launch_bounds_test",
    data = [
        ":oversized_reports",
        ":tenon_reports",
    ],
    on_gpu_host = False,
    deps = ["//tests/support:kernel_cases"],
)
