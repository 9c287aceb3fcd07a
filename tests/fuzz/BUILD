cc_library(
    name = "targets",
    testonly = True,
    srcs = ["targets.cc"],
    hdrs = ["targets.h"],
    deps = [
        "//config:host_file",
        "//config:hosts",
        "//config:settings",
        "//daemon/root/core",
        "//proto/archive",
        "//proto/net:root_info",
        "//proto/report",
        "//proto/wire:cluster_table",
        "//proto/wire:quiet_parse",
        "//third_party:absl",
    ],
)

cc_library(
    name = "entry",
    testonly = True,
    srcs = ["fuzzer.cc"],
    linkstatic = True,
    deps = [":targets"],
    alwayslink = True,
)

# Needs Clang: ./dev fuzz builds and runs it.
cc_binary(
    name = "fuzzer",
    testonly = True,
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = [":entry"],
)

cc_test(
    name = "corpus_test",
    size = "small",
    srcs = ["corpus_test.cc"],
    data = glob(["corpus/**"]),
    deps = [
        ":targets",
        "//third_party:gtest",
    ],
)
