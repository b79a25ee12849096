"""How a request body is parsed, and which bodies match a recording."""

import json

SOURCE = """
    import httpx2

    @pytest.mark.llm
    def test_it():
        for body in {bodies!r}:
            httpx2.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", content=body).raise_for_status()
"""


def build_body(extra_json):
    return f'{{"model": "m", "messages": [{{"role": "user", "content": "Hi"}}], "extra": {extra_json}}}'


def test_a_body_is_stored_as_the_json_module_parses_it(project):
    values = [r'"\ud800"', r'"\ud83d\ude00"', "[1, 1.0, -0.0, 0.1, 1e400]", str(10**30), '{"a": 1, "a": 2}']
    bodies = [build_body(value).encode() for value in values]
    bodies += [build_body("0").encode(encoding) for encoding in ("utf-8-sig", "utf-16")]
    project.record_and_replay(SOURCE.format(bodies=bodies))
    stored_bodies = [recording["request"]["body"] for recording in project.recordings]
    assert repr(stored_bodies) == repr(list(map(json.loads, bodies)))


def test_the_same_text_in_another_position_is_a_miss(project):
    project.record_and_replay(SOURCE.format(bodies=[build_body('["ab", "", null, 1]').encode()]))
    for value in [
        '["a", "b", null, 1]',
        '["", "ab", null, 1]',
        '["ab", null, "", 1]',
        '["ab", "", null, true]',
    ]:
        project.write(SOURCE.format(bodies=[build_body(value).encode()]))
        assert "No recording" in project.replay(failed=1).text


def test_the_digest_of_redacted_text_is_stable(project):
    project.pytester.makeconftest("def pytest_llm_redact(text): return text.replace('Mara', '[name]')")
    project.record_and_replay(SOURCE.format(bodies=[build_body('"Mara"').encode()]))
    assert project.recordings[0]["request"]["redacted"] == "scrypt:7d0554dcbf4985828868cf15"
