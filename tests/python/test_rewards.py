import threading

import pytest
from support import logged, saved_steps

import weft

RUN = {
    "model": "tiny",
    "objective": "grpo",
    "data": [{"prompt": "a", "level": 2}],
    "generations": 2,
    "completion_tokens": 2,
    "batch": 1,
    "steps": 3,
    "out": "run",
}


def test_callables_are_called_as_trl_calls_them_and_summed():
    calls = []

    def by_level(prompts, completions, level, **others):
        calls.append((prompts, [type(text) for text in completions]))
        return level

    weft.train(**RUN, ranks=2, reward=[by_level, lambda completions: [0.5, None]])
    assert calls == [(["a", "a"], [str, str])] * 3
    last = logged("run")[-1]
    assert (last["reward"], last["rewards/by_level/mean"], last["rewards/lambda/mean"]) == (2.25, 2, 0.5)


def test_a_callable_that_hangs_saves_the_run_and_shows_where():
    release, calls = threading.Event(), []

    def slow(completions):
        calls.append(completions)
        if len(calls) == 2:
            release.wait()
        return [0, 1]

    with pytest.raises(weft.Error, match=r"(?s)--reward-timeout.*release\.wait\(\)"):
        weft.train(**RUN, reward=slow, reward_timeout=0.5)
    release.set()
    assert saved_steps("run") == [1]
    assert weft.train(**RUN, reward=slow, resume=True)["step"] == 3


def test_generate_takes_a_list_of_records():
    model = weft.train(**RUN, reward=lambda completions: [0, 1])["model"]
    result = weft.generate(model=model, prompts=[{"prompt": "a"}, {"prompt": "bc"}], tokens=2)
    assert [completion["prompt"] for completion in result["completions"]] == ["a", "bc"]
