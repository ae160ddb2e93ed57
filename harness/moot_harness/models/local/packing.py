"""Hands a model's projections to oneDNN, with their weights laid out once for it and not in every product.

On AMD's processors torch's own float32 products also leave AVX-512 unused. The two operators are those that
`torch.compile` emits, without its minutes of compiling.
"""

import torch

# Models only call the layers of these names. Some read the weights of others, such as a router's.
_PROJECTIONS = {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}
_USUAL_ROWS = 256


class _Packed(torch.nn.Module):
    def __init__(self, plain: torch.nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = torch.ops.mkldnn._reorder_linear_weight(plain.weight, _USUAL_ROWS), plain.bias

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        product: torch.Tensor = torch.ops.mkldnn._linear_pointwise(rows, self.weight, self.bias, "none", [], "")
        return product


def pack(model: torch.nn.Module) -> None:
    for parent in model.modules():
        for name, layer in [*parent.named_children()]:
            if name in _PROJECTIONS and type(layer) is torch.nn.Linear:
                setattr(parent, name, _Packed(layer))
