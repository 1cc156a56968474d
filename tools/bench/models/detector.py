"""A one-stage detector without anchors, at the sizes of YOLOv8n."""

from typing import Any

import torch
from torch import Tensor, nn

CLASSES = 80
# Each side of a box is a distribution over this many distances.
BINS = 16
STRIDES = 8, 16, 32


def _layer(inputs: int, width: int, kernel: int = 1, stride: int = 1) -> Any:
    convolution = nn.Conv2d(inputs, width, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), nn.SiLU())


class _Stage(nn.Module):  # type: ignore[misc]
    """Splits the channels, passes one half through some blocks, and joins every step's result."""

    def __init__(self, inputs: int, width: int, blocks: int = 1, residual: bool = False) -> None:
        super().__init__()
        self.half_width, self.residual = width // 2, residual
        half = self.half_width
        self.enter, self.leave = _layer(inputs, width), _layer((2 + blocks) * half, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(_layer(half, half, 3), _layer(half, half, 3)) for _ in range(blocks)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).split(self.half_width, 1))
        for block in self.blocks:
            y = block(parts[-1])
            parts.append(parts[-1] + y if self.residual else y)
        return self.leave(torch.cat(parts, 1))


class _PoolPyramid(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter, self.leave = _layer(width, width // 2), _layer(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.enter(x)]
        for _ in range(3):
            parts.append(nn.functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.leave(torch.cat(parts, 1))


def _branch(inputs: int, width: int) -> Any:
    return nn.Sequential(
        _layer(inputs, width, 3), _layer(width, width, 3), nn.Conv2d(width, width, 1)
    )


def _join_upsampled(coarse: Tensor, fine: Tensor) -> Tensor:
    return torch.cat([nn.functional.interpolate(coarse, scale_factor=2.0), fine], 1)


class Detector(nn.Module):  # type: ignore[misc]
    """Gives a box's centre and size, and each class's score, for each cell of three grids."""

    def __init__(self, side: int) -> None:
        super().__init__()

        def level(width: int, blocks: int) -> list[Any]:
            return [_layer(width // 2, width, 3, 2), _Stage(width, width, blocks, residual=True)]

        self.fine = nn.Sequential(_layer(3, 16, 3, 2), *level(32, 1), *level(64, 2))
        self.middle = nn.Sequential(*level(128, 2))
        self.coarse = nn.Sequential(*level(256, 1), _PoolPyramid(256))
        self.up = nn.ModuleList([_Stage(384, 128), _Stage(192, 64)])
        self.shrink = nn.ModuleList(_layer(width, width, 3, 2) for width in (64, 128))
        self.down = nn.ModuleList([_Stage(192, 128), _Stage(384, 256)])
        self.boxes = nn.ModuleList(_branch(width, 4 * BINS) for width in (64, 128, 256))
        self.scores = nn.ModuleList(_branch(width, CLASSES) for width in (64, 128, 256))

        self.expectation = nn.Conv2d(BINS, 1, 1, bias=False)
        self.expectation.weight.data = torch.arange(float(BINS)).view(1, BINS, 1, 1)
        axes = [torch.arange(side // stride) + 0.5 for stride in STRIDES]
        self.centres = torch.cat([torch.cartesian_prod(axis, axis).flip(1) for axis in axes]).T
        self.strides = torch.cat([torch.full([(side // n) ** 2], float(n)) for n in STRIDES])

    def forward(self, pixel_values: Tensor) -> tuple[Tensor]:
        fine = self.fine(pixel_values)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.up[0](_join_upsampled(coarse, middle))
        maps = [self.up[1](_join_upsampled(middle, fine))]
        for shrink, stage, other in zip(self.shrink, self.down, (middle, coarse), strict=True):
            maps.append(stage(torch.cat([shrink(maps[-1]), other], 1)))
        heads = zip(self.boxes, self.scores, maps, strict=True)
        cells = [torch.cat([box(x), score(x)], 1).flatten(2) for box, score, x in heads]
        sides, scores = torch.cat(cells, 2).split([4 * BINS, CLASSES], 1)
        return (torch.cat([self._decode(sides), scores.sigmoid()], 1),)

    def _decode(self, sides: Tensor) -> Tensor:
        cells = len(self.strides)
        chances = sides.view(-1, 4, BINS, cells).transpose(1, 2).softmax(1)
        before, after = self.expectation(chances).view(-1, 4, cells).split(2, 1)
        first, last = self.centres - before, self.centres + after
        return torch.cat([(first + last) / 2, last - first], 1) * self.strides
