"""Tool calls through the official openai package, with a scripted model."""

import openai
import pytest
from scripted import SYNTAXES, scripted_server


@pytest.fixture(scope="module", params=SYNTAXES)
def server(request, build, byte_model):
    with scripted_server(build, byte_model, request.param) as script:
        yield script


def test_plain_text_stays_as_it_is(server):
    server.say(server.syntax.reply("Hello."))
    with openai.OpenAI(base_url=server.url + "/v1", api_key="none") as client:
        reply = client.chat.completions.create(
            model="any", messages=[{"role": "user", "content": "Hi"}]
        )
    assert reply.choices[0].message.content.endswith("Hello.")
    assert "Hi" in server.prompts[-1]
