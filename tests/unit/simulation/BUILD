cc_test(
    name = "simulation_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//client/core",
        "//daemon/relay:trunk",
        "//daemon/root/core",
        "//proto/net:ip",
        "//proto/net:target",
        "//proto/report",
        "//proto/wire:clock",
        "//proto/wire:framing",
        "//proto/wire:timeouts",
        "//third_party:absl",
        "//third_party:gtest",
    ],
)
