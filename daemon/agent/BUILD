package(default_visibility = [
    "//daemon:__pkg__",
    "//daemon/admin:__pkg__",
    "//tests:__subpackages__",
])

cc_library(
    name = "identity",
    hdrs = ["identity.h"],
    visibility = [
        "//client/cli/query:__pkg__",
        "//daemon/admin:__pkg__",
    ],
    deps = [
        "//proto:report",
        "//proto:wire_proto",
    ],
)

cc_library(
    name = "log",
    srcs = ["log.cc"],
    hdrs = ["log.h"],
    deps = [
        "//config:settings",
        "//proto:report",
        "//third_party:absl",
        "//third_party:spdlog",
        "//third_party:systemd",
    ],
)

cc_library(
    name = "witness",
    srcs = ["witness.cc"],
    hdrs = ["witness.h"],
    deps = [
        ":identity",
        "//config:settings",
        "//proto:rank_set",
        "//proto:report",
        "//proto:store_proto",
        "//proto:wire_proto",
        "//third_party:absl",
    ],
)

cc_library(
    name = "record",
    srcs = ["record.cc"],
    hdrs = ["record.h"],
    visibility = [
        "//client/cli:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":identity",
        "//daemon/net",
        "//proto:store_proto",
        "//third_party:absl",
    ],
)

cc_library(
    name = "store",
    srcs = ["store.cc"],
    hdrs = ["store.h"],
    deps = [
        ":identity",
        ":log",
        ":record",
        "//daemon/net",
        "//proto:store_proto",
        "//third_party:absl",
    ],
)

cc_library(
    name = "config",
    srcs = ["config.cc"],
    hdrs = ["config.h"],
    deps = [
        ":store",
        "//config:hosts",
        "//config:settings",
        "//config:text",
        "//config:toml_file",
        "//third_party:absl",
    ],
)

cc_library(
    name = "listeners",
    srcs = ["listeners.cc"],
    hdrs = ["listeners.h"],
    deps = [
        ":config",
        "//config:text",
        "//daemon/net",
        "//proto:report",
        "//third_party:absl",
        "//third_party:systemd",
    ],
)

cc_library(
    name = "queries",
    srcs = ["queries.cc"],
    hdrs = ["queries.h"],
    deps = [
        ":identity",
        ":record",
        ":store",
        ":witness",
        "//daemon/root:server",
        "//third_party:absl",
    ],
)

cc_library(
    name = "agent",
    srcs = ["agent.cc"],
    hdrs = ["agent.h"],
    deps = [
        ":config",
        ":identity",
        ":log",
        ":queries",
        ":store",
        ":witness",
        "//daemon/net",
        "//daemon/relay",
        "//daemon/root:server",
        "//proto:report",
        "//third_party:absl",
    ],
)
