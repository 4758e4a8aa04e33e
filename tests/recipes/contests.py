"""For each recipe, one step through the page's code and the same step through the library.

A contest takes the recipe's namespace, and returns those two steps. Each gives a value and its
gradients.
"""

import copy
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch

import gradkit.torch
from gradkit._bench.steps.step import Peer, Step

PAGE = Path(__file__).parents[2] / "docs" / "distances.md"


def code_by_heading():
    recipes = PAGE.read_text(encoding="utf-8").partition("\n## Recipes\n")[2]
    return dict(re.findall(r"(?ms)^### ([^\n]+).*?^```python\n(.*?)^```$", recipes))


@dataclass(frozen=True)
class Recipe(Step):
    name: str
    heading: str
    contest: Callable
    stock: str
    shape: str

    def inputs(self):
        namespace = {"math": math, "torch": torch, "gradkit": gradkit, "__name__": "recipe"}
        exec(code_by_heading()[self.heading], namespace)
        torch.manual_seed(0)
        return self.contest(SimpleNamespace(**namespace))

    def ours(self, inputs):
        return inputs[0]

    def peers(self, inputs):
        return [Peer(self.stock, "eager", lambda: inputs[1])]

    def expected(self, inputs):
        return inputs[1]()

    def scaled(self, factor):
        raise NotImplementedError("a recipe has one size")

    def describe(self):
        return self.shape


def step(find_loss, *leaves):
    def run():
        loss = find_loss()
        return loss.detach(), *torch.autograd.grad(loss, leaves)

    return run


def two_clouds(count):
    return torch.rand(count, 3, requires_grad=True), (0.2 * torch.randn(count, 3)).requires_grad_()


def graph_layer(page):
    x, linear, k = torch.randn(8, 2048, 64, requires_grad=True), torch.nn.Linear(128, 64), 20

    def stock(x, linear, k):
        """The same layer, but for the search."""
        matrix = torch.cdist(x.detach(), x.detach())
        matrix.diagonal(dim1=1, dim2=2).fill_(math.inf)
        indices = matrix.topk(k, largest=False).indices
        del matrix
        of_centre, of_edge = linear.weight.chunk(2, 1)
        own, theirs = x @ (of_centre - of_edge).T + linear.bias, x @ of_edge.T
        strongest = theirs.detach()[torch.arange(len(x)).view(-1, 1, 1), indices].max(2).indices
        return (own + theirs.gather(1, indices.gather(2, strongest))).relu()

    few = x[:1, :6]
    centres = few[0, :, None].expand(-1, 6, -1)
    edges = linear(torch.cat([centres, few - centres], -1)).relu()
    by_definition = (edges * (1 - torch.eye(6))[..., None]).amax(1)
    torch.testing.assert_close(page.edge_convolution(few, linear, 5)[0], by_definition)

    def training(layer):
        return step(lambda: layer(x, linear, k).square().mean(), x, *linear.parameters())

    return training(page.edge_convolution), training(stock)


def k_means(page):
    from sklearn.cluster import KMeans

    x = torch.rand(200_000, 3)
    start = x[:1024]
    stock = KMeans(len(start), init=start.numpy(), n_init=1, max_iter=5, tol=0)
    return lambda: [page.k_means(x, start, 5)], lambda: [stock.fit(x.numpy()).cluster_centers_]


def codebook(page, **options):
    from vector_quantize_pytorch import VectorQuantize

    x, upstream = torch.randn(8, 1024, 32, requires_grad=True), 1e-5 * torch.randn(8, 1024, 32)
    vq = VectorQuantize(32, 4096, rotation_trick=False, **options)
    with torch.no_grad():
        vq.codebook = torch.randn(4096, 32)
    state = copy.deepcopy(vq.state_dict())

    def training(forward):
        vq.load_state_dict(state)
        codes, _, commitment = forward(x)
        loss = commitment + (codes * upstream).sum()
        gradients = torch.autograd.grad(loss, [x, *vq.parameters()])
        return loss.detach(), *gradients, vq.codebook.detach().clone()

    return partial(training, partial(page.quantize, vq)), partial(training, vq)


def metric_learning(page):
    labels = torch.arange(10_000) % 500
    embeddings = torch.randn(500, 128)[labels] + 2 * torch.randn(len(labels), 128)
    stock = page.AccuracyCalculator(exclude=("NMI", "AMI"), k="max_bin_count")

    def accuracies(calculator, *arguments):
        found = calculator.get_accuracy(*arguments)
        return [torch.tensor([found[name] for name in sorted(found)])]

    for includes in (False, True):
        queries = slice(100) if includes else slice(-100, None)
        some = embeddings[queries], labels[queries], embeddings[:2000], labels[:2000], includes
        torch.testing.assert_close(accuracies(page.calculator, *some), accuracies(stock, *some))
    return [partial(accuracies, each, embeddings, labels) for each in (page.calculator, stock)]


