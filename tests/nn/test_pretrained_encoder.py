"""`PretrainedEncoder`, on real text and image models, and on small modules that count rows."""

import json
import pickle
import re
import runpy
import struct
import sys
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
from PIL import Image, ImageOps
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support import ROOT, SHARED, needs_shared, small
from torch import nn

import pacbayes_sklearn as pb
from pacbayes_sklearn._data.documents import as_pictures
from pacbayes_sklearn.preprocessing import PretrainedEncoder, TableEncoder

MINILM, DINO = "sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small"
N = 80
rng = np.random.default_rng(0)
y = rng.integers(2, size=N)
images = rng.integers(128, size=(N, 8, 8, 3), dtype=np.uint8)
images[y == 1, :, :, 0] += 100
encoded_rows = Counter()


class Colours(nn.Module):
    """The mean and the spread of each channel, of an image of any size."""

    def __init__(self):
        super().__init__()
        self.gain, self.dropout = nn.Parameter(torch.tensor(10.0)), nn.Dropout()

    def forward(self, x):
        encoded_rows.update(row.numpy().tobytes() for row in x)
        return self.dropout(self.gain * torch.cat([x.mean((2, 3)), x.std((2, 3))], dim=1))


def linear(encoder, **params):
    head = LogisticRegression(C=100)
    return pb.CertifiedClassifier(head, preprocessor=encoder, random_state=0, **params)


def saved(folder, arrays):
    folder.mkdir(exist_ok=True)
    for i, array in enumerate(arrays):
        Image.fromarray(array).save(folder / f"{i}.png")
    return [str(folder / f"{i}.png") for i in range(len(arrays))]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("images"), images)


def test_an_image_is_the_same_row_in_any_form(paths):
    pil = [Image.fromarray(image) for image in images]
    forms = images, paths, pil, list(images), pd.Series(paths), pd.DataFrame({"file": paths})
    model = linear(PretrainedEncoder(Colours())).fit(paths, y)
    assert model.risk_certificate_ < 0.1
    pixels = images / 255
    expected = 10 * np.c_[pixels.mean((1, 2)), pixels.std((1, 2), ddof=1)]
    for X in forms:
        assert np.allclose(PretrainedEncoder(Colours()).transform(X), expected, atol=1e-5)
        assert linear(PretrainedEncoder(Colours())).fit(X, y).certificate_ == model.certificate_
        table = pb.certify_metrics(model, X, y, ["error"])
        assert table["error"].risk_bound == model.risk_certificate_


def test_seen_images_are_known_under_other_names(paths, tmp_path):
    model = linear(PretrainedEncoder(Colours())).fit(paths[:50], y[:50])
    for seen in (saved(tmp_path, images[:30]), images[:30]):
        with pytest.raises(ValueError, match="overlap"):
            model.certify(seen, y[:30])
    rewritten = saved(tmp_path, images[50:])  # the same names now hold new images
    certificate = pb.certify_metrics(model, rewritten, y[50:], ["error"])["error"]
    assert (certificate.n_samples, certificate.n_errors, certificate.caveats) == (30, 0, ())
    assert certificate.record["encoders"] == model.certificate_.record["encoders"]


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_each_row_is_encoded_once(n_jobs):
    encoded_rows.clear()
    model = small("draw", preprocessor=PretrainedEncoder(Colours()))
    search = pb.CertificateSearch(model, {"prior_fraction": [0.3, 0.6]}, n_jobs=n_jobs)
    search.fit(images, y)
    assert encoded_rows.total() == N + 7  # two made-up rows, and five rows run again alone
    pb.certify_metrics(search, images, y, ["recall"])
    search.predict(images)
    assert encoded_rows.total() == N + 7


