"""The control wire, spoken by code that shares nothing with the product but a schema."""

import os
import socket
import struct

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

PREAMBLE = b"MSTR" + struct.pack("<HHI", 1, 1, 0) + b"\r\n\r\n"
HEADER = struct.Struct("<II")


def message_class(descriptor):
    if hasattr(message_factory, "GetMessageClass"):
        return message_factory.GetMessageClass(descriptor)
    # Debian 12's protobuf is older than that function.
    return message_factory.MessageFactory(descriptor.file.pool).GetPrototype(descriptor)


class Schema:
    """Turns frames into dicts and back, by a descriptor set that protoc wrote."""

    def __init__(self, path):
        self._pool = descriptor_pool.DescriptorPool()
        for file in descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file:
            self._pool.Add(file)

    def _new(self, name):
        return message_class(self._pool.FindMessageTypeByName(f"muster.v1.{name}"))()

    def decode(self, payload, name="Frame"):
        message = self._new(name)
        message.ParseFromString(payload)
        return json_format.MessageToDict(message, preserving_proto_field_name=True)

    def encode(self, fields, name="Frame"):
        return json_format.ParseDict(fields, self._new(name)).SerializeToString()


class Connection:
    """Frames over a socket. Creating one sends the preamble."""

    def __init__(self, connected):
        self.socket = connected
        self._greeted = False
        self._files = []
        connected.sendall(PREAMBLE)

    def fileno(self):
        return self.socket.fileno()

    def send(self, stream, payload, files=()):
        socket.send_fds(self.socket, [HEADER.pack(len(payload), stream) + payload], files)

    def receive(self):
        """Returns (stream, payload, descriptors), or raises EOFError."""
        if not self._greeted:
            magic, newest, oldest = struct.unpack("<4sHH8x", self._read(len(PREAMBLE)))
            assert magic == b"MSTR"
            assert oldest <= 1 <= newest
            self._greeted = True
        length, stream = HEADER.unpack(self._read(HEADER.size))
        payload = self._read(length)
        files, self._files = self._files, []
        return stream, payload, files

    def close(self):
        self.socket.close()
        for file in self._files:
            os.close(file)

    def _read(self, count):
        data = b""
        while len(data) < count:
            chunk, files, _, _ = socket.recv_fds(self.socket, count - len(data), 1)
            if not chunk:
                raise EOFError
            data += chunk
            self._files += files
        return data
