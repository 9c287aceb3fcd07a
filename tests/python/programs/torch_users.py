"""Three ranks check the parts of PyTorch that are built on a backend. FOLDER is for files."""

import copy
import os
import pickle
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import tensor
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector
from torch_checks import run, same, store

import muster
import muster.testing
import muster.torch


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for batch in batches:
        optimizer.zero_grad()
        (model(batch) - 1).square().mean().backward()
        optimizer.step()
    return parameters_to_vector(model.parameters())


def assert_trains_as_on_gloo(initial, batches, prepare=lambda model: model, **options):
    def on(group):
        model = DistributedDataParallel(copy.deepcopy(initial), process_group=group, **options)
        return train(prepare(model), batches)

    on_muster, on_gloo = on(None), on(dist.new_group(backend="gloo"))
    same(on_muster, on_gloo)
    assert not torch.allclose(on_gloo, parameters_to_vector(initial.parameters()))


def network():
    layers = [torch.nn.Linear(16, 300), torch.nn.BatchNorm1d(300), torch.nn.Linear(300, 4)]
    return torch.nn.Sequential(*layers)


def check_ddp(rank):
    torch.manual_seed(rank)
    for options in ({}, {"find_unused_parameters": True, "gradient_as_bucket_view": True}):
        assert_trains_as_on_gloo(network(), torch.randn(20, 8, 16), bucket_cap_mb=0.005, **options)


def check_zero_copy_tensors_and_ddp_buckets(rank):
    def peers_buffers():
        with open("/proc/self/maps") as maps:
            return sum(" r--s " in line and "muster-buffer" in line for line in maps)

    own = muster.torch.zeros((1000, 500), torch.bfloat16)
    for step in range(2):
        dist.all_reduce(own.fill_(rank + step))
        assert (own == 3 + 3 * step).all()
    with pytest.raises(muster.UsageError, match="CPU backend"):
        muster.torch.zeros(1, torch.int8, dist.new_group(backend="gloo"))
    with pytest.raises(muster.UsageError, match="a member"):
        muster.torch.zeros(1, torch.int8, dist.GroupMember.NON_GROUP_MEMBER)
    with pytest.raises(muster.ArgumentError, match=r"torch\.dtype"):
        muster.torch.zeros(1, "int8")
    torch.manual_seed(rank)
    before = peers_buffers()
    assert before > 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DDP_DISABLE_COMM_MEM", "0")
        assert_trains_as_on_gloo(torch.nn.Linear(700, 700), torch.randn(4, 8, 700))
    # Before 2.14, PyTorch does not ask a backend that is written in Python.
    assert (peers_buffers() > before) == (torch.__version__ >= "2.14")


def check_a_hook_whose_callbacks_start_collectives_and_wait(rank):
    from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook as power

    def hooked(model):
        state = power.PowerSGDState(model.process_group, start_powerSGD_iter=2)
        model.register_comm_hook(state, power.powerSGD_hook)
        return model

    assert_trains_as_on_gloo(network(), torch.randn(8, 8, 16), hooked)


def check_compiled_ddp(rank):
    def compiled(model):
        return torch.compile(model, backend="aot_eager")

    assert_trains_as_on_gloo(network(), torch.randn(4, 8, 16), compiled)
    traced = [code().co_filename for code in torch._dynamo.convert_frame.input_codes.seen if code()]
    assert traced and not [name for name in traced if name.endswith("/muster/torch/_plans.py")]


def check_ddp_with_sparse_gradients(rank):
    assert_trains_as_on_gloo(torch.nn.Embedding(50, 4, sparse=True), torch.randint(50, (4, 8)))


def check_fsdp_with_a_factor_for_its_gradients(rank):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import init_device_mesh

    model = fully_shard(torch.nn.Linear(1, 6), mesh=init_device_mesh("cpu", (3,)))
    divide = getattr(model, "set_gradient_divide_factor", None)
    (divide or model.set_reduce_scatter_divide_factor)(2)
    model(tensor([rank + 1.0])).sum().backward()
    same(model.weight.grad.full_tensor(), [[3]] * 6)


