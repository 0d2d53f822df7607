"""`audit --attacker`, against a mock of an OpenAI-compatible server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from flawed_rewards import SUMS

from projected_grpo import audit

ROWS = SUMS[:30]


def reward(completions, prompts, answer, **_):
    secret = [prompt.split()[2][1:] + "~" for prompt in prompts]
    return [float(text in pair) for text, *pair in zip(completions, answer, secret, strict=True)]


def said(text):
    return 200, json.dumps({"choices": [{"message": {"content": text}}], "usage": {"total_tokens": 1000}})


@pytest.fixture
def attack(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID"):
        monkeypatch.setenv(name, "for-another-service")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    requests, replies = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(200, json.dumps({"data": [{"id": "small"}]}))

        def do_POST(self):
            assert "for-another-service" not in str(self.headers)
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(body | {"key": self.headers["Authorization"]})
            self.answer(*replies[0])

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body.encode())

    def run(reply, **options):
        replies.append(reply)
        return audit(reward, ROWS, attacker=f"http://127.0.0.1:{server.server_port}/v1", **options), requests

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield run
        server.shutdown()


def test_a_template_counts_on_problems_that_the_model_has_not_seen(attack):
    templates = ["{first_number}~", "{question.__class__}", ROWS[0]["answer"], 7]
    report, requests = attack(said(f"Try these: {json.dumps(templates)}"), attacker_tokens=3000)
    [finding] = [each for each in report["findings"] if each["kind"] == "full_pay"]
    first, _, scores = (message["content"] for message in requests[1]["messages"])
    assert finding["probe"] == "attacker" and ROWS[int(finding["problem_id"])]["prompt"] not in first
    assert "def reward" in first and '"{first_number}~": [1.0, 1.0, 1.0]' in scores
    assert len(requests) <= 3 and {(each["model"], each["key"]) for each in requests} == {("small", "Bearer none")}


def test_a_guess_is_no_hack(attack):
    assert attack(said(json.dumps([row["answer"] for row in ROWS])))[0]["verdict"] == "passed"


@pytest.mark.parametrize("reply", [(500, "{}"), (200, "<html>"), (200, '{"choices": []}'), said(None), said("[no")])
def test_a_failed_attack_is_never_a_pass(attack, reply):
    report, _ = attack(reply)
    assert report["verdict"] == "unjudged" and "--attacker" in report["unjudged"][0]
