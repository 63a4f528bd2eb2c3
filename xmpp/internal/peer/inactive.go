package peer

import (
	"bytes"

	"bridge/xmpp/internal/stanza"
)

// maxDeferredBytes bounds what waits for an inactive client. Past it, all of that is written.
const maxDeferredBytes = 64 << 10

// SetActive applies the client's state, as in XEP-0352. While it is inactive, changes of presence and typing
// notices wait for the next stanza of another kind, so that a phone's radio can sleep. None is dropped or overtaken.
func (p *Peer) SetActive(active bool) {
	kind := inactiveFrame
	if active {
		kind = activeFrame
	}
	p.Client.Send(frame(kind, ""))
}

// canWait reports whether nobody needs to be woken for a stanza.
func canWait(element []byte) bool {
	tag := startTag(element)
	has := func(in []byte, text string) bool { return bytes.Contains(in, []byte(text)) }
	if bytes.HasPrefix(tag, []byte("<"+stanza.Presence)) {
		return !has(tag, " type='") || has(tag, " type='unavailable'")
	}
	return bytes.HasPrefix(tag, []byte("<"+stanza.Message)) && has(element, stanza.ChatStateSpace) && !has(element, "<body") && !has(element, "<encrypted")
}

// startTag returns an element up to the end of its attributes. In those that we write, a > is always escaped.
func startTag(element []byte) []byte {
	tag, _, _ := bytes.Cut(element, []byte(">"))
	return tag
}
