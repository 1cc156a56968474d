"""ATen operators against PyTorch, through both kinds of archive."""

import pytest
import torch
from torch import nn
from torch.nn import functional as f

import quantc

DYNAMIC = ({0: torch.export.Dim.DYNAMIC},)


def in_place(x):
    y = x.clone()
    y += 1
    y[:, 1] = 7
    y[:, :, 1:3] *= x[:, :, :2]
    z = torch.zeros_like(x)
    z[x > 0] = 2
    z[:, torch.tensor([2, 0]), 1] = -1.0
    return y, z.masked_fill_(x < -1, 5).relu_()


def views_in_place(x):
    first, turned, masked = x[:1] * 2, x[0] * 2, x.clone()
    first.squeeze_(0)
    masked[(x[:, 0, 0] > 0).to(torch.uint8)] = x[0, 0]
    return first.softmax(0), turned.t_(), (x * 2).unsqueeze_(1), masked


def writes_through_two_views(x):
    y = x * 2
    row = y[:, 0]
    row[..., 1::2] = y[:, 1, 1::2]
    row[..., :1] = y[:, 2, :1]
    return row + 1, y


def promotion(x):
    small, whole = (x * 9).to(torch.int8), (x * 9).long()
    return (
        *(small + 1, small * 0.5, small + whole, small.abs().to(torch.uint8) + small, whole / 2),
        *(whole // 4, whole % -4, torch.fmod(whole, 4), x // 0.25, (x > 0) * 3, ~whole, ~(x > 0)),
        *(small + torch.tensor(300), (x > 0) + (x > 1), whole.clamp(-2.5, 3), whole**2, 2 - x),
    )


def bags(x):
    table, ids, offsets = x[0].T, (x.flatten() > 0).long() * 2 + 1, torch.tensor([0, 3, 3, 4])
    return (
        *(f.embedding_bag(ids, table, offsets, mode=mode) for mode in ("sum", "mean", "max")),
        f.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=x.flatten()),
        f.embedding_bag(ids.view(3, -1), table, padding_idx=-1),
    )


