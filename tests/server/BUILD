load("//tests:test.bzl", "peer_test")
load("//third_party:rules.bzl", "tenon_binary")

tenon_binary(
    name = "libstuck.so",
    srcs = ["stuck_plugin.c"],
    linkshared = True,
    deps = ["//:shared"],
)

[
    peer_test(
        name = source.removesuffix(".py"),
        data = [
            "conftest.py",
            "repositories.py",
            ":libstuck.so",
            "//cli:tenon",
            "//examples/custom_op:libbias_gelu.so",
            "//server:deploy/nginx.conf",
            "//server/triton:libtriton_tenon.so",
            "//tests/model:graphs.py",
        ],
        off_network = source == "triton_test.py",
    )
    for source in glob(["*_test.py"])
]
