"""A moderator and another person share a room: rooms.py PORT CERT

Prints one line for each thing that it sees, and fails on an error.
"""
import asyncio
import collections
import sys

import slixmpp
from slixmpp.exceptions import PresenceError

PORT, CERT = int(sys.argv[1]), sys.argv[2]
ROOM = slixmpp.JID("team@rooms.localhost")
EVENTS = ("groupchat_message", "message_correction", "reactions", "message_reply", "message_retract", "chatstate_composing",
          "groupchat_invite", "groupchat_message_error", f"muc::{ROOM}::self-presence")


class Person(slixmpp.ClientXMPP):
    def __init__(self, name):
        super().__init__(name + "@localhost/slixmpp", name)
        self.ca_certs = CERT
        for number in ("0030", "0045", "0059", "0085", "0199", "0308", "0313", "0359", "0421", "0424", "0444", "0461"):
            self.register_plugin("xep_" + number)
        self.rooms, self.seen = self["xep_0045"], collections.defaultdict(asyncio.Queue)
        for event in EVENTS:
            self.add_event_handler(event, self.seen[event].put_nowait)

    async def log_in(self):
        started = asyncio.ensure_future(self.wait_until("session_start", 60))
        self.connect(("127.0.0.1", PORT))
        await started
        await self.get_roster()
        self.send_presence()
        await self["xep_0199"].send_ping("localhost")
        return self

    async def join(self):
        await self.rooms.join_muc_wait(ROOM, self.boundjid.user, maxstanzas=0, timeout=60)
        return await self.own_presence()

    async def own_presence(self):
        return await self.seen[f"muc::{ROOM}::self-presence"].get()

    def message(self, text=None):
        return self.make_message(ROOM, text, mtype="groupchat")


def occupant_id(stanza):
    return stanza["occupant-id"].xml.get("id")


def role(presence):
    """slixmpp 1.8 gives no role for some presences that have come through Prosody, though they have one."""
    return presence["muc"].xml.find("{*}item").get("role")


async def talk(alice, bob, alices_id):
    typing = alice.message()
    typing["chat_state"] = "composing"
    typing.send()
    print("state", (await bob.seen["chatstate_composing"].get())["from"].resource)

    alice.use_origin_id = True  # a retraction of this version names its line by that
    first = alice.message("helo")
    first.send()
    line = await bob.seen["groupchat_message"].get()
    print("line", line["body"], occupant_id(line) == alices_id)

    correction = alice.message("hello")
    correction["replace"]["id"] = first["id"]
    correction.send()
    got = await bob.seen["message_correction"].get()
    print("correction", got["body"], got["replace"]["id"] == line["id"], occupant_id(got) == alices_id)

    reaction = bob.message()
    bob["xep_0444"].set_reactions(reaction, line["stanza_id"]["id"], ["👍"])
    reaction.send()
    got = await alice.seen["reactions"].get()
    print("reaction", *got["reactions"]["values"], got["reactions"]["id"] == line["stanza_id"]["id"])

    reply = bob.message("> hello\nhi")
    reply["reply"]["id"] = line["stanza_id"]["id"]
    reply["feature_fallback"]["for"] = "urn:xmpp:reply:0"
    reply["feature_fallback"]["fallback_body"]["start"] = "0"
    reply["feature_fallback"]["fallback_body"]["end"] = "8"
    reply.send()
    print("reply", (await alice.seen["message_reply"].get())["feature_fallback"].get_stripped_body())

    alice["xep_0424"].send_retraction(ROOM, first["id"], "groupchat")
    print("retraction", (await bob.seen["message_retract"].get())["apply_to"]["id"] == line["origin_id"]["id"])

    results = (await bob["xep_0313"].retrieve(jid=ROOM))["mam"]["results"]
    wanted = ("replace", "reactions", "reply", "apply_to")
    archived = [result["mam_result"]["forwarded"]["stanza"] for result in results[-4:]]
    print("archive", *(name for name, stanza in zip(wanted, archived) if stanza.get_plugin(name, check=True) is not None))


async def moderate(alice, bob):
    await alice.rooms.set_role(ROOM, "bob", "visitor")
    bob.message("unheard").send()
    refusal = await bob.seen["groupchat_message_error"].get()
    print("silenced", role(await bob.own_presence()), refusal["error"]["condition"])
    await alice.rooms.set_role(ROOM, "bob", "participant")
    print("voiced", role(await bob.own_presence()))

    await alice.rooms.set_role(ROOM, "bob", "none", reason="enough")
    print("kicked", sorted((await bob.own_presence())["muc"]["status_codes"]))
    await alice.rooms.set_affiliation(ROOM, "outcast", jid=bob.boundjid.bare)
    try:
        await bob.join()
    except PresenceError as refusal:
        print("banned", refusal.condition, *await alice.rooms.get_affiliation_list(ROOM, "outcast"))
    await alice.rooms.set_affiliation(ROOM, "none", jid=bob.boundjid.bare)


async def main():
    alice, bob = await Person("alice").log_in(), await Person("bob").log_in()
    own = await alice.join()
    print("joined", own["muc"]["affiliation"], own["muc"]["role"])
    listed = (await bob["xep_0030"].get_items(jid=ROOM.domain))["disco_items"]["items"]
    features = (await bob["xep_0030"].get_info(jid=ROOM))["disco_info"]["features"]
    print("found", any(jid == ROOM for jid, _, _ in listed), "urn:xmpp:occupant-id:0" in features)

    alice.rooms.invite(ROOM, bob.boundjid.bare, "come along")
    invitation = await bob.seen["groupchat_invite"].get()
    print("invited", invitation["from"], invitation["muc"]["invite"]["reason"])
    await bob.join()
    await talk(alice, bob, occupant_id(own))
    await moderate(alice, bob)
    await alice.disconnect()
    await bob.disconnect()


asyncio.run(asyncio.wait_for(main(), 100))
