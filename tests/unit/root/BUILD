cc_test(
    name = "root_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//daemon/root/core",
        "//proto/report",
        "//proto/wire:cluster_table",
        "//proto/wire:framing",
        "//proto/wire:timeouts",
        "//third_party:absl",
        "//third_party:gtest",
    ],
)
