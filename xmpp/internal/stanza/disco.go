package stanza

import "bridge/internal/xmlstream"

// The namespaces of service discovery, XEP-0030.
const (
	InfoSpace  = "http://jabber.org/protocol/disco#info"
	ItemsSpace = "http://jabber.org/protocol/disco#items"
)

// Info is what an entity says about itself.
type Info struct {
	Node                 string
	Category, Type, Name string
	Identities           []Identity // further ones
	Features             []string   // besides discovery and ping
	Form                 xmlstream.XML
}

// An Identity is one of the things that an entity is.
type Identity struct{ Category, Type, Name string }

// AllIdentities returns the first identity and the further ones.
func (i Info) AllIdentities() []Identity {
	return append([]Identity{{i.Category, i.Type, i.Name}}, i.Identities...)
}

// AllFeatures returns the features with those that every entity has.
func (i Info) AllFeatures() []string {
	return append([]string{InfoSpace, ItemsSpace, PingSpace}, i.Features...)
}

// XML returns the answer to a request for i.
func (i Info) XML() xmlstream.XML {
	query := xmlstream.Format("<query xmlns='"+InfoSpace+"'%s>", xmlstream.Attr("node", i.Node))
	for _, id := range i.AllIdentities() {
		query += xmlstream.Format("<identity category='%s' type='%s'%s/>", id.Category, id.Type, xmlstream.Attr("name", id.Name))
	}
	for _, feature := range i.AllFeatures() {
		query += xmlstream.Format("<feature var='%s'/>", feature)
	}
	return query + i.Form + "</query>"
}

// Items returns the answer to query, a request for the items in l.
func Items(query *xmlstream.Element, l Listing) (xmlstream.XML, error) {
	page, err := l.Page(query)
	if err != nil {
		return "", err
	}
	return xmlstream.Format("<query xmlns='"+ItemsSpace+"'%s>%s%s</query>",
		xmlstream.Attr("node", query.Attr("node")), xmlstream.Join(page.Items), page.SetIfPaged()), nil
}
