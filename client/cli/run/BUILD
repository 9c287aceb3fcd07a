cc_library(
    name = "last_words",
    srcs = ["last_words.cc"],
    hdrs = ["last_words.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//proto/report",
        "//third_party:absl",
    ],
)

cc_library(
    name = "run",
    srcs = glob(
        ["*.cc"],
        exclude = ["last_words.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["last_words.h"],
    ),
    visibility = [
        "//client/cli:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":last_words",
        "//client:headers",
        "//client/capi",
        "//client/cli:command",
        "//client/observe",
        "//client/runtime:daemon_socket",
        "//config:settings",
        "//config:text",
        "//daemon/root:embedded",
        "//proto/archive",
        "//proto/history",
        "//proto/net",
        "//proto/process",
        "//proto/report",
        "//proto/wire:timeouts",
        "//third_party:absl",
    ],
)
