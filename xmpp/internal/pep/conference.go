package pep

import (
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/stanza"
)

// A conference is one bookmark, in what its two formats share.
type conference struct {
	name, nick, password string
	autoJoin             bool
	extensions           xmlstream.XML
}

// conference reads an item of the bookmarks. One that is no bookmark gives an empty one.
func (i item) conference() conference {
	e, _ := xmlstream.Parse(string(i.Payload))
	return readConference(e)
}

// readConference takes either format. The older has its extensions as children, and the newer in an element of their own.
func readConference(e *xmlstream.Element) conference {
	c := conference{name: e.Attr("name"), nick: e.Child("nick").Text(), password: e.Child("password").Text()}
	c.autoJoin, _ = stanza.ParseFlag(e.Attr("autojoin"))
	if extensions := e.Child("extensions"); extensions != nil {
		e = extensions
	}
	if e == nil {
		return c
	}
	var extensions []xmlstream.XML
	for _, child := range e.Children {
		if child.Space != e.Space {
			extensions = append(extensions, child.XML())
		}
	}
	c.extensions = xmlstream.Join(extensions)
	return c
}

func (c conference) xml() xmlstream.XML {
	if c.extensions != "" {
		c.extensions = "<extensions>" + c.extensions + "</extensions>"
	}
	return c.element(xmlstream.Attr("xmlns", bookmarks))
}

func (c conference) legacyXML(room string) xmlstream.XML {
	return c.element(xmlstream.Attr("jid", room))
}

func (c conference) element(attribute xmlstream.XML) xmlstream.XML {
	e := xmlstream.Format("<conference%s%s autojoin='%t'>", attribute, xmlstream.Attr("name", c.name), c.autoJoin)
	if c.nick != "" {
		e += "<nick>" + xmlstream.Text(c.nick) + "</nick>"
	}
	if c.password != "" {
		e += "<password>" + xmlstream.Text(c.password) + "</password>"
	}
	return e + c.extensions + "</conference>"
}
