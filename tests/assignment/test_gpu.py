"""The GPU path. The Sinkhorn cases themselves are in test_sinkhorn.py, under the `path` fixture."""

import os
import sys

import pytest
import torch
from torch.testing import assert_close

from deepperm import linear_assignment
from deepperm.assignment import GFB, IPFP, ISA, Hungarian, PartProblem
from deepperm.nn import SinkhornLoss
from tests.commands import TINY_DIGITS, TINY_JIGSAW, TINY_PARTS, command, metrics_of, process

COMPILE = """
import itertools, triton
from triton.backends.compiler import GPUTarget
from deepperm.assignment.gpu import fused_kernel

variants = [(16, 0, 0, 0), (16, 0, 0, 1), (128, 1, 1, 1)]
for capability, (side, weighted, log, backward) in itertools.product((80, 90), variants):
    names = fused_kernel.arg_names
    signature = dict(zip(names, ["*fp32"] * 6 + ["i32", "i32", "fp32"] + ["constexpr"] * 6))
    constants = dict(zip(names[9:], (20, side, side, weighted, log, backward)))
    source = triton.compiler.ASTSource(fused_kernel, signature, constants)
    built = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": max(side // 8, 1)})
    print(capability, f"sm_{capability}" in built.asm["ptx"] and len(built.asm["cubin"]) > 0)
"""


@pytest.mark.slow
def test_the_kernel_compiles_for_a100_and_h100(tmp_path):
    pytest.importorskip("triton")
    output = process(
        sys.executable, "-c", COMPILE, env=os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    )
    assert output.count("80 True") == output.count("90 True") == 3


def test_a_training_loss_never_reads_a_value():
    # Meta tensors have no values, so anything that would wait for a GPU raises.
    scores = torch.empty(4, 5, 5, device="meta", requires_grad=True)
    SinkhornLoss(noise=1.0)(scores, torch.empty(4, 5, device="meta")).backward()
    assert scores.grad.shape == scores.shape


@pytest.mark.gpu
def test_assignment_stays_on_the_card():
    scores = torch.randn(3, 4, 6)
    assert_close(linear_assignment(scores.cuda()), linear_assignment(scores).cuda())


@pytest.mark.gpu
@pytest.mark.parametrize("solver", [Hungarian(), IPFP(), ISA(), GFB()], ids=repr)
def test_solvers_agree_with_the_cpu(solver):
    tensors = torch.randn(4, 20, 8).double(), torch.randn(8).double(), torch.rand(4, 3, 20).double().softmax(2)
    here, there = (
        solver(PartProblem(z.to(d), mean.to(d)), start.to(d)).matching
        for z, mean, start in [tensors]
        for d in ("cpu", "cuda")
    )
    assert_close(there.cpu(), here)


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [TINY_DIGITS, TINY_JIGSAW, TINY_PARTS], ids=["ranking", "jigsaw", "parts"])
def test_each_job_runs_on_the_card(settings, tmp_path):
    command("train", *settings, "trainer=gpu", "trainer.precision=auto", f"output={tmp_path / 'gpu'}")
    command("evaluate", f"checkpoint={tmp_path / 'gpu/model.ckpt'}", "trainer=cpu", f"output={tmp_path / 'cpu'}")
    on_cpu = metrics_of(tmp_path / "cpu")
    assert {key: metrics_of(tmp_path / "gpu")[key] for key in on_cpu} == pytest.approx(on_cpu, abs=0.05)
