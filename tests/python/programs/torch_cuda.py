"""Calls on CUDA tensors. Without a GPU the tensors only claim to be on one, and their memory is the
stand-in driver's, which the host cannot touch."""

import ctypes
from types import SimpleNamespace

import torch
import torch.distributed as dist

import muster

DEVICE = torch.device("cuda", 0)
COUNT = 1_500_000


class StandIn:
    class Tensor(torch.Tensor):
        is_cpu, is_cuda, device = False, True, DEVICE

    def __init__(self):
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.driver.cuCtxPushCurrent_v2(self.make("cuDevicePrimaryCtxRetain", 0))
        self.stream, self.reader = self.make("cuStreamCreate", 1), self.make("cuStreamCreate", 1)
        torch.cuda.current_stream = lambda _: SimpleNamespace(cuda_stream=self.stream.value)

    def make(self, function, *arguments):
        made = ctypes.c_void_p()
        assert getattr(self.driver, function)(ctypes.byref(made), *arguments) == 0
        return made

    def allocate(self, function, like, *flags):
        address = self.make(function, ctypes.c_size_t(like.nbytes), *flags).value
        return torch.frombuffer(
            (ctypes.c_char * like.nbytes).from_address(address), dtype=like.dtype
        )

    def copy(self, target, source, stream):
        ends = [ctypes.c_void_p(each.data_ptr()) for each in (target, source)]
        self.driver.cuMemcpyAsync(*ends, ctypes.c_size_t(source.nbytes), stream)

    def upload(self, values):
        tensor = self.allocate("cuMemAlloc_v2", values).as_subclass(self.Tensor)
        self.copy(tensor, self.allocate("cuMemHostAlloc", values, 0).copy_(values), self.stream)
        return tensor

    def download(self, tensor):
        pinned = self.allocate("cuMemHostAlloc", tensor, 0)
        self.copy(pinned, tensor, self.reader)
        self.driver.cuStreamSynchronize(self.reader)
        return pinned


real = torch.cuda.is_available()
gpu = (
    SimpleNamespace(upload=lambda t: t.to(DEVICE), download=torch.Tensor.cpu) if real else StandIn()
)
dist.init_process_group("muster")
rank, size = dist.get_rank(), dist.get_world_size()
# Called directly, since PyTorch's dispatcher knows where a tensor really is.
backend = muster.torch._group.Group.default
ramp = torch.arange(COUNT)


def check_the_backend():
    values = gpu.upload(ramp + rank)
    backend.allreduce([values]).wait()
    assert torch.equal(gpu.download(values), size * ramp + sum(range(size)))
    everyone = gpu.upload(torch.zeros(size, dtype=torch.int64))
    backend.all_gather_single(everyone, gpu.upload(torch.tensor([rank]))).wait()
    assert gpu.download(everyone).tolist() == list(range(size))
    receive = backend.recv([values], (rank - 1) % size, 3)
    backend.send([gpu.upload(ramp * rank)], (rank + 1) % size, 3).wait()
    receive.wait()
    assert torch.equal(gpu.download(values), ramp * ((rank - 1) % size))


def check_the_communicator_beside_a_rank_on_the_host():
    values = gpu.upload(ramp) if rank else ramp.clone()
    backend.communicator.all_reduce(values)
    assert torch.equal(gpu.download(values) if rank else values, size * ramp)


def check_that_one_call_has_one_device():
    on_host, on_gpu = torch.zeros(size), gpu.upload(torch.zeros(1))
    for call in (
        lambda: backend.all_gather_single(on_host, on_gpu),
        lambda: backend.communicator.all_gather(on_gpu, out=on_host),
    ):
        try:
            call()
        except muster.ArgumentError as error:
            assert "cuda:0" in str(error) and "cpu" in str(error)
        else:
            raise AssertionError("the call was made")


def check_what_needs_real_kernels():
    if not real:
        return
    strided = torch.ones(8, device=DEVICE)
    dist.all_reduce(strided[::2])
    assert strided.tolist() == [size, 1] * 4
    with torch.cuda.stream(torch.cuda.Stream()):
        future = dist.all_reduce(torch.ones(COUNT, device=DEVICE), async_op=True).get_future()
        assert future.then(lambda done: done.value()[0] * 2).wait().eq(2 * size).all()
    sparse = torch.eye(2, device=DEVICE).to_sparse()
    dist.all_reduce(sparse)
    assert sparse.to_dense().tolist() == [[size, 0], [0, size]]


for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
        print(f"{name}\n", end="", flush=True)
dist.destroy_process_group()