def test_wherever_the_encoder_stands_the_certificate_names_it(paths):
    encoder, table = PretrainedEncoder(Colours()), pd.DataFrame({"file": paths, "size": y * 0})
    in_pipeline = pb.CertifiedClassifier(make_pipeline(encoder, LogisticRegression()))
    in_columns = linear(make_column_transformer((encoder, "file"), remainder="passthrough"))
    for model, X in ((in_pipeline, images), (in_columns, table)):
        certificate = model.fit(X, y).certificate_
        assert [record["name"] for record in certificate.record["encoders"]] == ["Colours"]
        assert any("pretrained encoder" in line for line in certificate.assumptions)
        with pytest.raises(ValueError, match="PretrainedEncoder"):
            pb.to_onnx(model, "never.onnx")


def test_bound_images_leave_no_trace():
    a = small("erm", preprocessor=PretrainedEncoder(Colours())).fit(images, y)
    changed = images.copy()
    changed[a.certification_indices_] //= 2
    b = small("erm", preprocessor=PretrainedEncoder(Colours())).fit(changed, y)
    assert len(pickle.dumps(a.preprocessor_)) < 3000  # which leaves no room for vectors
    assert np.array_equal(a.predict_proba(images), b.predict_proba(images))


def test_a_module_is_kept_as_it_was_at_fit():
    module = Colours()
    encoder = PretrainedEncoder(module)
    model = linear(encoder).fit(images, y)
    expected = linear(PretrainedEncoder(Colours())).fit(images, y).predict_proba(255 - images)
    assert module.training and module.gain.requires_grad
    module.gain.data *= -1
    data = skops.io.dumps(model)
    stored = skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))
    for same in (model, pickle.loads(pickle.dumps(model)), stored):
        assert np.allclose(same.predict_proba(255 - images), expected)
    assert encoder.transform(images).max() < 0  # and no vector of the old weights is reused
    stored = pickle.loads(pickle.dumps(model))
    stored.preprocessor_.model.gain.data += 1
    with pytest.raises(ValueError, match="changed since fit"):
        stored.predict(images)


def test_sizes_and_modes(tmp_path):
    grey = Image.new("L", (5, 9), 51)
    deep = Image.fromarray(np.full((4, 4), 51 * 257, np.uint16))
    clear = Image.new("RGBA", (3, 3), (0, 0, 0, 204))  # on white
    deep.save(tmp_path / "deep.png")
    rows = [grey, grey.convert("P"), grey.convert("CMYK"), tmp_path / "deep.png", clear]
    rows += [np.full((3, 6, 6), 0.2), np.full((6, 6), 51)]
    assert np.allclose(PretrainedEncoder(Colours()).transform(rows), [2, 2, 2, 0, 0, 0], atol=1e-5)
    with pytest.raises(ValueError, match=r"48 numbers for '.*deep\.png'.*Resize"):
        PretrainedEncoder(nn.Flatten()).transform([grey, tmp_path / "deep.png"])
    with pytest.raises(ValueError, match=r"row 1.*not be normalised"):
        PretrainedEncoder(Colours()).transform([grey, np.full((6, 6), -0.5)])


def pixels(*rows):
    return PretrainedEncoder(nn.Flatten()).transform(as_pictures(rows))


def test_the_type_alone_sets_an_images_scale():
    dark = np.linspace(0, 1, 16).reshape(4, 4)
    resized = dark * 1.1 - 0.05
    assert pixels(dark, resized)[:, :16] == pytest.approx(
        np.c_[dark.flat, resized.clip(0, 1).flat].T
    )
    assert pixels(np.eye(4, dtype=int)).max() == pytest.approx(1 / 255)
    with pytest.raises(ValueError, match=r"row 1.*0 to 255, but float64 pixels must lie in 0 to 1"):
        pixels(dark, 255 * dark)
    half_clear = np.dstack([dark, np.full((4, 4), 0.5)])
    assert pixels(half_clear) == pytest.approx(pixels(0.5 + dark / 2))


