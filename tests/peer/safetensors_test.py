"""Files written by the safetensors package itself."""

from ctypes import byref, c_void_p

import pytest
import torch
from safetensors.torch import save_file

import tenon

NAMES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64"


def load(path, names, device):
    library, weights, found, loaded = tenon.library(), c_void_p(), c_void_p(), {}
    with tenon.request(torch.device(device)) as request:
        tenon.check(library.tenon_weights_load(request, bytes(path), byref(weights)))
    for name in names:
        tenon.check(library.tenon_weights_find(weights, name.encode(), byref(found)))
        loaded[name] = tenon.to_torch(found).cpu()
    library.tenon_weights_destroy(weights)
    return loaded


def test_every_dtype_and_odd_shape_loads(tmp_path, device):
    saved = {name: torch.randint(99, (3, 5)).to(getattr(torch, name)) for name in NAMES.split()}
    saved |= {"标量": torch.tensor(2.5), 'empty "one"': torch.ones(2, 0), "": torch.randn(3 << 20)}
    save_file(saved, tmp_path / "w.safetensors", metadata={"format": "pt"})
    loaded = load(tmp_path / "w.safetensors", saved, device)
    torch.testing.assert_close(loaded, saved, rtol=0, atol=0)


def test_a_dtype_that_tenon_lacks_is_named(tmp_path, device):
    save_file({"w": torch.ones(2).to(torch.float8_e5m2)}, tmp_path / "w.safetensors")
    with pytest.raises(tenon.Error, match="tensor 'w': Tenon has no dtype F8_E5M2"):
        load(tmp_path / "w.safetensors", ["w"], device)
