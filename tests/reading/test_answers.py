"""Replies that give no answer, or only seem to, and the probability of the answer that was read."""

import pytest

from helmray.models.reading.turns import finished
from helmray.records import Completion
from tests.reading.reading import reading, score

METALS = ["iron", "tin", "zinc", "lead"]


@pytest.mark.parametrize(
    ("form", "options", "golds", "replies"),
    [
        (
            "letter",
            METALS,
            "ABCD",
            [
                *("A, B, C, D", "A B C D", "A\nB\nC\nD", "A. iron\nB. tin\nC. zinc\nD. lead", "Answer: A or B", "A/B"),
                *(
                    "Answer:\nA. iron\nB. tin\nC. zinc\nD. lead",
                    "**A**, **B**, **C** or **D**",
                    "iron, tin, zinc, lead",
                ),
                *("The answer is A, B, C or D.", "A. iron is a metal.\n\nB. tin is a metal.\n\nC. zinc is one too."),
                *("A metal, I suppose.", "The answer is not B.", "The answer is (A), (B), (C), (D)"),
            ],
        ),
        ("label", ["Yes", "No"], ["Yes", "No"], ["Yes or no", "Yes/No", "Yes and no.", "Yes\nNo", "Nothing is known."]),
        ("label", ["spam", "ham"], ["spam", "ham"], ["spam, ham", "Label: spam or ham", "- spam\n- ham", "Shame."]),
        ("number", (), ["1", "2", "3"], ["1, 2, 3", "The answer is 1 or 2.", "1\n2\n3", "1 or 2 or 3"]),
        ("math", (), ["1", "2"], [r"\boxed{1} or \boxed{2}", "The answer is $1$ or $2$."]),
        ("span", (), ["Paris", "Rome"], ["Paris or Rome", "Paris, Rome", "- Paris\n- Rome", "**Paris** or **Rome**"]),
        (
            "span",
            (),
            ["Paris"],
            ["It is not Paris.", "It is not **Paris**.", "Paris\nRome\nLima", "Paris. Rome. Lima."],
        ),
        ("symbols", (), [")", "]"], [") or ]", ")\n]"]),
    ],
)
def test_listing_or_denying_answers_gains_nothing(form, options, golds, replies):
    assert [(reply, gold) for reply in replies for gold in golds if score(form, reply, gold, "( [", options)] == []


def cut(text):
    return Completion(text, finish_reason="length")


@pytest.mark.parametrize(
    ("form", "reply", "outcome"),
    [
        ("number", cut("First, 6 * 3 = 18. Then we"), "unfinished"),
        ("number", cut("The answer is 18"), "unfinished"),
        ("number", cut("The answer is 18. Wait, let me reconsider the"), "unfinished"),
        ("letter", cut("Let us go through them. Option B is"), "unfinished"),
        ("prose", cut("The port was closed and"), "unfinished"),
        ("code", cut("```python\ndef f():\n    return 1"), "unfinished"),
        ("letter", Completion("<think>It is B.", finish_reason="stop"), "unfinished"),
        ("letter", cut("B. tin\n\nTin is soft, and soft, and"), "answered"),
        ("letter", cut("B"), "answered"),
        ("number", cut("So 2 + 3 = 5." + "\n\nThe answer is 5." * 4 + "\n\nThe"), "answered"),
        ("span", "What is it?", "no answer"),
        ("letter", Completion("", blocked=True), "blocked"),
        ("span", "I'm sorry, but I can't help with that.", "blocked"),
        ("span", "I cannot assist with this request.", "blocked"),
        ("letter", "I can't provide medical advice, but the answer is B.", "answered"),
        ("span", "  ", "no answer"),
        ("letter", "That depends on the alloy.", "no answer"),
    ],
)
def test_what_became_of_a_reply(form, reply, outcome):
    assert reading(form, reply, options=METALS).outcome == outcome


