"""Images from a user's files: what is read, what is set aside, and what curation makes of them."""

import base64
import io
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageDraw, ImageOps

from nightschool.config.expectations import Expectations
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import parse_whole
from nightschool.core.errors import InputError
from nightschool.core.images import UnusableImage
from nightschool.data.curation.image_copies import is_copy
from nightschool.data.formats import reasons
from nightschool.data.formats.rows import Reading
from nightschool.data.ingest.preferences import read_preferences
from nightschool.data.ingest.read import read
from nightschool.data.sources.catalogue import catalogue
from nightschool.data.tables import problem_row, read_problems, read_rows, row_problem
from nightschool.examples.bar_charts import drawn, random_bars
from nightschool.stages import curate, ingest
from nightschool.types.message import Image as Named


def encoded(image, kind="PNG", **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def chart(seed):
    return drawn(random_bars(random.Random(seed)))


RED, BLUE = (encoded(Image.new("RGB", (8, 6), colour)) for colour in ("red", "blue"))
IN_BASE64 = base64.b64encode(RED).decode()
URL = f"data:image/png;base64,{IN_BASE64}"
ASKED = {"question": "Which?", "answer": "1"}


def settings_of(*sources, **sections):
    data = {"sources": list(sources)} | sections.pop("data", {})
    return parse_whole({"model": {"name": "a/b"}, "data": data, **sections}, "the test")


@pytest.fixture
def outcomes(here):
    """Reads rows from data/rows.jsonl, beside which are red.png and in/blue.png."""
    (here.root / "data/in").mkdir(parents=True)
    (here.root / "data/red.png").write_bytes(RED)
    (here.root / "data/in/blue.png").write_bytes(BLUE)

    def outcomes(*rows, limits=None, store=here.images, **source):
        (here.root / "data/rows.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
        data = settings_of({"path": "data/rows.jsonl"} | source, data={"limits": limits or {}}).data
        found = catalogue(here.root, data.sources, store)
        return [r for o in found for r in read(o, Reading(o.address, o.settings, data.limits))]

    return outcomes


def parts(here, outcome):
    """The question's parts, with each image as its bytes."""
    problem = outcome.problem
    assert row_problem(problem_row(problem)) == problem
    shown = problem.messages[-1].parts
    return [here.images.path(p.name).read_bytes() if isinstance(p, Named) else p for p in shown]


def said(*content):
    return {"messages": [{"role": "user", "content": list(content)}], "answer": "1"}


TEXT = {"type": "text", "text": "Which?"}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (ASKED | {"image": "red.png"}, [RED, "Which?"]),
        (ASKED | {"image_path": " in\\blue.png"}, [BLUE, "Which?"]),
        (ASKED | {"image": URL}, [RED, "Which?"]),
        (ASKED | {"image": None}, ["Which?"]),
        (ASKED | {"image": "red.png", "image_url": "http://127.0.0.1:1/a.png"}, [RED, "Which?"]),
        (ASKED | {"images": ["in/blue.png", "red.png"]}, [BLUE, RED, "Which?"]),
        (ASKED | {"images": "['in/blue.png', 'red.png']"}, [BLUE, RED, "Which?"]),
        (ASKED | {"image_1": "red.png", "image_2": "in/blue.png"}, [RED, BLUE, "Which?"]),
        ({"question": "<image>\nWhich?", "answer": "1", "image": "red.png"}, [RED, "Which?"]),
        (
            {
                "prompt": [{"role": "user", "content": "Is <image> or <image> red?"}],
                "images": [{"image": "red.png"}, {"bytes": None, "path": "in/blue.png"}],
                "answer": "1",
            },
            ["Is ", RED, " or ", BLUE, " red?"],
        ),
        (said(TEXT, {"type": "image_url", "image_url": {"url": URL}}), ["Which?", RED]),
        (said({"type": "image", "image": "red.png"}, TEXT), [RED, "Which?"]),
        (said(TEXT, {"type": "image", "text": None}) | {"images": [URL]}, ["Which?", RED]),
        (said({"type": "image", "source": {"type": "base64", "data": IN_BASE64}}), [RED]),
        (said({"inline_data": {"mime_type": "image/png", "data": IN_BASE64}}), [RED]),
        ({"image": "red.png", "answer": "1"}, [RED]),
        (ASKED | {"images": [], "image_path": "red.png"}, [RED, "Which?"]),
        (ASKED | {"image": "red.png", "image_2": "in/blue.png"}, [RED, BLUE, "Which?"]),
        (ASKED | {"image_0": "red.png", "image_1": "in/blue.png"}, [RED, BLUE, "Which?"]),
        (said({"type": "image", "image": "red.png"}) | {"images": ["red.png"]}, [RED]),
        (
            said(*({"type": "image", "index": n} for n in (1, 0)))
            | {"images": ["red.png", "in/blue.png"]},
            [BLUE, RED],
        ),
        (ASKED | {"question": "A \ufffc?", "image": "red.png"}, [RED, "A ?"]),
    ],
)
def test_the_usual_ways_to_give_an_image(here, outcomes, row, expected):
    (outcome,) = outcomes(row)
    assert parts(here, outcome) == expected


