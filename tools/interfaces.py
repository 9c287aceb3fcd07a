"""Lists what other programs rely on: libmuster's symbols, and the fields of the wire.

Run as a program, it rewrites tools/baselines, with which a test compares these lists.
"""

import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2

REPOSITORY = Path(__file__).resolve().parents[1]
BASELINES = REPOSITORY / "tools/baselines"


def output(*command: str | Path) -> bytes:
    return subprocess.run(command, cwd=REPOSITORY, check=True, stdout=subprocess.PIPE).stdout


def symbols() -> Iterator[str]:
    listing = output("nm", "-D", "--defined-only", "--extern-only", "build/lib/libmuster.so")
    # Those of type A only name a version.
    return (line.split()[-1] for line in listing.decode().splitlines() if " A " not in line)


def describe(scope: str, messages: Any, enums: Any) -> Iterator[str]:
    for enum in enums:
        yield from (f"{scope}.{enum.name}.{value.name} = {value.number}" for value in enum.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        for field in message.field:
            kind = field.type_name[1:] or field.Type.Name(field.type).removeprefix("TYPE_").lower()
            repeated = "repeated " if field.label == field.LABEL_REPEATED else ""
            yield f"{name}.{field.name} = {field.number}: {repeated}{kind}"
        yield from describe(name, message.nested_type, message.enum_type)


def wire() -> Iterator[str]:
    schemas = [path.relative_to(REPOSITORY) for path in REPOSITORY.glob("proto/*.proto")]
    compiled = output("protoc", "-I.", "--descriptor_set_out=/dev/stdout", *schemas)
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        yield from describe(file.package, file.message_type, file.enum_type)
        for service in file.service:
            for call in service.method:
                stream = "stream " if call.server_streaming else ""
                name = f"{file.package}.{service.name}.{call.name}"
                yield f"{name}({call.input_type[1:]}): {stream}{call.output_type[1:]}"


INTERFACES = {"symbols.txt": symbols, "wire.txt": wire}

if __name__ == "__main__":
    for file_name, lines in INTERFACES.items():
        (BASELINES / file_name).write_text("".join(f"{line}\n" for line in sorted(lines())))
