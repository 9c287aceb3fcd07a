package(default_visibility = [
    "//daemon:__pkg__",
    "//daemon/admin:__pkg__",
    "//tests:__subpackages__",
])

cc_library(
    name = "log",
    srcs = ["log.cc"],
    hdrs = ["log.h"],
    deps = [
        "//config:settings",
        "//proto/report",
        "//third_party:absl",
        "//third_party:spdlog",
    ],
)

cc_library(
    name = "witness",
    srcs = [
        "checked_in_process.cc",
        "witness.cc",
        "witness_reporter.cc",
    ],
    hdrs = [
        "checked_in_process.h",
        "witness.h",
        "witness_reporter.h",
    ],
    deps = [
        "//config:settings",
        "//proto:store_proto",
        "//proto:wire_proto",
        "//proto/archive",
        "//proto/history",
        "//proto/report",
        "//proto/wire:clock",
        "//third_party:absl",
    ],
)

cc_library(
    name = "live_reports",
    srcs = ["live_reports.cc"],
    hdrs = ["live_reports.h"],
    deps = [
        "//proto:store_proto",
        "//proto/report",
    ],
)

cc_library(
    name = "keeper",
    srcs = [
        "failure_logger.cc",
        "keeper.cc",
    ],
    hdrs = [
        "failure_logger.h",
        "keeper.h",
    ],
    deps = [
        ":log",
        ":report_archive",
        "//proto/archive",
        "//proto/history",
        "//proto/net",
        "//proto/report",
        "//proto/wire:timeouts",
        "//third_party:absl",
    ],
)

cc_library(
    name = "report_archive",
    srcs = ["report_archive.cc"],
    hdrs = ["report_archive.h"],
    deps = [
        ":log",
        "//proto:store_proto",
        "//proto/archive",
        "//proto/history",
        "//proto/net",
        "//proto/report",
        "//third_party:absl",
    ],
)

cc_library(
    name = "config",
    srcs = ["config.cc"],
    hdrs = ["config.h"],
    deps = [
        ":report_archive",
        "//config:file",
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
        ":systemd",
        "//config:text",
        "//proto/net",
        "//proto/report",
        "//third_party:absl",
    ],
)

cc_library(
    name = "systemd",
    srcs = ["systemd.cc"],
    hdrs = ["systemd.h"],
    deps = [
        "//proto/net",
        "//third_party:absl",
    ],
)

cc_library(
    name = "queries",
    srcs = ["queries.cc"],
    hdrs = ["queries.h"],
    deps = [
        ":live_reports",
        ":report_archive",
        ":witness",
        "//daemon/root:server",
        "//proto/archive",
        "//proto/history",
        "//proto/report",
        "//third_party:absl",
    ],
)

cc_library(
    name = "agent",
    srcs = ["agent.cc"],
    hdrs = ["agent.h"],
    deps = [
        ":config",
        ":keeper",
        ":log",
        ":queries",
        ":report_archive",
        ":witness",
        "//daemon/lobby:hosted",
        "//daemon/relay",
        "//daemon/root:server",
        "//proto/archive",
        "//proto/history",
        "//proto/net",
        "//proto/report",
        "//third_party:absl",
    ],
)
