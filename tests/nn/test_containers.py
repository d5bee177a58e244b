"""SelfCertifiedClassifier takes Datasets, dicts of tensors and Hugging Face's models."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from support import SHARED, assert_same_fit, blobs, needs_shared
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

from pacbayes_sklearn import CertificateSearch, SelfCertifiedClassifier, certify_metrics
from pacbayes_sklearn._nn.train import learner

QUICK = {"prior_max_iter": 12, "prior_learning_rate_init": 0.1, "max_iter": 1, "random_state": 0}


class Items(Dataset):
    def __init__(self, items):
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, i):
        return self.items[i]


class Reader(nn.Module):
    """Takes and returns what a Hugging Face model does."""

    def __init__(self, wrap=SimpleNamespace):
        super().__init__()
        self.words, self.wrap = nn.Embedding(41, 2), wrap

    def forward(self, input_ids, attention_mask, labels=None):
        assert labels is None and input_ids.dtype == torch.int64
        total = (self.words(input_ids) * attention_mask[:, :, None]).sum(1)
        return self.wrap(logits=total / attention_mask.sum(1, keepdim=True))


def texts(n=200, seed=0, length=9, longest=9):
    """Each class has twenty words of its own. The token 40 pads."""
    rng = np.random.default_rng(seed)
    y, lengths = rng.integers(2, size=n), rng.integers(4, longest + 1, size=n)
    mask = np.arange(length) < lengths[:, None]
    words = rng.integers(20, size=(n, 20))[:, :length] + 20 * y[:, None]
    ids = np.where(mask, words, 40)
    return {"input_ids": torch.tensor(ids), "attention_mask": torch.tensor(mask).long()}, y


def rows_of(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.fixture(scope="module")
def reader():
    return SelfCertifiedClassifier(Reader, **QUICK).fit(*texts())


def test_a_dataset_of_pairs_is_its_arrays():
    X, y = blobs()
    names = np.array(["no", "yes"])[y]
    plain = SelfCertifiedClassifier(lambda: nn.Linear(4, 2), **QUICK).fit(X, names)
    pairs = Items(zip(torch.tensor(X), names.tolist(), strict=True))
    model = SelfCertifiedClassifier(plain.module, **QUICK).fit(pairs)
    assert_same_fit(plain, model, X, pairs)
    assert model.score(TensorDataset(torch.tensor(X)), names) > 0.9
    assert model.certify(pairs, None) == model.certificate_


@pytest.mark.parametrize("form", ["labelled", "dicts", "lists", "pairs", "tuples"])
def test_every_form_gives_the_same_model(form, reader):
    X, y = texts()
    given = {
        "labelled": {"labels": torch.tensor(y), **X},
        "dicts": Items(rows_of({**X, "label": y})),
        "lists": {name: values.tolist() for name, values in {**X, "labels": y}.items()},
        "pairs": Items(zip(rows_of(X), y, strict=True)),
        "tuples": TensorDataset(*X.values(), torch.tensor(y)),
    }[form]
    model = SelfCertifiedClassifier(Reader, module__wrap=dict, **QUICK).fit(given)
    assert_same_fit(reader, model, X, given)
    assert model.risk_certificate_ < 0.1


@pytest.mark.filterwarnings("error")
def test_a_dict_passes_through_every_door(reader):
    (X, y), new = texts(), texts(seed=1, length=7, longest=7)
    assert reader.certify(X, y) == reader.certificate_
    assert reader.certify(*new).n_samples == 200
    assert reader.certify_per_class(*new).balanced.risk_bound < 0.15
    assert certify_metrics(reader, X, y, ["recall"])["recall"].bound > 0.8
    labelled = Items(rows_of({**new[0], "labels": new[1]}))
    assert certify_metrics(reader, labelled, None, ["recall"])["recall"].n_samples == new[1].sum()
    assert pickle.loads(pickle.dumps(reader)).score(*new) > 0.95
    search = CertificateSearch(reader, {"prior_scale": [0.01, 0.001]}).fit(X, y)
    assert search.score(*new) > 0.95 and search.certify(X, y) == search.certificate_


def test_padding_changes_nothing(reader):
    short, long = (texts(seed=1, length=length, longest=6)[0] for length in (6, 15))
    assert np.array_equal(reader.predict_proba(short), reader.predict_proba(long))
    X, y = texts(length=15)
    with pytest.raises(ValueError, match="overlap"):
        reader.certify({name: values[:150] for name, values in X.items()}, y[:150])
    with pytest.raises(ValueError, match="truncation=True, max_length=9"):
        reader.predict(texts(length=12, longest=12)[0])


X, y = texts()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (DataLoader(Items(range(3))), r"pass X\.dataset"),
        ({**X, "text": ["a"] * 200}, "'text' is not numeric"),
        (
            {**X, "input_ids": [[1] * (1 + i % 3) for i in range(200)]},
            "'input_ids' differ in shape",
        ),
        ({**X, "input_ids": X["input_ids"][:5]}, "equally many rows"),
        (Items([]), "equally many rows"),
        ({**X, "case": torch.arange(200)}, "cannot be called with.*'case'"),
        ({**X, "input_ids": X["input_ids"] + 2**24}, r"past 2\*\*24"),
    ],
)
def test_bad_containers(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        SelfCertifiedClassifier(Reader).fit(given, y)


def test_other_tensors_than_at_fit(reader):
    with pytest.raises(ValueError, match=r"holds \['input_ids'\], but fit saw"):
        reader.predict({"input_ids": X["input_ids"]})
    with pytest.raises(ValueError, match="holds no logits"):
        SelfCertifiedClassifier(Reader(lambda logits: {"hidden": logits})).fit(X, y)


def test_new_weights_are_not_taken_for_pretrained_ones():
    torch.manual_seed(0)
    assert not learner.is_pretrained(nn.Sequential(nn.Embedding(9000, 99), nn.Linear(99, 2000)))


@pytest.mark.slow
@needs_shared
@pytest.mark.exhaustive
def test_minilm_is_fine_tuned():
    transformers = pytest.importorskip("transformers")
    name, table = (
        "sentence-transformers/all-MiniLM-L6-v2",
        pd.read_csv(SHARED / "data/banking77.csv.gz"),
    )
    table = table[table.label.isin(table.label.unique()[:3])][:120]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    X = tokenizer(
        list(table.text), padding=True, truncation=True, max_length=12, return_tensors="pt"
    )
    torch.manual_seed(0)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=3)
    model = SelfCertifiedClassifier(network, prior_max_iter=5, random_state=0).fit(X, table.label)
    assert model.risk_certificate_ < 0.3
    assert list(model.posterior_) == ["classifier.weight", "classifier.bias"]
    one = tokenizer(list(table.text[:1]), truncation=True, max_length=12)
    assert model.predict(one) == table.label.iloc[0]
