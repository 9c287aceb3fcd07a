package(default_visibility = [
    "//client/cli:__subpackages__",
    "//daemon/admin:__pkg__",
    "//tests:__subpackages__",
])

# Defines the constants of templates.h, each as head.html followed by the page's own file.
genrule(
    name = "embed_templates",
    srcs = [
        "head.html",
        "job.html",
        "overview.html",
    ],
    outs = ["templates.cc"],
    cmd = """
embed() {
  printf 'const char* const muster::page::%s = R"html(' "$$1"
  cat $(location head.html) "$$2"
  echo ')html";'
}
{
  echo '#include "proto/page/templates.h"'
  embed kJobTemplate $(location job.html)
  embed kOverviewTemplate $(location overview.html)
} >$@""",
)

cc_library(
    name = "templates",
    srcs = ["templates.cc"],
    hdrs = ["templates.h"],
    visibility = ["//visibility:private"],
)

# Reports as HTML pages.
cc_library(
    name = "page",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "page.h",
            "templates.h",
        ],
    ),
    hdrs = ["page.h"],
    deps = [
        ":templates",
        "//proto:wire_proto",
        "//proto/report",
        "//third_party:absl",
    ],
)
