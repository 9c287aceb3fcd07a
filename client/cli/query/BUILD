package(default_visibility = [
    "//client/cli:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "finder",
    srcs = ["finder.cc"],
    hdrs = ["finder.h"],
    deps = [
        "//client/cli:command",
        "//config:settings",
        "//daemon/agent:identity",
        "//daemon/agent:record",
        "//daemon/net",
        "//daemon/root:root_info",
        "//proto:report",
        "//proto:wire_proto",
        "//third_party:absl",
    ],
)

cc_library(
    name = "query",
    srcs = [
        "query.cc",
        "topology.cc",
        "topology.h",
        "views.cc",
        "views.h",
    ],
    hdrs = ["query.h"],
    deps = [
        ":finder",
        "//client/cli:command",
        "//collectives/topology",
        "//config:address",
        "//daemon/net",
        "//daemon/rendezvous:table",
        "//proto:rank_set",
        "//proto:report",
        "//proto:wire_proto",
        "//third_party:absl",
    ],
)
