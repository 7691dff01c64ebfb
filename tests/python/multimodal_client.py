"""Asks a server about the conversations of multimodal_cases.py."""

from multimodal_cases import REPLY_LENGTH, REPLY_TOKEN, messages_of
from wire import metrics, post

CHAT = "/v1/chat/completions"


def body_of(conversation, **more):
    return {
        "messages": messages_of(conversation),
        "max_tokens": REPLY_LENGTH,
        "logit_bias": {str(REPLY_TOKEN): 100},
        "temperature": 0,
        "logprobs": True,
        "top_logprobs": 20,
    } | more


def answer(url, conversation, **more):
    """For each token of the last choice, the likeliest ids with their logprobs.

    A logprob depends on every logit of its row, so these serve as the row's hash.
    """
    tokens = post(url, CHAT, body_of(conversation, **more))["choices"][-1]["logprobs"]["content"]
    return [
        [(entry["id"], entry["logprob"]) for entry in token["top_logprobs"]] for token in tokens
    ]


def encodes(url):
    return metrics(url)["apus_media_encodes_total"]
