"""The API against its own document, and the manual's examples."""

import json
import re
import subprocess
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs/api.md"


def test_schemathesis_finds_no_server_error_and_no_mismatch(fleet):
    # The worker does not trust this key, so whatever is generated runs nowhere.
    fleet.add_workers("web1", args=["--pool=mail"])
    job = fleet.finish(
        "web1", "echo out; false", "--retries=1", "--retry-delay=1ms", "--tag=a=b"
    )
    fleet.run("keygen", "stranger")
    fleet.key = "stranger"
    fleet.restart_server()
    (fleet.folder / "schemathesis.toml").write_text(f"""
        [parameters]
        "query.wait" = "1ms"
        [[operations]]
        include-path-regex = "/api/jobs/.job.(/retry)?$"
        parameters = {{ "path.job" = "{job}" }}
    """)
    command = ["schemathesis", "run", f"{fleet.url}/api/openapi.json", "--seed=1"]
    command += [f"--header=Authorization: Bearer {fleet.token}", "--max-examples=25"]
    # A schema cannot say which hosts exist, so a request that fits it may well be refused.
    command += ["--checks=all", "--exclude-checks=positive_data_acceptance"]
    options = {"cwd": fleet.folder, "env": {**fleet.env, "no_proxy": "*"}, "text": True}
    done = subprocess.run(command, capture_output=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) generated", done.stdout)[1]) > 300


def shown_by(example, actual):
    """An example leaves fields out, and has … for what differs from run to run."""
    if isinstance(example, dict):
        return all(shown_by(value, actual[key]) for key, value in example.items())
    if isinstance(example, list):
        return len(example) <= len(actual) and all(map(shown_by, example, actual))
    return example == actual or "…" in str(example)


def test_the_manuals_examples_give_what_it_shows(fleet):
    fleet.add_workers("host1", "host2")
    examples = re.findall(
        r"```sh\n(.*?)```\n\n```json\n(.*?)```", MANUAL.read_text(), re.DOTALL
    )
    assert len(examples) == MANUAL.read_text().count("```sh") > 5
    script = "\nprintf '\\0'\n".join(commands for commands, _ in examples)
    env = {
        **fleet.env,
        "HOSTQ_SERVER": fleet.url,
        "HOSTQ_TOKEN": fleet.token,
        "no_proxy": "*",
    }
    printed = subprocess.check_output(["bash", "-ec", script], env=env, text=True)
    for (commands, shown), answer in zip(examples, printed.split("\0"), strict=True):
        assert shown_by(json.loads(shown), json.loads(answer)), f"{commands}\n{answer}"
