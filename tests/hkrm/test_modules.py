import subprocess
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hkrm import EdgeNetwork, ExplicitModule, HKRMHead, edges

CLASSES, WIDTH = 4, 6


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def small_head(graphs=2, spatial=True, normalise="sum"):
    tables = [torch.rand(CLASSES, CLASSES) for _ in range(graphs)]
    sizes = {"module_features": 3, "edge_hidden": (8, 5), "spatial_graphs": 3}
    head = HKRMHead(WIDTH, tables, spatial, normalise=normalise, **sizes).double()
    for module in head.explicit:  # spread the edges over both signs, with row sums on both sides of 1
        module.edges.rest[-1].weight.data *= 8
        module.edges.rest[-1].bias.data += 0.2 - module.edges(batch(9)[0]).median()
    return head, tables


def batch(regions, images=1):
    return (
        torch.randn(images, regions, WIDTH).double().requires_grad_(),
        torch.ones(images, regions, dtype=torch.bool),
        torch.rand(images, regions, 5).double(),
        torch.randint(-1, CLASSES, (images, regions)),
    )


def square(function, n):
    return torch.stack([torch.stack([function(i, j).squeeze() for j in range(n)]) for i in range(n)])


def explicit_by_the_paper(module, graph, f, labels):
    def target(i, j):
        a, b = labels[i], labels[j]
        return graph[a, b].double() if min(a, b) >= 0 else f.new_zeros(())

    e = square(lambda i, j: module.edges.rest(module.edges.first((f[i] - f[j]).abs().detach())), len(f))
    loss = ((e - square(target, len(f))) ** 2).mean()
    e = e.exp() if module.normalise == "softmax" else e.relu()
    total = e.sum(1, keepdim=True)
    e = e / (total if module.normalise == "softmax" else total.clamp(min=1))
    return e @ f @ module.transform.weight.T, loss


def spatial_by_the_paper(module, f, q):
    count = len(module.second)
    layers = zip(module.first.weight.chunk(count), module.first.bias.chunk(count), module.second, strict=True)
    graphs = [
        square(lambda i, j, w=w, b=b, v=v: v @ (w @ (q[i] - q[j]) + b).relu(), len(f)).softmax(1)
        for w, b, v in layers
    ]
    return (sum(graphs) / count + torch.eye(len(f))) @ f @ module.transform.weight.T


def gradients(output, loss, inputs):
    return torch.autograd.grad(output.sin().sum() + loss, inputs)


@pytest.mark.parametrize("normalise", ["sum", "softmax"])
@pytest.mark.parametrize("regions", [1, 2, 5, 6])
def test_head_equals_the_equations_with_gradients(regions, normalise):
    head, graphs = small_head(normalise=normalise)
    features, mask, geometry, labels = batch(regions)
    f = features[0]
    explicit = [
        explicit_by_the_paper(*pair, f, labels[0]) for pair in zip(head.explicit, graphs, strict=True)
    ]
    parts = [f, *(part for part, _ in explicit), spatial_by_the_paper(head.spatial, f, geometry[0])]
    expected = torch.cat(parts, dim=1)[None], sum(loss for _, loss in explicit)

    actual = head(features, mask, geometry, labels)

    torch.testing.assert_close(actual, expected)
    inputs = [features, *head.parameters()]
    torch.testing.assert_close(gradients(*actual, inputs), gradients(*expected, inputs))


@pytest.mark.parametrize("tile", [1, 400, 2**23])
@pytest.mark.parametrize("regions", [0, 1, 2, 3, 8, 13])
def test_tiled_edges_equal_the_direct_form(regions, tile, monkeypatch):
    monkeypatch.setitem(edges.TILE_ELEMENTS, "cpu", tile)
    network = EdgeNetwork(WIDTH, (8, 5)).double()
    features = batch(regions, images=2)[0].relu()  # with ties at zero, as real features have
    inputs, uneven = [features, *network.parameters()], torch.rand(2, regions, regions)

    tiled, direct = network(features), network.direct(features)

    torch.testing.assert_close(tiled, direct)
    assert torch.equal(tiled, tiled.mT)
    torch.testing.assert_close(gradients(tiled * uneven, 0, inputs), gradients(direct * uneven, 0, inputs))


