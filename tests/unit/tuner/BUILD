VERSIONS = range(2, 7)

[
    cc_binary(
        name = "libnccl-tuner-v%d.so" % version,
        testonly = True,
        srcs = ["foreign_plugin.c"],
        linkshared = True,
        local_defines = ["VERSION=%d" % version],
    )
    for version in VERSIONS
]

cc_test(
    name = "tuner_test",
    size = "small",
    srcs = ["tuner_test.cc"],
    data = [":libnccl-tuner-v%d.so" % version for version in VERSIONS] + [
        "//collectives/tuner/plugins:example.csv",
        "//collectives/tuner/plugins:libnccl-tuner-muster-csv.so",
        "//collectives/tuner/plugins:libnccl-tuner-muster-minimal.so",
    ],
    deps = [
        "//collectives/tuner",
        "//collectives/tuner/plugins:rules",
        "//third_party:gtest",
    ],
)