def trans_e(page):
    from pykeen.triples import CoreTriplesFactory

    triples = torch.stack([torch.randint(count, (128,)) for count in (8192, 50, 8192)], 1)
    factory = CoreTriplesFactory.create(triples, num_entities=8192, num_relations=50)

    def training(kind):
        model = kind(triples_factory=factory, embedding_dim=128, random_seed=0)

        def loss():
            return torch.nn.functional.cross_entropy(model.score_t(triples[:, :2]), triples[:, 2])

        return step(loss, *model.parameters())

    return training(page.FastTransE), training(page.TransE)


def transport(page):
    import ot

    x, y = two_clouds(2000)

    def stock():
        return ot.solve_sample(x, y, reg=0.1, max_iter=30, tol=0, grad="envelope").value

    return step(lambda: page.entropic_transport(x, y, 0.1, 30), x, y), step(stock, x, y)


def mmd(page):
    from geomloss import SamplesLoss

    x, y = two_clouds(5000)
    stock = SamplesLoss("gaussian", blur=0.2, backend="tensorized")
    return step(lambda: page.mmd(x, y, 0.2), x, y), step(lambda: 2 * stock(x, y), x, y)


def gaussian_process(page):
    import gpytorch

    def sample(count):
        x = 4 * torch.rand(count, 3)
        return x, (3 * x[:, 0]).sin() * x[:, 1].cos() + 0.5 * torch.randn(count)

    (x, y), (new_x, new_y) = sample(4096), sample(1024)

    class Model(gpytorch.models.ExactGP):
        def __init__(self):
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            self.kernel = gpytorch.kernels.RBFKernel(ard_num_dims=3)

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(torch.zeros(len(x)), self.kernel(x))

    model = Model()
    model.kernel.lengthscale, model.likelihood.noise = torch.tensor([0.3, 0.5, 1.0]), 0.5

    def stock():
        model.train().eval()  # Forgets the last solve.
        return model(new_x).mean

    def ours():
        return page.gp_mean(x, y, new_x, model.kernel.lengthscale, model.likelihood.noise)

    def training(predict):
        settings = gpytorch.settings
        with (
            settings.detach_test_caches(False),
            settings.skip_posterior_variances(),
            settings.cg_tolerance(1e-4),
            settings.eval_cg_tolerance(1e-4),
        ):
            return step(lambda: (predict() - new_y).square().mean(), *model.parameters())()

    return partial(training, ours), partial(training, stock)


CODEBOOK = "A vector-quantize-pytorch codebook"
CODES = "8192 vectors, 4096 codes, M=32"

# The wider tolerances allow for near ties in a search, and for both sides' iterations.
RECIPES = [
    Recipe(
        "graph layer",
        "A graph layer",
        graph_layer,
        "torch.cdist and topk",
        "8 clouds of 2048, M=64, k=20",
        tolerance=5e-3,
    ),
    Recipe(
        "k-means, 5 iterations",
        "k-means",
        k_means,
        "scikit-learn",
        "200000 points, 1024 centres, M=3",
        tolerance=1e-3,
    ),
    Recipe(
        "codebook, learned",
        CODEBOOK,
        partial(codebook, learnable_codebook=True, ema_update=False),
        "VectorQuantize",
        CODES,
    ),
    Recipe("codebook, moving average", CODEBOOK, codebook, "VectorQuantize", CODES),
    Recipe(
        "retrieval metrics",
        "pytorch-metric-learning's `knn_func`",
        metric_learning,
        "its default, faiss",
        "10000 embeddings, M=128, k=19",
        tolerance=1e-4,
    ),
    Recipe("TransE", "pykeen's TransE", trans_e, "pykeen", "128 triples, 8192 entities, M=128"),
    Recipe(
        "transport, 30 iterations",
        "Entropic transport",
        transport,
        "POT",
        "P=Q=2000, M=3",
        tolerance=1e-4,
    ),
    Recipe("MMD", "Maximum mean discrepancy", mmd, "geomloss", "P=Q=5000, M=3", tolerance=1e-4),
    Recipe(
        "Gaussian process",
        "A Gaussian process with learned lengthscales",
        gaussian_process,
        "gpytorch",
        "4096 points, 1024 held out, M=3",
        tolerance=5e-3,
    ),
]
