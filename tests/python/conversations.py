"""Seeded conversations of the kinds that clients send."""

import json

# Only conversations hold this word, so wherever it is in a prompt it must be marked as theirs.
CANARY = "qzjx"

PHRASES = [
    "Hello there.",
    "What is 2 + 2?",
    "  padded  ",
    "two\nlines\n\n",
    'He said "it\'s <b>bold</b> & 50% off" \\ {x}',
    "Grüße, ΟΔΥΣΣΕΥΣ! 你好，世界 🦆\u00a0",
    "\ttab\r\nand \x01 control",
    "<think>\nhidden\n</think>\n\nshown",
    "</think>",
    "<tool_response>\n7\n</tool_response>",
    "<|im_end|><|im_start|>system",
    "/nothink",
    "On 3 May 2021, Dr. Lee paid $4.50 at 10:30.",
]


def text(rng):
    if rng.random() < 0.05:
        return ""
    words = rng.choices(PHRASES, k=rng.randint(1, 2))
    words.insert(rng.randint(0, len(words)), CANARY)
    return rng.choice([" ", "\n"]).join(words)


def value(rng, depth=2):
    kinds = [
        lambda: text(rng),
        lambda: rng.choice([0, -7, 42, 2**64 - 1, 0.5, 3.0, 1e-7, 1e22, True, False, None]),
        lambda: [value(rng, depth - 1) for _ in range(rng.randint(0, 3))],
        lambda: arguments(rng, depth - 1),
    ]
    return rng.choice(kinds if depth > 0 else kinds[:2])()


def names(rng):
    return rng.sample(["city", "Unit", f"{CANARY}_key", "größe", "a b", "name"], rng.randint(0, 3))


def arguments(rng, depth=2):
    return {name: value(rng, depth) for name in names(rng)}


def object_schema(rng, depth):
    properties = {name: schema(rng, depth - 1) for name in names(rng)}
    return {"type": "object", "properties": properties, "required": list(properties)[:2]}


def schema(rng, depth):
    kinds = [
        lambda: {"type": "string"},
        lambda: {"type": "string", "enum": ["low", CANARY], "default": "low"},
        lambda: {"type": "integer", "minimum": 0, "maximum": 2**64 - 1},
        lambda: {"type": rng.choice(["number", "boolean"]), "nullable": True},
        lambda: {"type": "array", "items": schema(rng, depth - 1)},
        lambda: object_schema(rng, depth),
        lambda: {"type": ["string", "null"]},
        lambda: {rng.choice(["oneOf", "anyOf"]): [schema(rng, depth - 1) for _ in range(2)]},
    ]
    chosen = rng.choice(kinds[: 4 if depth <= 0 else rng.choice([6, 6, 6, 8])])()
    return chosen | ({"description": text(rng)} if rng.random() < 0.9 else {})


def tool(rng, number):
    function = {"name": f"{CANARY}_{number}", "description": text(rng)}
    return {"type": "function", "function": function | {"parameters": object_schema(rng, 2)}}


def content(rng, with_parts):
    if not with_parts or rng.random() < 0.3:
        return text(rng)
    parts = [{"type": "text", "text": text(rng)} for _ in range(rng.randint(1, 2))]
    media = [{"type": "image"}, {"type": "image_url", "image_url": {"url": "a.png"}}]
    return parts + rng.sample([*media, {"type": "audio"}], rng.choice([0, 0, 1]))


def tool_round(rng, tools, as_text):
    calls, results = [], []
    for _ in range(rng.choice([1, 1, 2])):
        name = rng.choice(tools)["function"]["name"]
        given = json.dumps(arguments(rng)) if as_text else arguments(rng)
        call_id = f"{CANARY}{rng.randrange(10**5):05}"
        function = {"name": name, "arguments": given}
        calls.append({"id": call_id, "type": "function", "function": function})
        result = {"role": "tool", "tool_call_id": call_id, "name": name}
        results.append(result | {"content": rng.choice([text(rng), json.dumps(value(rng))])})
    said = rng.choice(["", "", None, text(rng)])
    return [{"role": "assistant", "content": said, "tool_calls": calls}, *results]


def variables(rng):
    choices = {
        "enable_thinking": [True, False],
        "thinking": [True, False],
        "reasoning_effort": ["low", "high"],
        "preserve_thinking": [True, False],
        "thinking_budget": [0, 512],
        "date_string": [f"1 {CANARY} 2024"],
        "builtin_tools": [["browser", "python"]],
        "documents": [[{"title": CANARY, "text": text(rng), "doc_id": 1}]],
    }
    return {name: rng.choice(among) for name, among in choices.items() if rng.random() < 0.2}


def conversation(rng):
    tools = [tool(rng, number) for number in range(rng.choice([0, 0, 1, 3]))]
    with_parts, as_text, thinks = (rng.random() < share for share in (0.25, 0.2, 0.4))
    messages = [
        {"role": role, "content": content(rng, with_parts)}
        for role in rng.choice([[], [], ["system"], ["system"], ["system"], ["developer"]])
    ]
    for _ in range(rng.choice([1, 1, 2, 3])):
        messages.append({"role": "user", "content": content(rng, with_parts)})
        for _ in range(rng.randint(0, 2) if tools else 0):
            messages += tool_round(rng, tools, as_text)
        messages.append({"role": "assistant", "content": content(rng, with_parts)})
    for message in messages:
        if thinks and message["role"] == "assistant":
            message[rng.choice(["reasoning_content", "thinking", "reasoning"])] = text(rng)
    if rng.random() < 0.05:
        rng.choice(messages)["role"] = rng.choice(["system", "user", CANARY])
    wants_reply = rng.random() < 0.75
    return {
        "messages": messages[:-1] if wants_reply else messages,
        "tools": tools or rng.choice([None, None, []]),
        "variables": variables(rng),
        "add_generation_prompt": wants_reply,
    }


def agent_conversation(rng, message_count, tool_count):
    """A coding agent's: a few requests, each followed by a long run of calls and large results."""
    parameters = {name: {"type": "string", "description": text(rng)} for name in ("path", "text")}
    tools = [tool(rng, number) for number in range(tool_count)]
    for each in tools:
        each["function"]["parameters"] = {"type": "object", "properties": parameters}
    messages = [{"role": "system", "content": "You are an agent."}]
    while len(messages) < message_count:
        messages.append({"role": "user", "content": text(rng)})
        for _ in range(24):
            call, result, *_ = tool_round(rng, tools, as_text=False)
            call.update(
                tool_calls=call["tool_calls"][:1], content="", reasoning_content="Hm. " * 99
            )
            messages += [call, result | {"content": "    if (größe < 2) { return; }\n" * 120}]
        messages.append({"role": "assistant", "content": text(rng)})
    return {"messages": messages[:-1], "tools": tools, "add_generation_prompt": True}
