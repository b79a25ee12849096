"""Every code block of the docs is executed, or used as the file that it shows."""

import inspect
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from server import build_error, build_tool_calls, build_verdicts, get_prompt_text

import llm_contracts

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FILE = re.compile(r"# (\w+\.py)\n")
ASK = """
@ensures(lambda result: result, "Answer in at most 20 words.")
def brief(question) -> str:
    return prompt(f"Be brief.\\n{question}")

def test_ask():
    assert brief("What is the largest planet?") == "Jupiter."
"""


def build_reply(request):
    text = get_prompt_text(request)
    if len(request.get("tools", ())) == 2 and "Refunded." not in text:
        amount = 42.5 if "Refused" in text else 100
        look_up = [] if "Refused" in text else [("look_up", {"order": "A17"})]
        return build_tool_calls(*look_up, ("refund", {"order": "A17", "amount": amount}))
    if request["model"] == "gpt-5.4":
        return build_error(503, "Overloaded.", x_should_retry="false")
    replies = {
        "billing or shipping": {
            "team": "shipping" if re.search("parcel|track", text) else "billing",
            "customer": "Mara",
        },
        "photosynthesis": "Plants use sunlight.",
        "rule_1": build_verdicts(True),
        "people": {"people": ["Mara", "Li"]},
        "sentiment": "positive",
        "difficulty": {"thought": "It is a gas giant.", "answer": "Jupiter", "difficulty": "easy"},
    }
    return next((reply for word, reply in replies.items() if word in text), "Jupiter.")


def run_command(project, line):
    program, *arguments = shlex.split(line, comments=True)
    if "--llm-baseline=origin/main" in arguments:
        project.record()
        project.commit_files()
        project.run_git("update-ref", "refs/remotes/origin/main", "HEAD")
    if program == "pytest":
        assert project.run(*arguments).ret == 0, line
    elif program == "python":
        runpy.run_path(arguments[0], run_name="__main__")
    elif program == "make" and shutil.which("make"):
        subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)
    else:  # These set up a machine, and need a network.
        assert program in ("make", "pip", "uv", "cat", "mkdir", "python3", "ollama", "export"), line


def find_code_blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks(project, page, monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # Otherwise litellm downloads it on import.
    project.server.set_replies(build_reply)
    programs = [
        code for language, code in find_code_blocks(page) if language == "python" and not FILE.match(code)
    ]
    for program in programs if page.name == "recipes.md" else ["\n".join(programs)]:
        exec(compile(program, str(page), "exec"), {"__name__": "docs"})
    if "def test_" in program:
        (project.path / "test_app.py").write_text(program, encoding="utf-8")
    else:
        project.write(ASK)
    for language, code in find_code_blocks(page):
        if language == "sh":
            for line in code.splitlines():
                run_command(project, line)
        elif language == "yaml":
            for step in yaml.safe_load(code)["jobs"]["contracts"]["steps"]:
                "run" in step and run_command(project, step["run"])
        elif language == "ini":
            project.pytester.makeini(code)
            assert project.run("--strict-config", "--llm-record").ret == 0
        elif language == "json":
            (project.path / "cassettes/test_app").mkdir(parents=True)
            (project.path / "cassettes/test_app/test_ask.json").write_text(code, encoding="utf-8")
            project.replay(passed=1)
        elif language == "mermaid":
            assert all(list(ROOT.glob(f"src/*/{name}*")) for name in re.findall(r"(\w+)\[", code))
        elif language == "python" and (name := FILE.match(code)):
            (project.path / name[1]).write_text(code, encoding="utf-8")
        else:  # The README's text is compared with the examples' output.
            assert language == "python" or (language, page.name) == ("text", "README.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\(([^):#]+)#?([^):]*)\)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / target).read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


@pytest.mark.parametrize("name", llm_contracts.__all__)
def test_every_public_name_has_a_docstring(name):
    assert inspect.getdoc(getattr(llm_contracts, name))


def test_the_examples_replay():
    environment = {name: value for name, value in os.environ.items() if not name.endswith(("_KEY", "_MODEL"))}
    command = [sys.executable, "-m", "pytest", "examples", "-qs", "-p", "no:cacheprovider"]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert " 0 sent" in result.stdout
    [documented_output] = [code for language, code in find_code_blocks(PAGES[0]) if language == "text"]
    assert " ".join(documented_output.split()) in " ".join(result.stdout.split())
