"""MFFLNet and BCFS-Net in stock PyTorch layers. Their keys are those of `mffl export --format pytorch`."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def named(**modules: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(modules))


class MFFL(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        narrow = 2 * width // 3
        self.ms_conv = nn.ModuleList(
            nn.Sequential(
                nn.BatchNorm3d(width),
                nn.Conv3d(width, narrow, 1),
                nn.Conv3d(narrow, narrow, (k, 1, 1), padding=(k // 2, 0, 0), groups=narrow),
                nn.Conv3d(narrow, width, 1),
            )
            for k in (3, 5, 7)
        )
        self.spatial_att = nn.Sequential(nn.Conv3d(width, 1, 7, padding=3), nn.Sigmoid())
        squeeze, excite = nn.Conv3d(width, width // 8, 1), nn.Conv3d(width // 8, width, 1)
        self.channel_att = nn.Sequential(nn.AdaptiveAvgPool3d(1), squeeze, nn.ReLU(), excite, nn.Sigmoid())
        self.residual_conv = nn.Conv3d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        fused = torch.stack([branch(x) for branch in self.ms_conv]).amax(0)
        fused = fused * self.spatial_att(fused)
        return fused * self.channel_att(fused) + self.residual_conv(x)


class QuickGELU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(1.702 * x)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, mffl: bool) -> None:
        super().__init__()
        self.mffl = MFFL(width) if mffl else None
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.MultiheadAttention(width, heads)
        self.mlp = named(c_fc=nn.Linear(width, 4 * width), gelu=QuickGELU(), c_proj=nn.Linear(4 * width, width))

    def forward(self, x: Tensor, grid: tuple[int, int, int]) -> Tensor:
        """x is [B * T, L, C], and grid is (T, H, W)."""
        if self.mffl is not None:
            # A channels-last view, with no copy.
            change = self.mffl(x[:, 1:].reshape(-1, *grid, x.shape[-1]).permute(0, 4, 1, 2, 3))
            x = torch.cat([x[:, :1], x[:, 1:] + change.permute(0, 2, 3, 4, 1).reshape(len(x), -1, x.shape[-1])], 1)
        qkv = F.linear(self.ln_1(x), self.attn.in_proj_weight, self.attn.in_proj_bias)
        q, k, v = qkv.unflatten(-1, (3, self.attn.num_heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.attn.out_proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.mlp(self.ln_2(x))


class Backbone(nn.Module):
    def __init__(self, size: int, width: int, depth: int, heads: int, patch: int, mffl_blocks: tuple[int, ...]) -> None:
        super().__init__()
        self.conv1 = nn.Conv3d(3, width, (1, patch, patch), (1, patch, patch), bias=False)
        self.class_embedding = nn.Parameter(torch.zeros(width))
        self.positional_embedding = nn.Parameter(torch.zeros(1 + (size // patch) ** 2, width))
        self.ln_pre = nn.LayerNorm(width)
        blocks = nn.ModuleList(Block(width, heads, i in mffl_blocks) for i in range(depth))
        self.transformer = nn.ModuleDict({"resblocks": blocks, "norm": nn.LayerNorm(width)})

    def forward(self, clips: Tensor) -> Tensor:
        x = self.conv1(((clips - 114.75) / 57.375).to(self.conv1.weight.dtype).permute(0, 4, 1, 2, 3))
        batch, width, frames, rows, columns = x.shape
        x = x.permute(0, 2, 3, 4, 1).reshape(batch * frames, -1, width)
        x = self.ln_pre(torch.cat([self.class_embedding.expand(len(x), 1, -1), x], 1) + self.positional_embedding)
        for block in self.transformer["resblocks"].children():
            x = block(x, (frames, rows, columns))
        return self.transformer["norm"](x[:, 0].view(batch, frames, width).mean(1))


def conv_norm(inputs: int, outputs: int, size: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return named(conv=conv, norm=nn.BatchNorm2d(outputs), relu=nn.ReLU())


class DFM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.plain, self.dilated = nn.Conv2d(3, 64, 5, 2, 2), nn.Conv2d(3, 64, 5, 2, 4, dilation=2)
        self.norm = nn.BatchNorm2d(128)

    def forward(self, x: Tensor) -> Tensor:
        x = self.plain(x) + self.dilated(x)
        return F.relu(self.norm(torch.cat([x, -x], 1)))


class Gate(nn.Module):
    def __init__(self, pooled_axis: int) -> None:
        super().__init__()
        self.pooled_axis, self.dense, self.norm = (
            pooled_axis,
            nn.Linear(128, 128, bias=False),
            nn.BatchNorm2d(128),
        )

    def forward(self, x: Tensor) -> Tensor:
        lines = self.dense(x.mean(self.pooled_axis, keepdim=True).permute(0, 2, 3, 1))
        return torch.sigmoid(self.norm(lines.permute(0, 3, 1, 2)))


class WSM(nn.ModuleDict):
    def __init__(self, threshold: float) -> None:
        super().__init__({"branch_2": conv_norm(128, 128, 1)})
        self.threshold = threshold
        for k in (5, 3):
            self.update({f"narrow_{k}": conv_norm(128, 64, 1), f"branch_{k}": conv_norm(64, 128, k)})
        for k in (5, 3, 2):
            self.update({f"rows_{k}": Gate(3), f"columns_{k}": Gate(2)})

    def forward(self, x: Tensor) -> Tensor:
        f = {k: self[f"branch_{k}"](self[f"narrow_{k}"](x)) for k in (5, 3)}
        # x follows a ReLU, so zeros pad as well as minus infinity.
        f[2] = self["branch_2"](F.max_pool2d(F.pad(x, (0, 1, 0, 1)), 2, 1))
        rows, columns = ({k: self[f"{side}_{k}"](f[k]) for k in f} for side in ("rows", "columns"))
        weighted = {k: f[k] * (rows[k] + columns[k]) for k in f}
        selected = []
        for a, b in ((5, 3), (3, 2), (5, 2)):
            near = (rows[a] - rows[b]) ** 2 + (columns[a] - columns[b]) ** 2 < self.threshold**2
            selected.append(near * (weighted[a] + weighted[b]) / 2)
        return torch.cat(selected, 1)


class BCFSNet(nn.Module):
    def __init__(self, size: int, num_classes: int, threshold: float) -> None:
        super().__init__()
        self.dfm, self.wsm = DFM(), WSM(threshold)
        self.reduce_3, self.reduce_1 = conv_norm(384, 112, 3), conv_norm(112, 16, 1)
        self.hidden = nn.Linear(16 * (size // 8) ** 2, 512)
        self.cls_head = named(dropout=nn.Dropout(0.5), fc_cls=nn.Linear(512, num_classes))

    def forward(self, clips: Tensor) -> Tensor:
        x = (clips[:, 0] / 255).to(self.hidden.weight.dtype).permute(0, 3, 1, 2)
        x = self.reduce_1(self.reduce_3(F.max_pool2d(self.wsm(F.max_pool2d(self.dfm(x), 2)), 2)))
        return self.cls_head(F.relu(self.hidden(x.permute(0, 2, 3, 1).flatten(1))))