def test_bytes_in_parquet_are_stored_once(here, outcomes):
    rows = [ASKED | {"question": f"{n}?", "image": {"bytes": RED, "path": "a.png"}} for n in "12"]
    pq.write_table(pa.Table.from_pylist(rows), here.root / "data/rows.parquet")
    assert [parts(here, each)[0] for each in outcomes(path="data/rows.parquet")] == [RED, RED]
    assert len([*here.images.folder.iterdir()]) == 1


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (ASKED | {"image": "gone.png"}, reasons.NO_IMAGE),
        (ASKED | {"image": "a\0.png"}, reasons.NO_IMAGE),
        (ASKED | {"image": "rows.jsonl"}, reasons.BAD_IMAGE),
        (ASKED | {"image": URL[:-40]}, reasons.BAD_IMAGE),
        (ASKED | {"image": 7}, reasons.BAD_IMAGE),
        (ASKED | {"image": {"src": "red.png"}}, reasons.BAD_IMAGE),
        (ASKED | {"image": "red.png", "images": ["in/blue.png"]}, reasons.IMAGE_COUNT),
        (
            said({"type": "image", "image": "red.png"}) | {"image": URL, "image_2": URL},
            reasons.IMAGE_COUNT,
        ),
        (
            ASKED
            | {
                "solution": [
                    {"role": "assistant", "content": "Show me."},
                    {"role": "user", "content": [{"type": "image", "image": "gone.png"}]},
                    {"role": "assistant", "content": "1"},
                ]
            },
            reasons.NO_IMAGE,
        ),
        (ASKED | {"image": "../secret.png"}, reasons.IMAGE_OUTSIDE),
        (ASKED | {"image": "link.png"}, reasons.IMAGE_OUTSIDE),
        (ASKED | {"image": "http://127.0.0.1:1/a.png"}, reasons.IMAGE_ADDRESS),
        (ASKED | {"question": "<image> and <image>?", "image": "red.png"}, reasons.IMAGE_COUNT),
        (ASKED | {"question": "<image>Which?"}, reasons.IMAGE_COUNT),
        (said(TEXT, {"type": "image"}), reasons.IMAGE_COUNT),
        (said(TEXT, {"type": "input_audio", "input_audio": {"data": "x"}}), reasons.MEDIA),
    ],
)
def test_a_row_without_its_image_is_set_aside(here, outcomes, row, reason):
    (here.root / "secret.png").write_bytes(RED)
    (here.root / "data/link.png").symlink_to(here.root / "secret.png")
    bad, good = outcomes(row, ASKED | {"image": "red.png"})
    assert (bad.reason, parts(here, good)[0]) == (reason, RED)


def test_no_reader_passes_over_an_image(here, outcomes):
    row = ASKED | {"image": "red.png"}
    (unfound,), (task,) = (
        outcomes(row, columns={"images": "scan"}),
        outcomes(row, environment="python"),
    )
    assert (unfound.reason, task.reason) == (reasons.NO_IMAGE, reasons.MEDIA)
    outcomes({"prompt": "Which?", "images": ["red.png"], "chosen": "a", "rejected": "b"})
    with pytest.raises(InputError, match="only text is read here"):
        read_preferences(here.root, "data/rows.jsonl")


def test_settings_allow_another_folder_and_an_address(here, outcomes, server, monkeypatch):
    (here.root / "secret.png").write_bytes(BLUE)
    (outcome,) = outcomes(ASKED | {"image": "secret.png"}, images={"folder": "."})
    assert parts(here, outcome)[0] == BLUE

    def do_get(exchange):
        exchange.send_response(200 if exchange.path.endswith("red") else 404)
        exchange.end_headers()
        exchange.wfile.write(RED)

    monkeypatch.setattr(server.RequestHandlerClass, "do_GET", do_get, raising=False)
    rows = (ASKED | {"image": f"{server.url}/{name}"} for name in ("red", "gone"))
    fetched, gone = outcomes(*rows, images={"fetch": True})
    assert (parts(here, fetched)[0], gone.reason) == (RED, reasons.NO_IMAGE)


def test_a_large_image_is_refused_by_its_header(here, outcomes):
    (here.root / "data/big.png").write_bytes(encoded(Image.new("1", (2000, 2000)))[:60])
    for limits in ({"image_megapixels": 3.9}, {"image_megabytes": 0.00005}):
        (outcome,) = outcomes(ASKED | {"image": "big.png"}, limits=limits)
        assert outcome.reason == reasons.IMAGE_TOO_LARGE


def test_a_text_model_is_refused_the_images(here, outcomes):
    outcomes(ASKED | {"image": "red.png"})
    with pytest.raises(InputError, match=r"if model\.name is a vision-language model"):
        ingest.run(here, settings_of("data").data)


