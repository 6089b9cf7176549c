load("//tests:test.bzl", "peer_test", "tenon_test")
load("//third_party:rules.bzl", "tenon_binary")

tenon_test(
    name = "digits_test",
    data = [
        "//examples/digits",
        "//examples/digits:data",
    ],
    deps = [
        "//tests/support:harness",
        "//third_party:libpng",
    ],
)

BAD_PLUGINS = [
    "duplicate",
    "old",
    "shapeless",
    "twins",
    "unmarked",
]

[
    tenon_binary(
        name = "lib%s.so" % name,
        srcs = ["faulting_plugin.c" if name == "faulting" else "bad_plugin.c"],
        defines = ["PLUGIN_" + name],
        linkshared = True,
        tags = ["gpu_host"],
        deps = ["//:shared"],
    )
    for name in BAD_PLUGINS + ["faulting"]
]

tenon_test(
    name = "custom_op_test",
    data = [":lib%s.so" % name for name in BAD_PLUGINS] + [
        ":libfaulting.so",
        "//examples/custom_op:libbias_gelu.so",
        "//examples/digits:data",
    ],
    deps = ["//tests/support:harness"],
)

[
    peer_test(
        name = name,
        data = [
            "conftest.py",
            "serving.py",
            ":libfaulting.so",
            "//examples/custom_op:libbias_gelu.so",
            "//examples/resnet",
            "//examples/server",
        ],
    )
    for name in [
        "client_test",
        "resnet_test",
        "server_test",
        "soak_test",
    ]
]

peer_test(
    name = "speech_test",
    data = [
        "//examples/speech",
        "//examples/speech:export.py",
    ],
)
