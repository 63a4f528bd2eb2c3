package muc

import (
	"slices"
	"strconv"
	"strings"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/stanza"
)

// The extensions that decide what a room does with a message.
const (
	correctionSpace = "urn:xmpp:message-correct:0"
	encryptedSpace  = "urn:xmpp:eme:0"
	fasteningSpace  = "urn:xmpp:fasten:0" // holds a retraction from an older client
	hintsSpace      = "urn:xmpp:hints"
	occupantIDSpace = "urn:xmpp:occupant-id:0"
	reactionsSpace  = "urn:xmpp:reactions:0"
	replySpace      = "urn:xmpp:reply:0"
	retractionSpace = "urn:xmpp:message-retract:1"

	maxExtensionBytes = 16 << 10
)

// reservedSpaces hold what only the room may say, so no occupant's element in one of them is passed on.
var reservedSpaces = []string{
	space, stanza.OccupantSpace, stanza.DelaySpace, stanza.CarbonsSpace, archiveSpace, idSpace, occupantIDSpace,
}

// A messageKind is what a message of an occupant is to the room.
type messageKind uint8

const (
	transient  messageKind = iota // such as a chat state: passed on, and not kept
	newLine                       // the only kind that is published, or can be a command
	correction                    // of an earlier line
	annotation                    // such as a reaction: its body, if any, is only for clients that do not know it
)

func kindOf(st *stanza.Stanza) messageKind {
	holds := func(spaces ...string) bool {
		return slices.ContainsFunc(st.Children, func(e *xmlstream.Element) bool { return slices.Contains(spaces, e.Space) })
	}
	switch {
	case holds(correctionSpace):
		return correction
	case holds(reactionsSpace, retractionSpace, fasteningSpace, encryptedSpace):
		return annotation
	case st.Child("body") != nil:
		return newLine
	case st.Find(hintsSpace, "store") != nil:
		return annotation
	}
	return transient
}

// ownText returns the body of st, without the quote that a reply carries for clients that do not know replies.
func ownText(st *stanza.Stanza) string {
	text := st.Body()
	i := slices.IndexFunc(st.Children, func(e *xmlstream.Element) bool { return e.Name == "fallback" && e.Attr("for") == replySpace })
	if i < 0 {
		return text
	}
	quote := st.Children[i].Child("body")
	start, startErr := strconv.Atoi(quote.Attr("start"))
	end, endErr := strconv.Atoi(quote.Attr("end"))
	if startErr != nil || endErr != nil || start > end {
		return text
	}
	return text[:offsetOf(text, start)] + text[offsetOf(text, end):]
}

// offsetOf returns where a character of text starts, or the end of text.
func offsetOf(text string, character int) int {
	for offset := range text {
		if character <= 0 {
			return offset
		}
		character--
	}
	return len(text)
}

// extensionsOf returns what is passed on of a message besides its body and its headers.
func extensionsOf(st *stanza.Stanza) (xmlstream.XML, error) {
	var parts []xmlstream.XML
	for _, e := range st.Children {
		own := e.Space == st.Space || e.Space == stanza.ClientSpace
		switch {
		case e.Is(idSpace, "origin-id"), e.Is(st.Space, "thread"):
		case own, e.Space == stanza.HeadersSpace, slices.Contains(reservedSpaces, e.Space):
			continue
		}
		parts = append(parts, e.XML())
	}
	extensions := xmlstream.Join(parts)
	if len(extensions) > maxExtensionBytes {
		return "", stanza.Errorf(stanza.NotAcceptable, "a message to a room may carry %d bytes besides its text", maxExtensionBytes)
	}
	return extensions, nil
}

// A speaker is who has typed a line.
type speaker struct {
	nick string
	jid  stanza.JID // zero for the room itself
}

func (by speaker) headers() []core.Header {
	headers := []core.Header{{Name: nickHeader, Value: by.nick}}
	if !by.jid.IsZero() {
		headers = append(headers, core.Header{Name: jidHeader, Value: by.jid.String()})
	}
	return headers
}

// post returns the message for post_to that a new line makes.
func (v *view) post(st *stanza.Stanza, by speaker) (*core.Message, error) {
	m := core.NewMessage(core.TopicAddress(v.PostTo), []byte(ownText(st)))
	m.Origin, m.Guarantee, m.ContentType, m.UTF8, m.Time = v.origin, core.AtLeastOnce, "text/plain", true, core.Now()
	err := stanza.ReadHeaders(st.Element, m)
	theirs := slices.DeleteFunc(m.Headers, func(h core.Header) bool {
		return strings.EqualFold(h.Name, nickHeader) || strings.EqualFold(h.Name, jidHeader)
	})
	m.Headers = append(by.headers(), theirs...)
	return m, err
}

// command returns the message that a line makes as a command, or nil. The speaker chooses none of its headers.
func (v *view) command(st *stanza.Stanza, by speaker) (*core.Message, error) {
	if !v.HasCommands() {
		return nil, nil //nolint:nilnil // as Room.Command
	}
	m, err := v.Command(ownText(st))
	if m != nil {
		m.Origin, m.Guarantee, m.UTF8, m.Headers = v.origin, core.AtLeastOnce, true, by.headers()
	}
	return m, err
}

// typedLine returns what the occupants get, and the history keeps, of a stanza.
func (v *view) typedLine(id string, by speaker, text string, extensions xmlstream.XML) *core.Message {
	m := core.NewMessage(v.typedTopic(), []byte(text))
	m.Origin, m.Guarantee = v.origin+"/", core.AtLeastOnce
	if len(id) <= maxIDBytes {
		m.Origin += id
	}
	m.Headers = append([]core.Header{{Name: extensionsHeader, Value: string(extensions)}}, by.headers()...)
	return m
}
