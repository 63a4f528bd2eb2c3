package host

import (
	"crypto/sha1" //nolint:gosec // the standard names it
	"encoding/base64"
	"slices"
	"strings"

	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/stanza"
)

// capsNode names this software in entity capabilities, XEP-0115.
const capsNode = "urn:bridge:server"

// capabilities returns the stream feature by which a client can tell that it knows the domain's features already.
func (h *Host) capabilities() xmlstream.XML {
	return xmlstream.Format("<c xmlns='http://jabber.org/protocol/caps' hash='sha-1' node='"+capsNode+"' ver='%s'/>", h.verification)
}

// verificationOf returns the digest of section 5.1, for information that has no form.
func verificationOf(info stanza.Info) string {
	var identities []string
	for _, id := range info.AllIdentities() {
		identities = append(identities, id.Category+"/"+id.Type+"//"+id.Name)
	}
	slices.Sort(identities)
	digest := sha1.Sum([]byte(strings.Join(append(identities, slices.Sorted(slices.Values(info.AllFeatures()))...), "<") + "<")) //nolint:gosec // it only keys the clients' caches
	return base64.StdEncoding.EncodeToString(digest[:])
}
