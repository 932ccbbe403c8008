"""train_step.py WIDTH BATCH: prints the median time of a PyTorch training step on a residual network."""

import statistics
import sys
import time

import torch


def main(width: int, batch_size: int) -> None:
    blocks = [torch.nn.Sequential(torch.nn.Linear(width, width), torch.nn.LayerNorm(width), torch.nn.GELU()) for _ in range(12)]
    model = torch.nn.ModuleList(blocks).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    inputs = torch.randn(batch_size, width, device="cuda")

    durations = []
    for _ in range(60):
        start = time.perf_counter_ns()
        outputs = inputs
        for block in model:
            outputs = outputs + block(outputs)
        outputs.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        durations.append(time.perf_counter_ns() - start)
    print("sample", int(statistics.median(durations[10:])), file=sys.stderr)


main(int(sys.argv[1]), int(sys.argv[2]))
