"""Trains the digit reader, and writes model.onnx and the sample lines into data/.

The digits are the UCI "Optical Recognition of Handwritten Digits" set (E. Alpaydin and C. Kaynak,
1998, CC BY 4.0) as scikit-learn ships it. A fifth of them is held out, and only those make up the
sample lines. Run it with the Python of `third_party/setup.sh python`; it takes a few minutes.
Given a safetensors file of the reader's weights, it only writes model.onnx beside that.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn import functional

DATA = Path(__file__).parent / "data"
HEIGHT, WINDOW, HOP, MARGIN = 8, 32, 16, 8  # In pixels, as in model.c.
PIXELS_PER_FRAME = 2
BLANK = 10
STEPS, BATCH, SAMPLE_LINES = 3000, 32, 200


class Layer(nn.Module):
    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.conv = convolution
        self.norm = nn.BatchNorm2d(convolution.out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.norm(self.conv(x)))


class Reader(nn.Module):
    """Scores overlapping windows of a line apart, and adds the scores where they overlap."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Layer(nn.Conv2d(1, 24, 3, padding=1, bias=False)),
            Layer(nn.Conv2d(24, 48, 3, stride=2, padding=1, bias=False)),
            Layer(nn.Conv2d(48, 96, (4, 5), padding=(0, 2), bias=False)),
        )
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Conv2d(96, BLANK + 1, 1)

    def forward(self, lines: Tensor) -> Tensor:
        """Takes [N, HEIGHT, width] and gives scores [frames, N, classes]."""
        count, _, width = lines.shape
        windows = functional.unfold(lines[:, None], (HEIGHT, WINDOW), stride=(HEIGHT, HOP))
        crops = windows.mT.reshape(-1, 1, HEIGHT, WINDOW)
        scores = self.head(self.dropout(self.layers(crops)))
        joined = functional.fold(
            scores.reshape(count, windows.shape[-1], -1).mT,
            (1, width // PIXELS_PER_FRAME),
            (1, WINDOW // PIXELS_PER_FRAME),
            stride=(1, HOP // PIXELS_PER_FRAME),
        )
        return joined[:, :, 0].permute(2, 0, 1)


def distort(digits: Tensor) -> Tensor:
    """Shears, scales, shifts and thickens each digit a little."""
    count = len(digits)
    spread = torch.tensor([[0.15, 0.2, 0.12], [0.1, 0.1, 0.1]])
    warp = torch.eye(2, 3) + (torch.rand(count, 2, 3) * 2 - 1) * spread
    grid = functional.affine_grid(warp, [count, 1, HEIGHT, HEIGHT], align_corners=False)
    warped = functional.grid_sample(digits[:, None], grid, "bicubic", align_corners=False)[:, 0]
    warped = torch.where(torch.rand(count, 1, 1) < 0.8, warped.clamp(0, 1), digits)
    return warped ** (torch.randn(count, 1, 1) * 0.25).exp()


def write_line(digits: Tensor, widest_gap: int) -> Tensor:
    gaps = torch.randint(widest_gap + 1, [len(digits)]).tolist()
    return torch.cat([functional.pad(d, (0, gap)) for d, gap in zip(digits, gaps, strict=True)], 1)


def stack_lines(lines: list[Tensor]) -> Tensor:
    """Adds margins, up to a width that whole windows cover."""
    width = -(-(max(line.shape[1] for line in lines) + 2 * MARGIN) // HOP) * HOP
    return torch.stack([functional.pad(x, (MARGIN, width - MARGIN - x.shape[1])) for x in lines])


def train(digits: Tensor, labels: Tensor) -> Reader:
    model = Reader()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=STEPS)
    for step in range(STEPS):
        length = int(torch.randint(3, 7, ()))
        picks = torch.randint(len(digits), (BATCH, length))
        glyphs = distort(digits[picks.flatten()]).reshape(BATCH, length, HEIGHT, HEIGHT)
        lines = [write_line(row, int(torch.randint(7, ()))) for row in glyphs]
        log_probs = model(stack_lines(lines)).log_softmax(-1)
        frames, lengths = torch.full([BATCH], len(log_probs)), torch.full([BATCH], length)
        loss = functional.ctc_loss(log_probs, labels[picks], frames, lengths, blank=BLANK)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
        if step % 250 == 0:
            print(f"step {step}: loss {loss.item():.4f}", flush=True)
    return model.eval()


def write_samples(digits: Tensor, labels: Tensor) -> None:
    """Each line is a tensor named by its right reading. The first is also saved as a picture."""
    lines: dict[str, Tensor] = {}
    while len(lines) < SAMPLE_LINES:
        picks = torch.randint(len(digits), [int(torch.randint(4, 13, ()))])
        text = "".join(str(label) for label in labels[picks].tolist())
        lines[text] = (write_line(digits[picks], 3) * 255).round().to(torch.uint8)
    save_file(lines, DATA / "lines.safetensors")
    text, line = next(iter(lines.items()))
    paper = 255 - np.pad(line.numpy(), 2).repeat(6, 0).repeat(6, 1)
    Image.fromarray(paper).save(DATA / "line.png")
    print(f"line.png reads {text}")


def export(model: Reader, folder: Path) -> None:
    program = torch.onnx.export(
        model.eval(),
        (torch.zeros(2, HEIGHT, 4 * HOP),),
        input_names=["lines"],
        output_names=["scores"],
        dynamic_shapes=({0: "batch", 2: "width"},),
    )
    assert program
    for node in program.model.graph:
        node.metadata_props.clear()  # They hold the paths of the exporting machine.
    program.save(folder / "model.onnx", external_data=False)


def convert(weights: Path) -> None:
    model = Reader()
    model.load_state_dict(load_file(weights))
    export(model, weights.parent)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    source = load_digits()
    order = torch.randperm(len(source.target))
    digits = torch.tensor(source.images, dtype=torch.float32)[order] / 16
    labels = torch.tensor(source.target)[order]
    held_out = len(digits) // 5
    write_samples(digits[:held_out], labels[:held_out])
    export(train(digits[held_out:], labels[held_out:]), DATA)


if __name__ == "__main__":
    convert(Path(sys.argv[1])) if sys.argv[1:] else main()