# Each takes a tensor of shape [batch, 3, 4].
FUNCTIONS = {
    "aliases": lambda x: (x.multiply(x).subtract(1).divide(2).negative().absolute(), x.less(0)),
    "sections": lambda x: x.tensor_split(3, -1),
    "standardized": lambda x: f.batch_norm(x, None, None, x[0, :, 0], training=True),
    "split_at_positions": lambda x: x.tensor_split([1, -1, 9], -1)[:3],
    "in_place": in_place,
    "writes_through_two_views": writes_through_two_views,
    "views_in_place": views_in_place,
    "promotion": promotion,
    "lookalike_overloads": lambda x: (
        *(x / x.std(False), torch.var(x, unbiased=False), x.var(), x.var(1, False, True)),
        *(torch.any(x > 0, dim=()), torch._weight_norm(x[0], torch.ones(3, 1), -2)),
        f.pad(x, (-2, 2), "reflect"),
    ),
    "functions": lambda x: (
        *(
            x.abs().log(),
            x.exp().rsqrt(),
            x.sin() + x.cos(),
            x.erf(),
            x.floor(),
            x.ceil(),
            x.sign(),
        ),
        *(f.gelu(x), f.gelu(x, approximate="tanh"), f.silu(x), f.mish(x), f.elu(x), f.softplus(x)),
        *(f.hardswish(x), f.relu6(x * 5), f.leaky_relu(x), f.glu(x), f.log_softmax(x, 1), x.tanh()),
        *(torch.where(x > 0, x, 0.5), torch.maximum(x, -x), x.abs() ** 1.7, x.sqrt().isnan()),
        *((x * 1e-9).expm1() * 1e9, x.expm1(), (x * 1e-9).log1p() * 1e9, (x * 1e37).abs().log1p()),
    ),
    "movements": lambda x: (
        *(x.flatten(1), x.unflatten(2, (2, -1)), x.permute(2, 0, 1).reshape(-1, 3), x.mT, x[:, -1]),
        *(x[:, 1:, ::2], x.unsqueeze(1).expand(-1, 2, -1, -1), x.repeat(2, 1, 1, 2), x.flip(1, 2)),
        *(*x.chunk(3, 2), *x.split([1, 2], 1), *x.unbind(1), torch.stack([x, -x], 2), x.triu(1)),
        *(f.pad(x, (1, -1, 0, 2), value=3), f.pad(x, (2, 1), "reflect"), x.unfold(2, 2, 1)),
        *(x.repeat_interleave(2, 1), x.narrow(2, -3, 2), torch.cat([x, x[:, :1]], 1)),
    ),
    "shuffles": lambda x: (
        *(
            x.roll((1, -5), (0, 2)),
            x.roll(7),
            x.roll(x.size(0), 1),
            f.pixel_shuffle(x.mT[..., None], 2),
        ),
        *(f.pixel_unshuffle(x[:, None, :2], 2), f.channel_shuffle(x.mT, 2), f.threshold(x, 0.2, 3)),
        *torch.meshgrid(x[:, 0, 0], x[0, 0], indexing="xy"),
    ),
    "bags": bags,
    "indexing": lambda x: (
        *(
            x[:, torch.tensor([[2, 0]]), torch.tensor([[1], [-1]])],
            x.index_select(2, torch.tensor([3])),
        ),
        *(x[torch.tensor([0, 0]), :, torch.tensor([1, 2])], x.gather(2, (x > 0).long())),
        x.scatter_add(1, (x > 0).long()[:, :2], x),
    ),
    "reductions": lambda x: (
        *(
            x.sum(),
            x.mean((0, 2)),
            x.amax(1, True),
            *x.min(2),
            x.argmax(1),
            *x.topk(2),
            x.cumsum(1),
            x.prod(2),
        ),
        *((x > 0).sum(1), (x > 1).any(2), (x > -1).all(1), x.var(2), f.normalize(x, dim=2)),
        *(x.diff(), x.diff(2, 1, x[:, :1], (x > 0).long()), (x > 0).diff(dim=1), x.diff(9)),
    ),
    "sources": lambda x: (
        *(
            torch.arange(x.size(0)),
            torch.arange(1, 9, 3),
            torch.arange(0.5, 2, 0.25),
            x.new_ones(2),
        ),
        *(torch.full((x.size(0), 2), 7), torch.zeros(x.size(0) * 2), x / x.size(0) ** 0.5),
    ),
    "layers": lambda x: (
        *(x @ x.mT, torch.einsum("bij,bkj->ik", x, x), torch.addmm(x[0, 0], x[0].T, x[0], beta=2)),
        f.scaled_dot_product_attention(x, x, x, is_causal=True),
        f.scaled_dot_product_attention(x, x, x, x[:, :, :3] > 0.5, scale=0.3),
        *(f.layer_norm(x, (3, 4)), f.group_norm(x.reshape(-1, 4, 3), 2), f.instance_norm(x)),
        *(
            f.conv1d(x, x[:1, :, :2], padding="same"),
            f.conv_transpose1d(x, x[0, :, None], None, 2, 1, 1),
        ),
        *(f.conv2d(x[:, None], x[:1, None, :2, :2], None, (1, 2), 1), f.max_pool1d(x, 2, 1, 1)),
        *(f.avg_pool2d(x[:, None], 2, 2, 1, True), f.adaptive_avg_pool1d(x, 3)),
    ),
}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("route", ["traced", "exported"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_operators(name, route):
    torch.manual_seed(0)
    module, example = Function(FUNCTIONS[name]), (torch.randn(2, 3, 4),)
    source = (
        module
        if route == "traced"
        else torch.export.export(module, example, dynamic_shapes=DYNAMIC)
    )
    model = quantc.compile(source, example, DYNAMIC)
    for batch in (1, 5):
        x = torch.randn(batch, 3, 4)
        torch.testing.assert_close(model(x), module(x), rtol=2e-5, atol=2e-5)


def stale_view(x):
    y = x.clone()
    first = y[:, 0]
    y += 1
    return first


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (stale_view, "may share memory with one that was changed in place"),
        (lambda x: x.to(torch.float32, copy=True).add_(1) * x, "may share memory"),
        (lambda x: x.to(torch.float8_e5m2).float(), "dtype 23 is not supported"),
        (lambda x: x.acosh(), "operator aten::acosh is not supported"),
        (lambda x: f.dropout(x, 0.5, True), "call model.eval()"),
    ],
)
def test_refusals(function, cause):
    with pytest.raises(quantc.CompileError, match=cause):
        quantc.compile(Function(function), torch.ones(2, 3))


