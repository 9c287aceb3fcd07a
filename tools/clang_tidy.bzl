"""An aspect that runs clang-tidy on each source file of a target, with the target's own flags.

`--define=clang_tidy=PATH` names the program.
"""

def _flags(ctx, context):
    flags = ctx.fragments.cpp.copts + ctx.rule.attr.copts
    flags += ["-D" + d for d in context.defines.to_list() + ctx.rule.attr.local_defines]
    flags += ["-I" + path for path in context.includes.to_list()]
    flags += ["-iquote" + path for path in context.quote_includes.to_list()]
    flags += ["-isystem" + path for path in context.system_includes.to_list()]

    # Compiler warnings are the build's business.
    return flags + ["-w"]

def _clang_tidy_impl(target, ctx):
    if not ctx.rule.kind.startswith("cc_") or "generated" in ctx.rule.attr.tags:
        return []
    context = target[CcInfo].compilation_context
    sources = ctx.rule.files.srcs
    headers = [f for f in sources if f.extension not in ("c", "cc", "so")]
    stamps = []
    for source in sources:
        if source.extension not in ("c", "cc") or not source.is_source:
            continue
        cpp = ctx.fragments.cpp
        language = cpp.conlyopts if source.extension == "c" else cpp.cxxopts
        stamp = ctx.actions.declare_file("%s.tidy/%s.ok" % (target.label.name, source.short_path))
        ctx.actions.run_shell(
            inputs = depset([source, ctx.file._config] + headers, transitive = [context.headers]),
            outputs = [stamp],
            arguments = [stamp.path, ctx.var["clang_tidy"], "--quiet", "--config-file=" + ctx.file._config.path, source.path, "--"] +
                        _flags(ctx, context) + language,
            command = '"${@:2}" > "$1" 2>&1 || { cat "$1"; exit 1; }',
            use_default_shell_env = True,
            mnemonic = "ClangTidy",
            progress_message = "Tidying " + source.short_path,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(clang_tidy = depset(stamps))]

clang_tidy = aspect(
    implementation = _clang_tidy_impl,
    attrs = {"_config": attr.label(default = "//:.clang-tidy", allow_single_file = True)},
    fragments = ["cpp"],
)