@pytest.mark.parametrize("name", ["a.png", "a.pgm", "a.tif", "big-endian.tif"])
def test_sixteen_bits_keep_their_depth(name, tmp_path):
    ramp = np.arange(256, dtype=np.uint16).reshape(16, 16)
    swapped = Image.frombytes("I;16B", (16, 16), ramp.astype(">u2").tobytes())
    (swapped if name.startswith("big") else Image.fromarray(ramp)).save(tmp_path / name)
    expected = np.tile(np.arange(256) / 65535, (3, 3))
    assert pixels(tmp_path / name, ramp, ramp.astype(">u2")) == pytest.approx(expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_with_a_faulty_tag_is_turned_upright(orientation, tmp_path):
    def exif(*tags):
        body = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
        return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + body + bytes(4)

    turn, resolution_as_text = (274, 3, 1, bytes([orientation])), (283, 2, 3, b"96")
    photo = Image.fromarray(images[0, :5])
    photo.save(tmp_path / "sound.jpg", exif=exif(turn))
    photo.save(tmp_path / "faulty.jpg", exif=exif(turn, resolution_as_text))
    with Image.open(tmp_path / "sound.jpg") as sound:
        upright = np.asarray(ImageOps.exif_transpose(sound))
    assert np.array_equal(pixels(tmp_path / "faulty.jpg"), pixels(upright))


def test_an_encoder_stored_in_format_3_reads_images_as_it_did():
    encoder = PretrainedEncoder(nn.Flatten()).fit(images)
    del encoder.settings_, encoder.prompt
    state = {name: value for name, value in vars(encoder).items() if not name.startswith("_")}
    stored = PretrainedEncoder.__new__(PretrainedEncoder)
    stored.__setstate__(state)
    rows = [Image.new("F", (2, 2), 51.2), Image.fromarray(np.full((2, 2), 13_100, np.uint16))]
    assert stored.transform(rows) == pytest.approx(0.2)


@pytest.mark.parametrize("length", [None, 0, 60])
def test_an_unreadable_file_is_named_before_any_row_is_encoded(paths, tmp_path, length):
    encoded_rows.clear()
    if length is not None:
        with open(paths[0], "rb") as whole:
            (tmp_path / "bad.png").write_bytes(whole.read(length))
    with pytest.raises(ValueError, match=r"Cannot read '.*bad\.png'.*drop it"):
        linear(PretrainedEncoder(Colours())).fit([*paths[1:], tmp_path / "bad.png"], y)
    assert not encoded_rows


class OverTheLargest(nn.Module):
    def __init__(self, least):
        super().__init__()
        self.least = least

    def forward(self, x):
        return x / x.max().clamp(min=self.least)


@pytest.mark.parametrize(
    ("module", "X"),
    [
        (nn.Sequential(nn.BatchNorm2d(3, track_running_stats=False), nn.Flatten()), images),
        (OverTheLargest(0), np.full_like(images, 255)),  # only made-up rows show it
        (OverTheLargest(1), np.random.default_rng(0).normal(50, 10, (N, 3))),  # only real ones do
    ],
)
def test_a_network_that_reads_its_batch_is_refused(module, X):
    with pytest.raises(ValueError, match="other rows in its batch"):
        linear(PretrainedEncoder(module)).fit(X, y)


def test_progress(capsys):
    PretrainedEncoder(Colours()).transform(images)
    assert not capsys.readouterr().err
    PretrainedEncoder(Colours(), verbose=1).transform(images)
    assert f"{N}/{N}" in capsys.readouterr().err


def test_a_missing_extra_and_a_missing_model_are_named(monkeypatch, tmp_path):
    with pytest.raises(OSError, match=r"(?s)Cannot load the encoder '.*absent'.*save_pretrained"):
        PretrainedEncoder(tmp_path / "absent").fit(["text"])
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ModuleNotFoundError, match=r"pacbayes_sklearn\[pretrained\]"):
        PretrainedEncoder(tmp_path).fit(["text"])


def run_example(monkeypatch, capsys, name, *arguments):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return " ".join(capsys.readouterr().out.split())


