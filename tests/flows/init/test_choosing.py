"""The pure choices of `init --from`: roles, sizes, and the settings for a machine."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightschool.config.settings import parse_whole
from nightschool.config.yaml import yaml_codec
from nightschool.flows.init.files import roles_by_name
from nightschool.flows.init.machine import (
    LARGE,
    MEDIUM,
    SMALL,
    Machine,
    base_model,
    micro_batch_size,
    this_machine,
)
from nightschool.flows.init.params import params_text
from nightschool.flows.init.plan import Facts, Plan
from nightschool.flows.init.sizes import Division, Lengths, epochs, estimated_tokens, held_out_rows
from nightschool.flows.init.tasks import task_named

LAPTOP, GPU = Machine(16 * 10**9, 2), Machine(80 * 10**9, 16, "H100")
SHORT, LONG = Lengths(mean=10, long=20, longest=30), Lengths(mean=100, long=240, longest=900)


@pytest.mark.parametrize(
    ("names", "roles"),
    [
        (["train.csv", "valid.csv", "Test.csv"], ["split", "dev", "test"]),
        (["train/0.parquet", "test/0.parquet", "notes.json"], ["split", "test", None]),
        (["myTrainSet.csv", "validate_Weather.json", "gate-1.csv"], ["split", "dev", "gate"]),
        (["latest.csv", "testimony.csv", "test.csv"], ["split", "split", "test"]),
        (["contest.csv", "train_and_test.csv"], ["split", "split"]),
        (["dev.csv", "test.csv"], ["split", "split"]),
    ],
)
def test_a_files_role_is_a_word_of_its_name(names, roles):
    found = {name: role for role, group in roles_by_name(names).items() for name in group}
    assert [found.get(name) for name in names] == roles


def test_tokens_are_estimated_by_words_digits_and_marks():
    assert estimated_tokens("Add 120 to card_arrival.") == 9


@pytest.mark.parametrize(
    ("problems", "test", "dev"),
    [(50, 10, 5), (600, 100, 50), (5000, 500, 250), (10**6, 2000, 1000)],
)
def test_a_small_file_holds_out_a_larger_share_and_a_huge_one_a_fixed_number(problems, test, dev):
    assert (held_out_rows(problems, "test", 2000), held_out_rows(problems, "dev", 1000)) == (
        test,
        dev,
    )


def test_a_cap_leaves_the_held_out_splits_their_rows():
    most = {"dev": 100, "test": 200}
    assert Division.of(1000, 1700, most) == Division({"train": 850, "dev": 50, "test": 100}, None)
    capped = Division.of(10**6, 1700, most)
    assert (capped.cap, capped.shares()) == (2000, {"dev": 0.05, "gate": 0.0, "test": 0.1})


@pytest.mark.parametrize(
    ("rows", "budget", "passes"), [(500, 10**6, 3), (500, 50_000, 2), (5000, 10**9, 2), (500, 1, 1)]
)
def test_epochs_fall_with_the_rows_and_the_budget(rows, budget, passes):
    assert epochs(rows, 50, budget) == passes


@pytest.mark.parametrize(
    ("gigabytes", "for_prose", "for_answers"),
    [(8, SMALL, SMALL), (24, MEDIUM, MEDIUM), (48, LARGE, MEDIUM)],
)
def test_the_model_fits_the_gpu_and_a_cpu_gets_the_smallest(gigabytes, for_prose, for_answers):
    gpu = Machine(gigabytes * 10**9, 8, "GPU")
    assert base_model(gpu, writes_prose=True) == for_prose
    assert base_model(gpu, writes_prose=False) == for_answers
    assert base_model(Machine(gpu.memory, 8), writes_prose=True) == SMALL


def test_a_micro_batch_fits_in_half_of_the_spare_memory():
    # (16 - 2.16) / 2 GB holds 2,306 tokens at 3 MB each.
    assert [micro_batch_size(LAPTOP, SMALL, n, 16) for n in (50, 500, 5000)] == [16, 4, 1]


def chosen(machine, grader, replies, problems=1000, prompts=SHORT):
    task = task_named(grader)
    form = "plain" if task.answers_alone else "boxed"
    facts = Facts(
        task, {"split": problems}, prompts, replies, form, task.answers_alone, grader != "none"
    )
    text = params_text(
        Plan(facts, machine).choices({"sources": [{"path": "a", "grader": grader}]}, [])
    )
    return parse_whole(yaml_codec(keep_comments=False).load(text), "params.yaml")


@pytest.mark.parametrize(
    ("machine", "grader", "replies", "stages"),
    [
        (GPU, "label", SHORT, "sft quantize"),
        (GPU, "none", LONG, "sft quantize"),
        (GPU, "math", LONG, "difficulty sft select rl merge quantize"),
        (GPU, "math", None, "difficulty synthesize sft select rl merge quantize"),
        (LAPTOP, "math", LONG, "sft quantize"),
        (LAPTOP, "math", None, "synthesize sft quantize"),
    ],
)
def test_only_the_stages_that_can_help_are_on(machine, grader, replies, stages):
    found = chosen(machine, grader, replies)
    every = ["difficulty", "synthesize", "sft", "prefer", "select", "rl"]
    every += ["merge", "distill", "quantize"]
    assert list(filter(found.enabled, every)) == stages.split()


def test_activations_are_rounded_only_where_that_makes_the_model_faster():
    x86 = Machine(16 * 10**9, 2, has_int8_kernels=True)
    schemes = [chosen(each, "label", SHORT).quantize.scheme for each in (x86, LAPTOP, GPU)]
    assert schemes == ["W8A8", "W8A16", "W8A16"]


@pytest.mark.parametrize("has_kernels", [True, False])
def test_this_machine_has_int8_kernels_if_the_engine_finds_them(has_kernels, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("nightschool.models.int8.kernel.has_kernels", lambda _: has_kernels)
    assert this_machine().has_int8_kernels == has_kernels


def test_limits_follow_the_lengths():
    labels, solutions = chosen(GPU, "label", SHORT), chosen(GPU, "math", LONG)
    assert (labels.evaluate.max_tokens, labels.sft.max_length) == (48, 1024)
    assert (solutions.evaluate.max_tokens, solutions.sft.max_length) == (320, 2048)
    assert solutions.rl.max_tokens == solutions.merge.max_tokens == 320


def test_a_large_file_is_capped_on_a_cpu_and_not_on_a_gpu():
    caps = [chosen(each, "label", SHORT, 100_000).data.sources[0].cap for each in (LAPTOP, GPU)]
    assert caps == [500_000 // 44 + 520 + 520 + 1041, None]


lengths = st.lists(st.integers(1, 50_000), min_size=1, max_size=3).map(Lengths.of)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.builds(
        Machine, st.integers(10**9, 10**12), st.integers(1, 256), st.sampled_from([None, "GPU"])
    ),
    st.sampled_from(["label", "math", "code", "none"]),
    st.none() | lengths,
    st.integers(1, 10**8),
    lengths,
)
def test_any_data_and_machine_give_valid_settings(machine, grader, replies, problems, prompts):
    found = chosen(machine, grader, replies, problems, prompts)
    shares = found.curate.splits
    assert min(shares.dev, shares.gate, shares.test) > 0
    assert shares.dev + shares.gate + shares.test < 1
    assert found.runtime.micro_batch_size <= found.sft.batch_size