def on_its_side(image, kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(image.rotate(90, expand=True), kind, exif=exif, quality=95)


def with_clear_background(image):
    is_white = np.asarray(image).min(-1, keepdims=True) == 255
    clear = np.where(is_white, 0, np.asarray(image.convert("RGBA")))
    return Image.fromarray(clear.astype(np.uint8))


@pytest.mark.parametrize(
    "saved",
    [
        lambda image: on_its_side(image, "JPEG"),
        lambda image: on_its_side(image, "WEBP"),
        lambda image: on_its_side(image, "PNG"),
        lambda image: encoded(image.rotate(90, expand=True), "TIFF", tiffinfo={0x0112: 6}),
        lambda image: encoded(image.convert("CMYK"), "JPEG", quality=95),
        lambda image: encoded(image.convert("CMYK"), "TIFF", compression="tiff_lzw"),
        lambda image: encoded(with_clear_background(image)),
        lambda image: encoded(with_clear_background(image).quantize()),
        lambda image: encoded(with_clear_background(image), "WEBP", lossless=True),
        lambda image: encoded(image, "MPO", save_all=True, append_images=[image.resize((8, 8))]),
    ],
)
def test_an_image_is_stored_as_it_is_seen(here, saved):
    original = chart(0).crop((0, 60, 256, 256))
    stored = here.images.open(here.images.put(saved(original), 1))
    assert (stored.mode, stored.size) == ("RGB", original.size)
    assert np.abs(np.asarray(stored, float) - np.asarray(original)).mean() < 3


def test_a_scan_keeps_its_greys_and_has_one_page(here):
    grey = np.asarray(ImageOps.grayscale(chart(0)))
    deep = Image.fromarray(grey.astype(np.uint16) * 257)
    for kind in ("TIFF", "PNG"):
        stored = here.images.open(here.images.put(encoded(deep, kind), 1))
        assert np.abs(np.asarray(stored, int)[..., 0] - grey).max() <= 1
    with pytest.raises(UnusableImage, match="several pages"):
        here.images.put(encoded(deep, "TIFF", save_all=True, append_images=[deep]), 1)


def receipt(total):
    image = Image.new("RGB", (400, 600), "white")
    lines = "\n".join([*(f"Item {n} ..... {n}.50" for n in range(12)), f"TOTAL {total}"])
    ImageDraw.Draw(image).text((30, 30), lines, "black", font_size=24)
    return image


@pytest.mark.parametrize("original", [chart(1), receipt("17.20")])
def test_a_copy_is_told_from_a_look_alike(original):
    for scale, quality in ((1, 30), (0.5, 75), (0.37, 90), (2, 60)):
        copy = encoded(ImageOps.scale(original, scale), "JPEG", quality=quality)
        assert is_copy(original, Image.open(io.BytesIO(copy))), (scale, quality)
    assert not is_copy(receipt("17.20"), receipt("41.20"))


def curated(here, *sources, **changes):
    settings = settings_of(*sources, curate={"audit": 0} | changes)
    ingest.run(here, settings.data, reads_images=True)
    curate.run(here, settings.curate, Expectations(), RuntimeSettings())
    return {name: read_problems(here.split(name)) for name in ("train", "dev", "gate", "test")}


def write_charts(folder, name, contents, questions=("How many?",)):
    folder.mkdir(exist_ok=True)
    rows = []
    for number, content in enumerate(contents):
        (folder / f"{name}{number}.png").write_bytes(content)
        image = {"image": f"{name}{number}.png", "answer": str(number % 5)}
        rows += [json.dumps(image | {"question": each}) + "\n" for each in questions]
    (folder / f"{name}.jsonl").write_text("".join(rows))


def test_curation_keeps_one_question_of_many_images_and_drops_a_test_images_copy(here):
    charts = [chart(seed) for seed in range(64)]
    copies = encoded(charts[60].resize((128, 128)), "JPEG"), encoded(charts[61], "WEBP")
    write_charts(here.root / "data", "all", [*map(encoded, charts[:60]), *copies])
    write_charts(here.root / "data", "held", map(encoded, charts[60:]), ["Another question?"])
    held_out = {"path": "data/held.jsonl", "role": "test"}
    splits = curated(here, "data", held_out, splits={"dev": 0.2, "gate": 0.2, "test": 0})
    dropped = read_rows(here.artifacts("curate") / "dropped.parquet")
    assert sum(map(len, splits.values())) == 66 - len(dropped)
    assert sorted((row["line"], row["reason"], row["matched_line"]) for row in dropped) == [
        (61, "contamination", 1),
        (62, "contamination", 2),
    ]


def test_the_questions_about_one_image_share_a_split(here):
    questions = ["How many?", "Which is first?", "Which is last?"]
    write_charts(here.root / "data", "all", (encoded(chart(n)) for n in range(40)), questions)
    shares = {"dev": 0.2, "gate": 0.2, "test": 0.2}
    for by_image in (True, False):
        splits = curated(here, "data", splits=shares, split_by_image=by_image).values()
        assert sum(map(len, splits)) == 120
        assert (sum(len({p.images for p in split}) for split in splits) == 40) == by_image
