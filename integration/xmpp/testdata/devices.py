"""Two people use the built-in server from several devices: devices.py PORT CERT

Prints one line for each thing that it sees, and fails on an error.
"""
import asyncio
import sys

import slixmpp
from slixmpp.exceptions import IqError

PORT, CERT = int(sys.argv[1]), sys.argv[2]
ANN, BEA, NODES = slixmpp.JID("ann@localhost"), slixmpp.JID("bea@localhost"), "pubsub.localhost"
FEEDS = slixmpp.JID("feeds@" + NODES)


class Device(slixmpp.ClientXMPP):
    def __init__(self, account, resource):
        super().__init__(f"{account}/{resource}", account.user)
        self.ca_certs = CERT
        for number in ("0030", "0054", "0059", "0060", "0085", "0092", "0115", "0191", "0198", "0199", "0203", "0280", "0313", "0352", "0359"):
            self.register_plugin("xep_" + number)
        self.chats, self.errors, self.carbons = asyncio.Queue(), asyncio.Queue(), asyncio.Queue()
        self.add_event_handler("message", lambda m: m["type"] == "chat" and self.chats.put_nowait(m))
        self.add_event_handler("message_error", self.errors.put_nowait)
        self.add_event_handler("carbon_sent", self.carbons.put_nowait)
        self.add_filter("in", self.note_features)

    def note_features(self, element):
        if element.name == "features":
            self.stream_features = element.xml
        return element

    def expect(self, event):
        """Returns a future of the next such event, which counts from now."""
        future = self.loop.create_future()
        self.add_event_handler(event, future.set_result, disposable=True)
        return future

    async def log_in(self):
        started = self.expect("session_start")
        self.connect(("127.0.0.1", PORT))
        await started
        await self.get_roster()
        self.send_presence()
        await self.settle()
        return self

    async def settle(self):
        await self["xep_0199"].send_ping("localhost")

    async def say(self, to, text):
        self.send_message(to, text, mtype="chat")
        await self.settle()

    async def line(self):
        return (await self.chats.get())["body"]

    async def archive(self, **query):
        return [m["mam_result"] async for m in self["xep_0313"].iterate(rsm={"max": 2}, **query)]


def texts(results):
    return [r["forwarded"]["stanza"]["body"] for r in results]


async def accounts(ann, bea):
    print("version", (await ann["xep_0092"].get_version("localhost"))["software_version"]["name"])
    features = set()
    for jid in ("localhost", ANN):
        features |= set((await ann["xep_0030"].get_info(jid, local=False))["disco_info"]["features"])
    print("missing", sorted({"urn:xmpp:mam:2", "urn:xmpp:sid:0", "urn:xmpp:blocking", "urn:xmpp:carbons:2", "vcard-temp", "msgoffline"} - features))

    caps = ann.stream_features.find("{http://jabber.org/protocol/caps}c")
    info = await ann["xep_0030"].get_info("localhost", node=f"{caps.get('node')}#{caps.get('ver')}", local=False)
    print("caps", ann["xep_0115"].generate_verstring(info["disco_info"], "sha-1") == caps.get("ver"))

    card = ann["xep_0054"].make_vcard()
    card["FN"] = "Ann & co"
    await ann["xep_0054"].publish_vcard(card)
    print("card", (await bea["xep_0054"].get_vcard(ANN))["vcard_temp"]["FN"])

    ann.send_presence_subscription(BEA)  # slixmpp approves, and asks back
    while ann.client_roster[BEA]["subscription"] != "both" or not ann.client_roster[BEA].resources:
        await ann.settle()
    print("roster", list(ann.client_roster[BEA].resources))

    await ann["xep_0191"].block(BEA)
    await bea.say(ANN, "unwanted")
    print("blocked", (await bea.errors.get())["error"]["condition"], [str(j) for j in (await ann["xep_0191"].get_blocked())["blocklist"]["items"]])
    await ann["xep_0191"].unblock(BEA)


async def resumption(ann, bea):
    lost = ann.expect("disconnected")
    ann.transport.pause_reading()
    await bea.say(ANN, "on the wire")
    ann.abort()
    await lost
    await bea.say(ANN, "in the tunnel")
    resumed = ann.expect("session_resumed")
    ann.connect(("127.0.0.1", PORT))
    await resumed
    await bea.say(ANN, "after")
    print("resumed", [await ann.line() for _ in range(3)])


async def client_state(ann, bea):
    ann["xep_0352"].send_inactive()
    await ann.settle()
    away = ann.expect("presence_away")
    bea.send_presence(pshow="away")
    await bea.settle()
    ann["xep_0352"].send_active()
    print("state", ann["xep_0352"].enabled, (await away)["from"])


async def catching_up(ann, bea):
    await ann.say(FEEDS, "follow slix/# where $.temp > 30 format {{.Topic}} is at {{.JSON.temp}}")
    await ann.line()
    for temp in (20, 31):
        payload = slixmpp.ET.fromstring("<json xmlns='urn:xmpp:json:0'>{\"temp\": %d}</json>" % temp)
        await bea["xep_0060"].publish(NODES, "slix/attic", payload=payload)
    line = await ann.chats.get()
    await ann.settle()  # the request for an ack has come by now, and has been answered
    await ann.disconnect()
    await bea.say(ANN, "while away")

    phone = await Device(ANN, "phone").log_in()
    waiting = await phone.chats.get()
    print("offline", waiting["body"], waiting["delay"]["from"])
    print("chat", texts(await phone.archive(with_jid=BEA)))
    lines = await phone.archive(with_jid=FEEDS)
    print("feed", texts(lines), lines[0]["id"] == line["stanza_id"]["id"])
    try:
        await phone["xep_0313"].retrieve(jid=BEA)
    except IqError as refusal:
        print("stranger", refusal.condition)

    laptop = await Device(ANN, "laptop").log_in()
    await laptop["xep_0280"].enable()
    await phone.say(BEA, "answer")
    print("carbon", (await laptop.carbons.get())["carbon_sent"]["body"])
    await asyncio.gather(phone.disconnect(), laptop.disconnect())


async def main():
    ann, bea = await Device(ANN, "desk").log_in(), await Device(BEA, "desk").log_in()
    for check in (accounts, resumption, client_state, catching_up):
        await check(ann, bea)
    await bea.disconnect()


asyncio.run(asyncio.wait_for(main(), 90))