def write_through_out(x):
    y = torch.zeros(2, 3)
    torch.add(x, x, out=y[0])
    return y


def fractional_zero_points(x):
    return torch.fake_quantize_per_channel_affine(
        x, torch.ones(3), torch.tensor([1, 2, 3.5]), 0, 0, 9
    )


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (write_through_out, "out=Tensor"),
        (lambda x: x.view(torch.int32), "viewing the bits as another type"),
        (fractional_zero_points, "a zero point is no value of u8"),
    ],
)
def test_refusals_of_exported_programs(function, cause):
    with pytest.raises(quantc.CompileError, match=cause):
        quantc.compile(torch.export.export(Function(function), (torch.ones(3),)))


def test_a_learned_zero_point_is_rounded():
    parameters = torch.tensor([0.5]), torch.tensor([127.7]), 0, 255
    module = Function(lambda x: torch._fake_quantize_learnable_per_tensor_affine(x, *parameters))
    x = torch.tensor([-100.0, 100.0])
    assert quantc.compile(module, x)(x).tolist() == module(x).tolist() == [-64, 63.5]


def test_joining_signed_tensors():
    def join(x):
        signed = torch.quantize_per_tensor(x, 0.5, 0, torch.qint8)
        return torch.ops.quantized.cat([signed, signed], 0, 0.5, 0).dequantize()

    x = torch.tensor([-3.0, 2.0])
    assert quantc.compile(Function(join), x)(x).tolist() == [-3, 2, -3, 2]


def test_a_guard_that_looks_like_a_habit_on_a_tensor_in_a_list():
    module = Function(lambda x: f.pad(x[0], (0, 1)) if x[0].size(0) % 4 != 0 else x[0])
    program = torch.export.export(module, ([torch.ones(6)],), dynamic_shapes=(list(DYNAMIC),))
    model = quantc.compile(program)
    assert len(model(torch.ones(5))) == 6
    with pytest.raises(quantc.RunError, match="has size 8"):
        model(torch.ones(8))


def test_the_sizes_that_export_assumed_are_checked():
    module = Function(lambda x: x + 1 if x.size(0) % 3 == 0 and x.size(0) < 10 else x)
    program = torch.export.export(module, (torch.ones(6),), dynamic_shapes=DYNAMIC)
    for source in program, program.module():
        model = quantc.compile(source)
        assert model(torch.ones(9)).tolist() == [2] * 9
        for size in (7, 12):
            with pytest.raises(quantc.RunError, match=f"has size {size}"):
                model(torch.ones(size))


@pytest.mark.parametrize("dtype", [torch.quint8, torch.qint8])
@pytest.mark.parametrize("factor", [0.0, -1.5, 2.0])
def test_the_grid_after_a_product_with_a_number(dtype, factor):
    """The sum that follows rounds to a grid that it derives from the product's."""

    def scale_and_shift(x):
        product = torch.ops.quantized.mul_scalar(
            torch.quantize_per_tensor(x, 0.05, 100, dtype), factor
        )
        return torch.ops.quantized.add_scalar(product, 200.3).dequantize()

    x = torch.linspace(-3, 1, 9)
    torch.testing.assert_close(quantc.compile(Function(scale_and_shift), x)(x), scale_and_shift(x))


@pytest.mark.parametrize("rank", [1, 2])
def test_a_dynamic_convolution_rounds_and_clips_to_the_grid_of_its_input(rank):
    torch.manual_seed(0)
    kind = f"Conv{rank}d"
    layer = getattr(torch.ao.nn.quantized.dynamic, kind)(3, 4, 3)
    weights = torch.randn(4, 3, *[3] * rank)
    layer.set_weight_bias(torch.quantize_per_tensor(weights, 0.05, 0, torch.qint8), torch.randn(4))
    x = torch.randn(2, 3, *[6] * rank)
    model = nn.Sequential(layer)
    torch.testing.assert_close(quantc.compile(model, x)(x), model(x))
