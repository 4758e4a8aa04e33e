"""A host index goes to a GPU through pinned memory of its own. The GPU here is a pretence."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from gradkit._triton.group_ends import ends_on_device
from gradkit.torch._group_idx import beside

GPU = torch.device("cuda", 0)


class SeemsOnGpu(torch.Tensor):
    is_cpu, is_cuda, device = False, True, GPU


class Copies(TorchFunctionMode):
    """Notes for each copy to the GPU whether it is from pinned memory and does not block."""

    def __init__(self):
        super().__init__()
        self.pinned, self.asynchronous = [], []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function is torch.Tensor.to and args[1] == GPU:
            from_pinned = any(args[0] is tensor for tensor in self.pinned)
            self.asynchronous.append(from_pinned and kwargs.get("non_blocking", False))
            return args[0]
        pin = kwargs.pop("pin_memory", False)
        result = function(*args, **kwargs)
        if pin:
            self.pinned.append(result)
        return result


ENTRANCES = {
    "gradkit.torch": lambda rows, index: beside(rows, index, False, False),
    "top level": lambda rows, index: ends_on_device(
        "grouped_bias_add_grad", np.asarray(index), rows, 2, False, False
    ),
}


@pytest.fixture(params=ENTRANCES)
def send(request, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    rows = torch.ones(5, 3).as_subclass(SeemsOnGpu)
    return lambda index: ENTRANCES[request.param](rows, index)


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor])
def test_the_copy_neither_blocks_nor_reads_the_callers_memory_later(send, convert):
    index = convert([2, 5])
    with Copies() as copies:
        sent = send(index)
    index[0] = 4
    assert copies.asynchronous == [True]
    assert sent.tolist() == [2, 5]


def test_a_bad_index_is_refused_before_it_is_copied(send):
    with Copies() as copies, pytest.raises(ValueError, match="group_idx"):
        send([2, 6])
    assert not copies.asynchronous


def test_a_graph_cannot_capture_it(send, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(ValueError, match="group_idx is on the host while a CUDA graph is captured"):
        send([2, 5])
