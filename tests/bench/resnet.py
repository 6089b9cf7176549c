"""Times examples/resnet beside torchvision, eager and as a graph, with shared random weights."""

import ctypes
import tempfile
from contextlib import ExitStack
from pathlib import Path

import report
import torch
import torchvision
from safetensors.torch import save_file
from timing import median_us

import tenon

PRECISIONS = {"float32": 0, "TF32": 2}
REPEATS = 21


def time_tenon(folder: str, precision: int, images: torch.Tensor, expected: torch.Tensor) -> float:
    example = ctypes.CDLL(str(Path(__file__).parent / "libresnet.so"))
    logits = torch.empty_like(expected)
    with ExitStack() as cleanup:
        request, model = cleanup.enter_context(tenon.request(images.device)), ctypes.c_void_p()
        tenon.check(example.load_resnet(request, folder.encode(), precision, ctypes.byref(model)))
        cleanup.callback(example.destroy_resnet, model)
        tensors = [tenon.from_torch(tensor, cleanup) for tensor in (images, logits)]
        time = median_us(lambda: tenon.check(example.run_resnet(request, model, *tensors)), REPEATS)
    torch.testing.assert_close(logits, expected, rtol=0, atol=5e-2 if precision else 1e-3)
    return time


def measure(model: torch.nn.Module, folder: str, precision: str, batch: int) -> list[str]:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "TF32"
    images = torch.randn(batch, 3, 224, 224, device="cuda")
    eager = median_us(lambda: model(images), REPEATS)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        expected = model(images)
    replayed = median_us(graph.replay, REPEATS)
    ours = time_tenon(folder, PRECISIONS[precision], images, expected)
    times = [f"{time:.0f}" for time in (ours, eager, replayed)]
    return [precision, str(batch), *times, f"{replayed / ours:.2f}x"]


def main() -> None:
    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet18().eval().requires_grad_(False)
    with tempfile.TemporaryDirectory() as folder:
        save_file(model.state_dict(), f"{folder}/model.safetensors")
        model.cuda()
        lines = [measure(model, folder, kind, batch) for kind in PRECISIONS for batch in (1, 32)]
    header = ["Precision", "Batch", "Tenon µs", "PyTorch eager", "PyTorch graph", "Over the graph"]
    print(report.markdown(header, lines))


if __name__ == "__main__":
    main()