@pytest.mark.slow
class TestRealModels:
    @needs_shared
    @pytest.mark.exhaustive
    def test_minilm_routes_tickets(self):
        tickets = pd.read_csv(SHARED / "data/banking77.csv.gz", nrows=200)
        texts, labels = tickets.text.tolist(), tickets.label
        names = {label: label.replace("_", " ") for label in labels}
        encoder = PretrainedEncoder(MINILM)
        model = pb.SelfCertifiedMLPClassifier(preprocessor=encoder, classes=names, random_state=0)
        assert model.fit(texts, labels).risk_certificate_ < 0.52  # the texts alone give 0.62
        (record,) = model.certificate_.record["encoders"]
        assert (record["name"], len(record["revision"]), len(record["sha256"])) == (MINILM, 40, 64)

        table = tickets[["split", "text"]]
        mixed = linear(TableEncoder(text=encoder), classes=names)
        fits = (mixed.set_params(random_state=seed).fit(table, labels) for seed in range(5))
        assert np.mean([fit.risk_certificate_ for fit in fits]) < 0.6  # each has only 72 rows
        assert mixed.certificate_.record["encoders"] == model.certificate_.record["encoders"]
        assert len(pickle.dumps(mixed.preprocessor_)) < 10_000  # no weights, and no rows

    @pytest.mark.exhaustive
    def test_minilm_by_name_module_and_folder(self, tmp_path):
        from sentence_transformers import SentenceTransformer

        reference = SentenceTransformer(MINILM)
        texts = ["Where is my card?", "Where is my car?", "no", "", "and so on " * 100]
        expected = reference.encode(texts[:4])  # which pads them
        with pytest.warns(pb.CertificateWarning, match="1 of 5 texts are cut to their first 256"):
            assert np.allclose(PretrainedEncoder(MINILM).transform(texts)[:4], expected, atol=1e-5)
        alone = PretrainedEncoder(reference, batch_size=1).transform([*texts[:3], None])
        assert np.allclose(alone, expected, atol=1e-5)
        with pytest.raises(ValueError, match="holds images"):
            PretrainedEncoder(MINILM).transform(["cats/1.jpg"])
        with pytest.raises(ValueError, match=r"TableEncoder\(text="):
            PretrainedEncoder(MINILM).transform(pd.DataFrame({"a": texts, "b": texts}))

        reference.save(str(tmp_path), create_model_card=False)
        stored = pickle.dumps(PretrainedEncoder(tmp_path).fit(texts))
        assert np.allclose(pickle.loads(stored).transform(texts[:4]), expected, atol=1e-5)
        next(reference.parameters()).data[9999] += 0.01  # one word
        reference.save(str(tmp_path), create_model_card=False)
        with pytest.raises(ValueError, match="changed since fit"):
            pickle.loads(stored).transform(texts[:4])

    @needs_shared
    def test_the_tickets_example(self, monkeypatch, capsys):
        read = pd.read_csv

        def three_queues(path, nrows):
            tickets = read(path)
            return tickets[tickets.label.isin(["card_arrival", "age_limit", "atm_support"])][:250]

        monkeypatch.setattr(pd, "read_csv", three_queues)
        output = run_example(monkeypatch, capsys, "support_tickets.py")
        assert "at most 5" in output and "in the post -> card_arrival" in output

    def test_the_folder_example(self, monkeypatch, capsys, tmp_path):
        from transformers import ResNetConfig, ResNetModel

        torch.manual_seed(0)
        config = ResNetConfig(embedding_size=8, hidden_sizes=[32], depths=[1])
        ResNetModel(config).save_pretrained(tmp_path / "encoder")
        processor = {
            "image_processor_type": "ConvNextImageProcessor",
            "size": {"shortest_edge": 16},
        }
        (tmp_path / "encoder/preprocessor_config.json").write_text(json.dumps(processor))
        (photos := tmp_path / "photos").mkdir()
        saved(photos / "grey", images[y == 0]), saved(photos / "red", images[y == 1])
        arguments = photos, "--encoder", tmp_path / "encoder"
        output = run_example(monkeypatch, capsys, "image_folder.py", *arguments)
        assert float(re.search(r"at most ([\d.]+)%", output)[1]) < 15
        assert re.search(r"(grey|red)/\d+\.png -> \1$", output)

    @pytest.mark.exhaustive
    def test_a_prompt_and_a_short_name(self):
        texts = ["Where is my card?", "no"]
        prompted = PretrainedEncoder("all-MiniLM-L6-v2", prompt="query: ").fit(texts)
        expected = PretrainedEncoder(MINILM).transform([f"query: {text}" for text in texts])
        assert np.allclose(pickle.loads(pickle.dumps(prompted)).transform(texts), expected)
        assert not np.allclose(clone(prompted).set_params(prompt=None).transform(texts), expected)
        assert prompted.record()["prompt"] == "query: "
        with pytest.raises(ValueError, match="prompt= is for text"):
            PretrainedEncoder(Colours(), prompt="query: ").fit(images)

    def test_a_changed_token_limit_or_tokenizer_is_refused(self, tmp_path):
        from sentence_transformers import SentenceTransformer

        network = SentenceTransformer(MINILM)
        network.save(str(tmp_path), create_model_card=False)
        stored = pickle.dumps(PretrainedEncoder(tmp_path).fit(["text"]))
        config = json.loads((file := tmp_path / "tokenizer_config.json").read_text())
        for change, name in (
            ({"model_max_length": 255}, "token limit was 256"),
            ({"truncation_side": "left"}, "tokenizer was"),
        ):
            file.write_text(json.dumps(config | change))
            with pytest.raises(ValueError, match=f"changed since fit: its {name}"):
                pickle.loads(stored).transform(["text"])

    @pytest.mark.parametrize("as_module", [False, True])
    def test_clip_follows_its_own_processor(self, tmp_path, as_module):
        import transformers as hf

        sizes = {"hidden_size": 8, "intermediate_size": 8}
        sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1}
        vision = {**sizes, "image_size": 8, "patch_size": 4}
        torch.manual_seed(0)
        clip = hf.CLIPModel(hf.CLIPConfig(text_config=sizes, vision_config=vision)).eval()
        clip.save_pretrained(tmp_path)
        size = {"height": 8, "width": 8}
        processor = hf.CLIPImageProcessorPil(size=size, crop_size=4, do_center_crop=False)
        hf.CLIPProcessor(processor, hf.CLIPTokenizer()).save_pretrained(tmp_path)
        with torch.no_grad():
            inputs = processor(list(images[:3]), return_tensors="pt")
            expected = clip.vision_model(**inputs).last_hidden_state[:, 0]

        model = hf.CLIPModel.from_pretrained(tmp_path) if as_module else tmp_path
        stored = pickle.dumps(PretrainedEncoder(model).fit(images))
        deep = images[:3].astype(np.uint16) * 257 + 1
        for rows in images[:3], deep:
            assert np.allclose(pickle.loads(stored).transform(rows)[:, :8], expected, atol=1e-3)
        processor.resample = 0  # which makes no difference to an image of the model's own size
        hf.CLIPProcessor(processor, hf.CLIPTokenizer()).save_pretrained(tmp_path)
        with pytest.raises(ValueError, match="its resample was 3, and is 0"):
            pickle.loads(stored).transform(images)

    @pytest.mark.exhaustive
    def test_dinov2(self):
        from sklearn.datasets import load_sample_images
        from transformers import AutoImageProcessor, AutoModel

        china, flower = (image[100:324, 200:424] for image in load_sample_images().images)
        rows = [china, flower, Image.fromarray(flower).resize((90, 70)).convert("L")]
        with warnings.catch_warnings(action="error", category=pb.CertificateWarning):
            vectors = PretrainedEncoder(DINO).fit_transform(rows)
        processor = AutoImageProcessor.from_pretrained(DINO, backend="pil", do_resize=False)
        with torch.no_grad():
            output = AutoModel.from_pretrained(DINO)(**processor(china, return_tensors="pt"))
        assert np.allclose(vectors[0, :384], output.pooler_output[0], atol=1e-3)
        similarity = np.corrcoef(vectors)[2]
        assert similarity[1] > similarity[0] + 0.3
