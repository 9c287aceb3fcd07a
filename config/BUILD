package(default_visibility = [
    "//client:__subpackages__",
    "//daemon:__subpackages__",
    "//proto:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "log_level",
    hdrs = ["log_level.h"],
    visibility = ["//:__subpackages__"],
)

cc_library(
    name = "limits",
    hdrs = ["limits.h"],
)

cc_library(
    name = "text",
    srcs = ["text.cc"],
    hdrs = ["text.h"],
    deps = ["//third_party:absl"],
)

cc_library(
    name = "file",
    srcs = ["file.cc"],
    hdrs = ["file.h"],
    deps = [
        ":text",
        "//third_party:absl",
        "//third_party:boost",
    ],
)

cc_library(
    name = "toml_file",
    srcs = ["toml_file.cc"],
    hdrs = ["toml_file.h"],
    deps = [
        ":file",
        "//third_party:absl",
        "//third_party:tomlplusplus",
    ],
)

cc_library(
    name = "address",
    srcs = ["address.cc"],
    hdrs = ["address.h"],
    deps = [
        ":text",
        "//third_party:absl",
    ],
)

cc_library(
    name = "hosts",
    srcs = ["hosts.cc"],
    hdrs = ["hosts.h"],
    deps = [
        ":address",
        ":limits",
        ":text",
        "//third_party:absl",
    ],
)

cc_library(
    name = "host_file",
    srcs = ["host_file.cc"],
    hdrs = ["host_file.h"],
    deps = [
        ":address",
        ":hosts",
        ":limits",
        ":text",
        "//third_party:absl",
        "//third_party:json",
    ],
)

cc_library(
    name = "settings",
    srcs = [
        "derived_ports.cc",
        "derived_ports.h",
        "elastic.cc",
        "launcher.cc",
        "launcher.h",
        "observing.cc",
        "placement.cc",
        "placement.h",
        "settings.cc",
        "sources.cc",
        "sources.h",
        "values.cc",
        "values.h",
        "zone.cc",
    ],
    hdrs = [
        "elastic.h",
        "observing.h",
        "settings.h",
        "zone.h",
    ],
    deps = [
        ":address",
        ":file",
        ":host_file",
        ":hosts",
        ":limits",
        ":log_level",
        ":text",
        ":toml_file",
        "//third_party:absl",
    ],
)
