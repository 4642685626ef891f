"""One question to a model, from within each kind of tool. Workers import this."""

import asyncio

import asking
from asking import Heard, hearing
from fake import pieces_of

import llmcassette


def lookup(url, prompt):
    """Not marked, for the option `tools`."""
    heard = asking.plain(url, prompt)
    if heard.status != 200:
        raise ConnectionError(heard.status)
    return heard.text


marked_lookup = llmcassette.tool(lookup)


@llmcassette.tool
async def lookup_in_pieces(url, prompt):
    heard = await asyncio.to_thread(asking.plain, url, prompt)
    if heard.status != 200:
        raise ConnectionError(heard.status)
    for piece in pieces_of(heard.text):
        yield piece


def _heard(call):
    try:
        with hearing() as heard:
            heard.text = call()
    except ConnectionError as error:
        return Heard(status=error.args[0])
    return heard


def marked(url, prompt):
    return _heard(lambda: marked_lookup(url, prompt))


def listed(url, prompt):
    return _heard(lambda: lookup(url, prompt))


def async_generator(url, prompt):
    async def ask():
        return "".join([piece async for piece in lookup_in_pieces(url, prompt)])

    return _heard(lambda: asyncio.run(ask()))
