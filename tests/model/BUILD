load("//tests:test.bzl", "peer_test", "tenon_test")

package(default_testonly = True)

exports_files(["graphs.py"])

cc_library(
    name = "sample_model",
    hdrs = ["sample_model.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//:api"],
)

[
    tenon_test(
        name = source.removesuffix(".cc"),
        deps = [
            ":sample_model",
            "//tests/support:harness",
        ],
    )
    for source in glob(["*_test.cc"])
]

[
    peer_test(
        name = source.removesuffix(".py"),
        data = [
            "checkpoints.py",
            "conftest.py",
            "exports.py",
            "graphs.py",
            "//cli:tenon",
            "//examples/custom_op:libbias_gelu.so",
        ],
    )
    for source in glob(["*_test.py"])
]
