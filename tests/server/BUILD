load("//tests:test.bzl", "peer_test")

[
    peer_test(
        name = source.removesuffix(".py"),
        data = [
            "conftest.py",
            "repositories.py",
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
