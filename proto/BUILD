load("//tools:proto.bzl", "cc_proto")

package(default_visibility = [
    "//client:__subpackages__",
    "//daemon:__subpackages__",
    "//proto:__subpackages__",
    "//tests:__subpackages__",
])

exports_files([
    "report.proto",
    "wire.proto",
])

cc_proto(
    name = "report_proto",
    src = "report.proto",
)

cc_proto(
    name = "wire_proto",
    src = "wire.proto",
    imports = ["report.proto"],
    deps = [":report_proto"],
)

cc_proto(
    name = "lobby_proto",
    src = "lobby.proto",
    imports = ["report.proto"],
    deps = [":report_proto"],
)

cc_proto(
    name = "observer_proto",
    src = "observer.proto",
    imports = [
        "report.proto",
        "wire.proto",
    ],
    deps = [":wire_proto"],
)

cc_proto(
    name = "store_proto",
    src = "store.proto",
    imports = [
        "report.proto",
        "wire.proto",
    ],
    deps = [":wire_proto"],
)

cc_proto(
    name = "admin_proto",
    src = "admin.proto",
    imports = [
        "report.proto",
        "wire.proto",
    ],
    visibility = ["//daemon/admin:__pkg__"],
    deps = [
        ":report_proto",
        ":wire_proto",
    ],
)
