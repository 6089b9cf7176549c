load("//tests:test.bzl", "tenon_test")
load("//third_party:rules.bzl", "tenon_library")
load("//third_party/cuda:nvcc.bzl", "kernel_reports")

package(default_testonly = True)

ISAS = [
    "portable",
    "avx2",
]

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

# The suites of the ops with *_simd.c files, again for each lesser instruction set.
[
    sh_test(
        name = "%s_%s_test" % (suite, isa),
        timeout = "long",
        srcs = [":%s_test" % suite],
        # These cases are sized for the GPU's kernels, and take half of their suite's time.
        args = ["--gtest_filter=*/cpu-*BatchNorm.*Long*"],
        env = {"TENON_CPU_ISA": isa},
    )
    for suite, isas in {
        "batch_norm": ISAS,
        "conv_pool": ISAS,
        "ctc_loss": ISAS,
        "layers": ISAS,
        "pointwise": ISAS,
        "prepared_products": ISAS + [
            "avx512",
            "avx512_bf16",
        ],
        "sgemm": ISAS,
        "windows": ISAS,
    }.items()
    for isa in isas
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
