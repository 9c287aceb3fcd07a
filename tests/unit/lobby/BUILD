cc_test(
    name = "lobby_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//config:settings",
        "//daemon/lobby/core",
        "//proto/report",
        "//third_party:absl",
        "//third_party:gtest",
    ],
)
