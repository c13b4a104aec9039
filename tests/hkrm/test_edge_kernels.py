"""The Triton kernels against the direct form: on a GPU if there is one, and else in Triton's interpreter."""

import os
import subprocess
import sys

import pytest
import torch

from hkrm import EdgeNetwork


def compare(device):
    torch.manual_seed(0)
    network = EdgeNetwork(256).to(device)
    for images, regions in ((1, 1), (3, 7), (2, 12)):  # the last takes several blocks
        features = torch.randn(images, regions, 256, device=device)
        uneven, results = torch.randn(images, regions, regions, device=device), []
        for form in (network.fused, network.direct):
            edges = form(features)
            results.append([edges, *torch.autograd.grad(edges, [*network.parameters()], uneven)])
        torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


def test_fused_edges_and_gradients_equal_the_direct_form():
    pytest.importorskip("triton", reason="Triton comes only with torch's builds for Linux GPUs")
    if torch.cuda.is_available():
        compare("cuda")
    else:  # Triton reads the variable when it is imported
        subprocess.run([sys.executable, __file__], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


if __name__ == "__main__":
    compare("cpu")