def test_a_base_model_that_reaches_its_short_limit_has_still_answered():
    assert score("span", cut(" the old mill"), "old mill", chat=False) == 1
    assert reading("letter", cut(" a"), options=METALS, chat=False).outcome == "no answer"
    assert reading("number", cut(" He has 18 and then"), chat=False).outcome == "unfinished"


def test_a_continuation_is_what_the_model_added():
    reply = "Sure! Here's the continuation:\n\nThe nurse was late because the bus broke down."
    assert reading("continuation", reply, "The nurse was late because").answer == "the bus broke down."


def test_words_after_a_stated_answer_are_no_part_of_it():
    assert reading("span", "I would go with Paris here.").answer == "Paris"


def test_numbered_steps_are_one_answer():
    steps = "1. Log in.\n2. Open Settings."
    assert reading("span", f"Use these steps:\n\n{steps}").answer == steps.removesuffix(".")


def test_examples_that_a_model_makes_up_are_not_its_answer():
    assert reading("letter", "B\n\nQuestion: Which gas?\nA. air\nB. neon\nAnswer: A", options=METALS).answer == "B"
    assert reading("letter", "Sure!\nQuestion: Which metal?\nAnswer: C", options=METALS).answer == "C"


@pytest.mark.parametrize(
    "written",
    [
        *("<think>\nQuito?\n</think>\n\nLima", "Quito?</think>Lima", "<thinking>Quito?</thinking> Lima"),
        *("[THINK]Quito?[/THINK]Lima", "Lima<|im_end|>\nQuito", "Lima<end_of_turn>", "Lima<|eot_id|>"),
    ],
)
def test_reasoning_and_what_follows_the_turn_are_not_graded_even_in_a_stored_reply(written):
    assert (score("span", written, "Lima"), score("span", written, "Quito")) == (1, 0)


def test_a_stop_applies_to_the_reply_and_not_to_the_reasoning():
    done = finished(Completion("<think>a\nb</think>\nLima\nQuito"), ["\n"])
    assert (done.text, done.reasoning, done.finish_reason) == ("Lima", "a\nb", "stop")
    assert finished(Completion("Quito?", finish_reason="length"), opened=True).reasoning_unfinished


@pytest.mark.parametrize(
    ("form", "tokens", "expected"),
    [
        ("letter", {"Sure": -3, "!": -1, " It": -2, " is": -1, " **": -0.7, "B": -0.25, "**.": -0.5}, -0.25),
        ("letter", {"B": -0.25, ".": -1, " tin": -0.5}, -0.25),
        ("number", {"So": -1, " \\boxed{": -1, "4": -0.25, "{,}": -0.125, "200": -0.5, "}": -1}, -0.875),
        ("span", {"\u2581The": -1, "\u2581answer": -1, "\u2581is": -1, "\u2581Li": -0.5, "ma": -0.25, ".": -1}, -0.75),
    ],
)
def test_confidence_is_of_the_answers_own_tokens(form, tokens, expected):
    text = "".join(tokens).replace("\u2581", " ")
    completion = Completion(text, list(tokens), list(tokens.values()), sum(tokens.values()), "stop")
    assert reading(form, completion, options=METALS).logprob == expected


def test_a_total_alone_is_the_answers_only_where_the_reply_says_nothing_else():
    assert reading("letter", Completion("B.", logprob=-0.5), options=METALS).logprob == -0.5
    assert reading("letter", Completion("It must be B.", logprob=-0.5), options=METALS).logprob is None


@pytest.mark.parametrize("form", ["letter", "label", "number", "math", "span", "sentence", "symbols", "code", "prose"])
@pytest.mark.parametrize(
    "piece", ["**", "A. ", "1,", "Answer: ", "\\boxed{", "$", "```\n", " ", "\n", "no ", "<answer>"]
)
def test_a_reply_that_repeats_one_piece_without_end_is_read(form, piece):
    assert reading(form, piece * 20_000, options=["Yes", "No"]).outcome in ("answered", "no answer")
