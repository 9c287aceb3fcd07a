"""Trains tiny models with Lightning and with Hugging Face's Trainer: `trainers.py DIR`."""

import os
import sys

import lightning
import torch
import transformers
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from parts import batch, network
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments


def report(loss):
    sys.stdout.write(f"loss on {os.environ['RANK']}: {loss}\n")
    sys.stdout.flush()


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = network(batch_norm=True)

    def training_step(self, inputs):
        loss = self.network(inputs).square().mean()
        self.log("loss", loss, sync_dist=True)
        report(loss.item())
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def with_lightning(folder):
    lightning.Trainer(
        accelerator="cpu",
        devices=int(os.environ["WORLD_SIZE"]),
        strategy="ddp",
        plugins=[TorchElasticEnvironment()],
        max_epochs=2,
        default_root_dir=folder,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(Model(), torch.utils.data.DataLoader(batch(), 2))


def with_transformers(folder):
    transformers.set_seed(0)
    config = GPT2Config(
        vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
    )
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (16, 8))]
    arguments = TrainingArguments(
        folder,
        use_cpu=True,
        ddp_backend="gloo",
        max_steps=4,
        per_device_train_batch_size=2,
        eval_strategy="steps",
        eval_steps=2,
        save_steps=2,
        report_to=[],
        disable_tqdm=True,
    )
    model = GPT2LMHeadModel(config)
    trainer = Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
    report(trainer.train().training_loss)


def main(rank, folder):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", GROUP_RANK="0")
    with_lightning(folder)
    with_transformers(folder)
    torch.distributed.destroy_process_group()


# Forked, since these libraries take long to import.
torch.multiprocessing.start_processes(main, (sys.argv[1],), nprocs=2, start_method="fork")