def check_dtensor(rank):
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    mesh, dense = init_device_mesh("cpu", (3,)), torch.arange(36.0).reshape(6, 6)
    left, right = (distribute_tensor(dense, mesh, [Shard(axis)]) for axis in (1, 0))
    same((left @ right).redistribute(mesh, [Shard(0)]).full_tensor(), dense @ dense)
    with pytest.raises(muster.ArgumentError, match="no memory of its own"):
        muster.testing.run(1, lambda comm: comm.all_reduce(left))


def check_a_checkpoint_saved_in_the_background(rank):
    import torch.distributed.checkpoint as checkpoint

    state = {f"rank{rank}": torch.full((3,), float(rank))}
    checkpoint.async_save(state, checkpoint_id=os.environ["FOLDER"]).result()
    neighbour = {f"rank{(rank + 1) % 3}": torch.empty(3)}
    checkpoint.load(neighbour, checkpoint_id=os.environ["FOLDER"])
    same(*neighbour.values(), [(rank + 1) % 3] * 3)


def check_store(rank):
    own = dist.PrefixStore(str(rank), store())
    own.multi_set(["a", "b"], ["1", "2"])
    own.append("a", "0")
    assert (own.add("a", 5), own.multi_get(["a", "b"])) == (15, [b"15", b"2"])
    assert own.compare_set("b", "1", "3") == b"2"
    assert own.check(["a", "b"]) and own.delete_key("a") and not own.check(["a", "b"])
    assert own.num_keys() > 0 and own.has_extended_api()
    own.set("large", b"x" * (7 << 20))
    assert len(own.get("large")) == 7 << 20 and own.delete_key("large")
    with pytest.raises(dist.DistStoreError) as caught:
        own.wait(["a"], timedelta(0))
    copied = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copied, muster.DeadlineError) and isinstance(copied, dist.DistStoreError)


def check_a_clone_of_the_store_has_its_own_timeout(rank):
    if not hasattr(dist.Store, "clone"):
        return
    before, clone = store().timeout, store().clone()
    clone.set_timeout(timedelta(milliseconds=10))
    clone.set("shared", "1")
    assert (store().timeout, store().get("shared")) == (before, b"1")
    with pytest.raises(dist.DistStoreError):
        clone.get("never set")


def check_queues_and_the_list_of_keys(rank):
    direct, _, _ = next(dist.rendezvous("muster://"))
    for item in range(20):
        direct.queue_push("work", f"{rank} {item}")
    taken = [direct.queue_pop("work") for _ in range(20)]
    everyone = [None] * 3
    dist.all_gather_object(everyone, taken)
    assert len({item for each in everyone for item in each}) == 60
    own = [int(item.split()[1]) for item in taken if item.startswith(b"0")]
    assert own == sorted(own) and direct.queue_len("work") == 0
    with pytest.raises(dist.DistStoreError, match="empty"):
        direct.queue_pop("work", block=False)
    direct.set("plain", "")
    assert direct.list_keys() == ["plain"]
    dist.barrier()


def check_init_again_on_each_backend(rank):
    for backend in ("gloo", "cpu:gloo", "cpu:muster", "muster"):
        dist.destroy_process_group()
        dist.init_process_group(backend, init_method="muster://")
        model = DistributedDataParallel(torch.nn.Linear(1, 1))
        model(tensor([float(rank)])).backward()
        same(model.module.weight.grad, [[1]])


def check_a_failure_reaches_ddp(rank):
    model = DistributedDataParallel(torch.nn.Linear(1, 1))
    loss = model(torch.ones(1))
    dist.barrier()
    if rank != 2:
        with pytest.raises(RuntimeError, match="exited.* 2"):
            loss.backward()


run(globals())