def test_mixed_precision_edges_are_as_accurate_as_the_direct_form(monkeypatch):
    monkeypatch.setitem(edges.TILE_ELEMENTS, "cpu", 1)
    network, features = EdgeNetwork(64, (32, 16)), torch.randn(2, 40, 64)

    def weight_gradient(form, mixed):
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            output = form(features)
        return gradients(output.float(), 0, [network.first.weight])[0]

    exact = weight_gradient(network.direct, False)
    tiled, direct = ((weight_gradient(form, True) - exact).norm() for form in (network, network.direct))
    assert 0 < tiled < 1.5 * direct


def test_the_pair_tensor_is_never_made():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor):
                self.size = max(self.size, result.untyped_storage().nbytes())
            return result

    network, features = EdgeNetwork(2048), torch.randn(1, 128, 2048, requires_grad=True)
    with Largest() as largest:
        network(features).sum().backward()
    assert 0 < largest.size < 128 * 128 * 2048 * 4 / 15


@pytest.mark.parametrize("normalise", ["sum", "softmax"])
def test_permuting_regions_permutes_the_output(normalise):
    head, _ = small_head(normalise=normalise)
    inputs, order = batch(7, images=2), torch.randperm(7)
    output, loss = head(*inputs)
    torch.testing.assert_close(head(*(x[:, order] for x in inputs)), (output[:, order], loss))


@pytest.mark.parametrize("normalise", ["sum", "softmax"])
def test_padding_changes_nothing_whatever_it_holds(normalise):
    head, _ = small_head(normalise=normalise)
    features, mask, geometry, labels = batch(8, images=3)
    mask[0, [0, 3, 7]] = mask[2] = False
    features.data[~mask], geometry[~mask], labels[~mask] = torch.nan, torch.inf, 99
    alone = [head(*(x[i, mask[i]][None] for x in (features, mask, geometry, labels))) for i in (0, 1)]
    expected = torch.cat([output[0] for output, _ in alone]), (alone[0][1] + alone[1][1]) / 2

    output, loss = head(features, mask, geometry, labels)

    torch.testing.assert_close((output[mask], loss), expected)
    assert not output[~mask].any()
    inputs = [features, *head.parameters()]
    torch.testing.assert_close(gradients(output, loss, inputs), gradients(*expected, inputs))


@pytest.mark.parametrize(("images", "regions"), [(2, 0), (0, 3)])
def test_no_regions(images, regions):
    head, _ = small_head()
    output, loss = head(*batch(regions, images))
    assert output.shape == (images, regions, head.out_features)
    assert loss == 0
    assert not any(grad.any() for grad in gradients(output, loss, list(head.parameters())))


@pytest.mark.parametrize(("graphs", "spatial"), [(0, False), (0, True), (1, False), (5, True)])
def test_any_number_of_modules(graphs, spatial):
    head, _ = small_head(graphs, spatial)
    features, mask, geometry, _ = batch(4)
    output, loss = head(features, mask, geometry)
    assert output.shape[-1] == head.out_features == WIDTH + 3 * (graphs + spatial)
    assert torch.equal(output[..., :WIDTH], features)
    assert loss == 0


def test_defaults_are_the_papers_sizes():
    head = HKRMHead(graphs=[torch.eye(3)] * 2)
    layers = [layer for layer in head.explicit[0].edges.modules() if isinstance(layer, torch.nn.Linear)]
    assert [layer.out_features for layer in layers] == [256, 128, 64, 1]
    assert head.spatial.second.shape == (10, 1, 5)
    assert head.out_features == 2048 + 3 * 256


def test_edges_learn_the_graph():
    graph = torch.tensor([[1, 0.8, 0], [0.8, 1, 0.3], [0, 0.3, 1]])
    module = ExplicitModule(3, graph, hidden=(16, 16))
    features, mask, labels = torch.eye(3)[None], torch.ones(1, 3, dtype=torch.bool), torch.arange(3)[None]
    optimiser = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(150):
        optimiser.zero_grad()
        module(features, mask, labels)[1].backward()
        optimiser.step()
    torch.testing.assert_close(module.edges(features)[0], graph, atol=0.02, rtol=0)


def test_wrong_shapes_are_named():
    features, mask, geometry, _ = batch(4)
    with pytest.raises(ValueError, match=r"geometry must have shape \(1, 4, 5\), not \(1, 4, 4\)"):
        small_head()[0](features, mask, geometry[..., :4])
    with pytest.raises(ValueError, match=r"\(C, C\), not \(2, 3\)"):
        ExplicitModule(4, torch.ones(2, 3))


def test_the_modules_need_no_torchvision():
    code = "import hkrm, sys; sys.exit('torchvision' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
