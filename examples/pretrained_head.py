"""
A new head on a pretrained network
==================================

Certify a new head on a frozen, pretrained ResNet-18::

    pip install transformers
    python examples/pretrained_head.py

The weights come from huggingface.co. They were trained on ImageNet, so they never saw these
rows, as the certificate assumes.
"""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import ResNetModel

from pacbayes_sklearn import SelfCertifiedClassifier


class Body(nn.Module):
    """A frozen ResNet-18, from small grey images to 512 features."""

    def __init__(self) -> None:
        super().__init__()
        self.resnet = ResNetModel.from_pretrained("microsoft/resnet-18").requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        x = F.interpolate(x, size=32, mode="bilinear").expand(-1, 3, -1, -1)
        return self.resnet(4 * x - 2).pooler_output.flatten(1)


X, y = load_digits(return_X_y=True)
X_fit, X_test, y_fit, y_test = train_test_split(
    X.reshape(-1, 1, 8, 8) / 16, y, train_size=500, test_size=100, random_state=0
)

# Only the head trains, and only it counts towards KL. The frozen body keeps its weights and
# its BatchNorm statistics. At the start of a Sequential, it need not run again in every epoch.
network = nn.Sequential(Body(), nn.Linear(512, 10))
model = SelfCertifiedClassifier(network, random_state=0, verbose=1)
print(model.fit(X_fit, y_fit).certificate_.summary())
print(f"\nError on {len(y_test)} other rows: {1 - model.score(X_test, y_test):.2%}")
