import pytest
from references import PAIRS, Checksums, tiny_student

from projected_grpo.errors import UserError
from projected_grpo.model.chat import Chat
from projected_grpo.model.sampling.sampler import Sampling
from projected_grpo.records import Row
from projected_grpo.train.rollouts.rollout import Origin, labelled_rows
from projected_grpo.train.rollouts.sources import Sampled, sampler_for

MESSAGES = PAIRS[0].messages


@pytest.fixture(scope="module")
def student(tiny_model):
    return tiny_student(tiny_model("qwen3"))


def test_sampling_scoring_and_pairs_share_one_prompt_without_thinking(student):
    source = Sampled(sampler_for(student, Sampling(2, 1.0)), Origin("student", 1.0), 1, 4, Checksums().begin)
    [row] = labelled_rows(Checksums(), *source.rollouts(Checksums().problems()[:1], [(0,)]))
    assert student.chat.tokenizer.decode(row.prompt_ids).endswith("assistant\n<think>\n\n</think>\n\n")
    stored = Row(problem_messages=row.problem_messages, completion="x")
    student.chat.adopt(stored)
    assert row.prompt_ids == stored.prompt_ids == list(student.chat.example(row.problem_messages, "x").prompt)


def test_a_completion_ends_with_a_stop_token_unless_truncated(student):
    whole, cut = (student.chat.example(MESSAGES, "return 1", truncated).completion for truncated in (False, True))
    assert whole == (*cut, 2)
    assert student.chat.text(list(whole)) == "return 1"
    assert student.chat.example(MESSAGES, "", truncated=True).completion == (2,)


def test_sampled_ids_are_kept_though_their_text_encodes_otherwise(student):
    spelled = [*student.chat.tokenizer.convert_tokens_to_ids(list("return")), 0]
    assert len(student.chat.example(MESSAGES, "return").completion) < len(spelled)
    row = Row(problem_messages=MESSAGES, completion="return", completion_ids=spelled, sampling_logprobs=[-1.0] * 7)
    assert not student.chat.adopt(row)
    assert (row.completion_ids, row.sampling_logprobs) == (spelled, [-1.0] * 7)


@pytest.mark.parametrize("foreign", [None, [], [40, 41], [151_645], [-100], [2**40]])
def test_another_tokenizers_ids_are_replaced(student, foreign):
    row = Row(problem_messages=MESSAGES, completion="return 1", completion_ids=foreign, sampling_logprobs=[-1.0])
    assert student.chat.adopt(row)
    assert tuple(row.completion_ids) == student.chat.example(MESSAGES, "return 1").completion
    assert row.sampling_logprobs is None


def test_ids_beyond_the_vocabulary_are_never_kept(student):
    """Decoding skips such an id in silence, as with a stop token that only the teacher's tokenizer has."""
    own = student.chat.example(MESSAGES, "return 1").completion
    row = Row(problem_messages=MESSAGES, completion="return 1", completion_ids=[*own[:-1], 151_645])
    student.chat.adopt(row)
    assert tuple(row.completion_ids) == own


def test_a_model_without_a_chat_template_is_refused(student, monkeypatch):
    monkeypatch.setattr(student.chat.tokenizer, "chat_template", None)
    with pytest.raises(UserError, match="no chat template"):
        Chat(student.chat.tokenizer, student.model)


def test_a_template_that_refuses_a_turn_gives_a_short_error(tiny_model):
    chat = tiny_student(tiny_model()).chat
    chat.tokenizer.chat_template = "{{ raise_exception('System role not supported') }}"
    with pytest.raises(UserError, match=r"System role not supported.*--model"):
        chat.prompt(MESSAGES)
