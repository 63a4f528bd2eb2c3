"""Uses pubsub, PEP and ad-hoc commands through slixmpp's own plugins: extensions.py PORT CERT

The broker must have no users, the room ops with autojoin, and two messages in the queue jobs.
"""
import asyncio
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import slixmpp
from slixmpp.exceptions import IqError
from slixmpp.plugins.xep_0048 import Bookmarks

NODES = "pubsub.localhost"


def expect(got, want):
    assert got == want, f"got {got!r}, want {want!r}"


async def log_in(jid, port, cert):
    client = slixmpp.ClientXMPP(jid, "secret")
    client.ca_certs = cert
    for number in ("0004", "0030", "0048", "0050", "0060", "0084", "0107", "0115", "0163", "0222", "0223"):
        client.register_plugin("xep_" + number)
    started = client.wait_until("session_start", 60)
    client.connect(("127.0.0.1", int(port)))
    await started
    await client.get_roster()
    await client["xep_0115"].update_caps(broadcast=False)
    client.send_presence()
    return client


def events(client, name):
    queue = asyncio.Queue()
    client.add_event_handler(name, queue.put_nowait)
    return queue


def note(text):
    element = ElementTree.Element("{urn:example}note")
    element.text = text
    return element


async def texts(client, jid, node):
    return [item["payload"].text for item in (await client["xep_0060"].get_items(jid, node))["pubsub"]["items"]]


async def refusal(request):
    try:
        await request
    except IqError as error:
        return error.condition


async def nodes_keep_their_word(ann):
    pubsub = ann["xep_0060"]
    await pubsub.create_node(NODES, "made")
    await pubsub.publish(NODES, "made", payload=note("kept"))
    expect(await texts(ann, NODES, "made"), ["kept"])
    options = ann["xep_0004"].make_form("submit")
    options.add_field("FORM_TYPE", "hidden", value="http://jabber.org/protocol/pubsub#publish-options")
    options.add_field("pubsub#access_model", value="whitelist")
    expect(await refusal(pubsub.publish(NODES, "made", payload=note("secret"), options=options)), "conflict")


async def contacts_see_moods_and_avatars(ann, bea):
    moods, avatars = events(bea, "user_mood_publish"), events(bea, "avatar_metadata_publish")
    await ann["xep_0107"].publish_mood("calm")
    bea.send_presence_subscription("ann@localhost")
    expect((await moods.get())["pubsub_event"]["items"]["item"]["mood"]["value"], "calm")

    avatar, picture = ann["xep_0084"], bytes(range(256)) * 200
    await avatar.publish_avatar(picture)
    await avatar.publish_avatar_metadata({"id": avatar.generate_id(picture), "type": "image/png", "bytes": str(len(picture))})
    announced = (await avatars.get())["pubsub_event"]["items"]["item"]["id"]
    fetched = await bea["xep_0084"].retrieve_avatar("ann@localhost", announced)
    expect(fetched["pubsub"]["items"]["item"]["avatar_data"]["value"], picture)


async def private_data_stays_private(ann, bea):
    await ann["xep_0223"].store(SimpleNamespace(xml=note("secret")), node="urn:example:diary", id="today")
    expect(await texts(ann, "ann@localhost", "urn:example:diary"), ["secret"])
    expect(await refusal(texts(bea, "ann@localhost", "urn:example:diary")), "not-allowed")


async def bookmarks_are_one_list(ann):
    plugin = ann["xep_0048"]
    stored = (await plugin.get_bookmarks(method="xep_0049"))["private"]["bookmarks"]
    expect([(str(c["jid"]), c["autojoin"]) for c in stored["conferences"]], [("ops@rooms.localhost", True)])
    mine = Bookmarks()
    mine.add_conference("own@rooms.localhost", "an")
    await plugin.set_bookmarks(mine, method="xep_0223")
    native = await ann["xep_0060"].get_items("ann@localhost", "urn:xmpp:bookmarks:1")
    expect([item["id"] for item in native["pubsub"]["items"]], ["own@rooms.localhost"])


async def commands_purge_a_queue(ann):
    commands = ann["xep_0050"]
    listed = (await commands.get_commands(NODES))["disco_items"]["items"]
    node = next(node for _, node, name in listed if name == "Purge a queue")
    asked = (await commands.send_command(NODES, node))["command"]
    expect([option["value"] for option in asked["form"].get_fields()["queue"]["options"]], ["#", "jobs"])
    form = asked["form"]
    form.set_values({"queue": "jobs"})
    form["type"] = "submit"
    done = (await commands.send_command(NODES, node, action="complete", payload=form, sessionid=asked["sessionid"]))["command"]
    expect((done["status"], done["notes"]), ("completed", [("info", "Purged 2 from jobs.")]))


async def main(port, cert):
    ann, bea = await log_in("ann@localhost/slixmpp", port, cert), await log_in("bea@localhost/slixmpp", port, cert)
    await nodes_keep_their_word(ann)
    await contacts_see_moods_and_avatars(ann, bea)
    await private_data_stays_private(ann, bea)
    await bookmarks_are_one_list(ann)
    await commands_purge_a_queue(ann)
    await ann.disconnect()
    await bea.disconnect()


asyncio.run(asyncio.wait_for(main(*sys.argv[1:]), 50))
